package ini

import (
	"errors"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	headerSyntax = regexp.MustCompile(`^\[[\s\pZ]*([A-Za-z][\w.-]*)[\s\pZ]*(?:["'“‘]([^"]+)["'”’][\s\pZ]*)?\][\s\pZ]*(?:[;#].*)?$`)
	keySyntax    = regexp.MustCompile(`^([A-Za-z][\w.-]*)[\s\pZ]*(?:(=)(.*)|[;#].*)?$`)

	// closers pairs the quotes that gcfg does not know, and that people and word
	// processors put around a whole value.
	closers = map[rune]rune{'\'': '\'', '“': '”', '‘': '’'}
	escapes = map[rune]rune{'\\': '\\', '"': '"', 'n': '\n', 't': '\t', 'b': '\b'}

	errUnclosed = errors.New("a quote is not closed; close it on the same line")
)

func (f *File) parse(lines []string) error {
	var section *Section
	for i := 0; i < len(lines); i++ {
		// Files that were joined have a byte-order mark at the start of each part.
		number, line := i+1, strings.TrimSpace(strings.TrimLeft(lines[i], "\uFEFF"))
		if strings.ContainsRune(line, 0) {
			return errorAt(number, errors.New("this is not text; save the file as UTF-8"))
		}
		if isBlank(line) {
			continue
		}
		if header := headerSyntax.FindStringSubmatch(line); header != nil {
			section = f.open(header[1], header[2], number)
			continue
		}
		key := keySyntax.FindStringSubmatch(line)
		switch {
		case line[0] == '[':
			return errorAt(number, errors.New(`a header must be alone on its line, as [name] or [name "subsection"]`))
		case key == nil:
			return errorAt(number, errors.New("expected key = value, a [section] header, or a comment that starts with # or ;"))
		case section == nil:
			return errorAt(number, errors.New("a key comes before any section; put [global] above it"))
		}
		value, extra, err := parseValue(strings.TrimSpace(key[3]), lines[i+1:])
		if err != nil {
			return errorAt(number, err)
		}
		section.entries = append(section.entries, &entry{key: key[1], value: value, line: number, bare: key[2] == ""})
		i += extra
	}
	return nil
}

func (f *File) open(name, subsection string, line int) *Section {
	id := sectionName{folded: fold(name), subsection: subsection}
	if f.byName[id] == nil {
		f.byName[id] = &Section{Subsection: subsection, file: f, name: name, line: line}
		f.sections = append(f.sections, f.byName[id])
	}
	return f.byName[id]
}

// isBlank reports whether a trimmed text is empty or a comment.
func isBlank(s string) bool { return s == "" || s[0] == ';' || s[0] == '#' }

// parseValue reads what follows an equals sign. It also returns how many of the
// next lines the value takes up.
func parseValue(rest string, next []string) (value string, extra int, err error) {
	opener, size := utf8.DecodeRuneInString(rest)
	if closer, ok := closers[opener]; ok {
		value, tail, closed := strings.Cut(rest[size:], string(closer))
		if !closed {
			return "", 0, errUnclosed
		}
		if !isBlank(strings.TrimSpace(tail)) {
			return "", 0, errors.New("text follows the closing quote; put the whole value in double quotes")
		}
		return value, 0, nil
	}
	var s valueScanner
	for s.scan(rest) {
		if extra == len(next) {
			break
		}
		rest = next[extra]
		extra++
	}
	if s.err == nil && s.quoted {
		s.err = errUnclosed
	}
	return string(s.value[:s.keep]), extra, s.err
}

// valueScanner follows gcfg: double quotes may open and close anywhere, and they
// protect spaces and comment signs.
type valueScanner struct {
	value []rune
	// keep is the length of value without its trailing unquoted spaces.
	keep   int
	quoted bool
	err    error
}

// scan reads one line, and reports whether a backslash continues it.
func (s *valueScanner) scan(line string) bool {
	escaped := false
	for _, r := range strings.TrimRightFunc(line, unicode.IsSpace) {
		switch {
		case escaped:
			meant, ok := escapes[r]
			if !ok || !s.quoted && r != '"' {
				s.err = errors.New(`a backslash starts no escape; put the value in double quotes and write \\`)
				return false
			}
			s.add(meant)
			escaped = false
		case r == '\\':
			escaped = true
		case r == '"':
			s.quoted = !s.quoted
		case s.quoted:
			s.add(r)
		case r == ';' || r == '#':
			return false
		case !unicode.IsSpace(r):
			s.add(r)
		case len(s.value) > 0:
			s.value = append(s.value, r)
		}
	}
	return escaped
}

func (s *valueScanner) add(r rune) {
	s.value = append(s.value, r)
	s.keep = len(s.value)
}
