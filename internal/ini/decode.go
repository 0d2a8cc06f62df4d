package ini

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

const (
	maxSize       = 1 << 20
	byteOrderMark = "\uFEFF"
)

// readLines returns the lines of a file, whichever system saved it.
func readLines(r io.Reader) ([]string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the cloud config: %w", err)
	}
	if len(raw) > maxSize {
		return nil, errors.New("the cloud config is larger than 1 MiB; check that it is the right file")
	}
	if order, ok := utf16Order(raw); ok {
		if len(raw)%2 != 0 {
			return nil, errors.New("the cloud config starts as UTF-16 and does not end so; save it as UTF-8")
		}
		if raw, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(raw); err != nil {
			return nil, fmt.Errorf("decode the cloud config as UTF-16: %w", err)
		}
	}
	lines := strings.Split(strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(raw)), "\n")
	for i, line := range lines {
		if strings.ContainsRune(line, 0) {
			return nil, errorAt(i+1, errors.New("this is not text; save the file as UTF-8"))
		}
		// Files that were joined have a mark at the start of each part.
		lines[i] = strings.TrimLeft(line, byteOrderMark)
	}
	return lines, nil
}

// utf16Order recognises UTF-16 by its byte-order mark, or by the zero byte that
// goes with a first character in ASCII.
func utf16Order(raw []byte) (unicode.Endianness, bool) {
	switch {
	case len(raw) < 2:
		return unicode.BigEndian, false
	case bytes.HasPrefix(raw, []byte{0xFF, 0xFE}), raw[1] == 0:
		return unicode.LittleEndian, true
	default:
		return unicode.BigEndian, bytes.HasPrefix(raw, []byte{0xFE, 0xFF}) || raw[0] == 0
	}
}
