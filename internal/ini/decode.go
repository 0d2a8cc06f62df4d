package ini

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 1 << 20

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// readLines returns the lines of a file in UTF-8, or in the encoding that its
// byte-order mark names.
func readLines(r io.Reader) ([]string, error) {
	decoded, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the cloud config: %w", err)
	}
	if len(decoded) > maxSize {
		return nil, errors.New("the cloud config is larger than 1 MiB; check that it is the right file")
	}
	return strings.Split(lineEnds.Replace(string(decoded)), "\n"), nil
}
