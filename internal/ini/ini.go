// Package ini reads the gcfg-style files that --cloud-config names.
//
// A caller asks a [File] for the keys that it uses, and then calls
// [File.Finish], which reports what was wrong with them and warns about the
// rest. No message of this package shows a value, since some are secrets.
package ini

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	// maxWarned bounds the keys that one warning or error names.
	maxWarned = 50
	// maxName bounds the length of a name in a message.
	maxName = 100
)

// File is a parsed file. It is not safe for concurrent use.
type File struct {
	sections []*Section
	byName   map[sectionName]*Section
	errs     []error
	strict   bool
	// headers are those that the caller has asked for.
	headers []string
}

// sectionName identifies a section. As in gcfg, the case of a subsection matters.
type sectionName struct{ folded, subsection string }

// Section holds the keys under all headers of one name. Names of sections and
// keys match whatever their letter case, hyphens and underscores.
type Section struct {
	// Subsection is the quoted part of a header such as [ServiceOverride "1"].
	Subsection string

	file    *File
	name    string
	line    int
	entries []*entry
	// known holds the keys that the caller has asked for or ignored.
	known []string
}

type entry struct {
	key, value string
	line       int
	// bare means that the line has no equals sign.
	bare bool
	used bool
}

// Read parses a file in UTF-8, or in UTF-16 with a byte-order mark. A nil reader
// is an empty file.
func Read(r io.Reader) (*File, error) {
	f := &File{byName: map[sectionName]*Section{}}
	if r == nil {
		return f, nil
	}
	_, f.strict = r.(Strict)
	lines, err := readLines(r)
	if err != nil {
		return nil, err
	}
	if err := f.parse(lines); err != nil {
		return nil, err
	}
	return f, nil
}

// Section returns the section that has the name and no subsection. If the file
// has none, the result is empty.
func (f *File) Section(name string) *Section {
	f.headers = append(f.headers, "["+name+"]")
	if s, ok := f.byName[sectionName{folded: fold(name)}]; ok {
		return s
	}
	return &Section{file: f, name: name}
}

// Subsections returns the sections that have the name and a subsection, in the
// file's order.
func (f *File) Subsections(name string) []*Section {
	f.headers = append(f.headers, "["+name+` "1"]`)
	return slices.DeleteFunc(slices.Clone(f.sections), func(s *Section) bool {
		return s.Subsection == "" || fold(s.name) != fold(name)
	})
}

// Finish returns the faults of the keys that were asked for. If there are none,
// it logs one warning that names the keys that were not.
func (f *File) Finish(ctx context.Context) error {
	if f.strict {
		f.refuseUnknown()
	}
	if err := errors.Join(f.errs...); err != nil {
		return err
	}
	if unused := f.unused(); len(unused) > 0 && !f.strict {
		klog.FromContext(ctx).Info("Ignoring cloud config keys that ccmkit does not use", "keys", unused)
	}
	return nil
}

func (f *File) unused() []string {
	var names []string
	for _, s := range f.sections {
		seen := map[string]bool{}
		for _, e := range s.entries {
			if e.used || seen[fold(e.key)] {
				continue
			}
			seen[fold(e.key)] = true
			name := s.name + "." + e.key
			if e.bare {
				// A lone word may be the tail of a secret that an editor wrapped.
				name = fmt.Sprintf("line %d", e.line)
			}
			names = append(names, text.Cut(name, maxName))
		}
	}
	if len(names) > maxWarned {
		return append(names[:maxWarned], fmt.Sprintf("and %d more", len(names)-maxWarned))
	}
	return names
}

// String returns the value of a key, or "" if it is absent. A key that is
// repeated with another value is a fault.
func (s *Section) String(key string) string {
	return single(s, key, func(e *entry) (string, bool) {
		if e.bare {
			s.file.fail(e.line, "%s has no value; write %s = VALUE", key, key)
			return "", false
		}
		return e.value, s.isText(key, e)
	})
}

// Bool returns the value of a key that is true or false. An absent or empty key
// is false, and one with no equals sign is true.
func (s *Section) Bool(key string) bool {
	return single(s, key, func(e *entry) (value, ok bool) {
		switch strings.ToLower(e.value) {
		case "true", "yes", "on", "1":
			return true, true
		case "false", "no", "off", "0", "":
			return e.bare, true
		}
		s.file.fail(e.line, "%s must be true or false", key)
		return false, false
	})
}

// Strings returns the values of a key that may be repeated, without empty ones.
// As in gcfg, the key with no equals sign drops the values before it.
func (s *Section) Strings(key string) []string {
	var values []string
	for _, e := range s.take(key) {
		switch {
		case e.bare:
			values = nil
		case e.value != "" && s.isText(key, e):
			values = append(values, e.value)
		}
	}
	return values
}

// Errorf records a fault at the key's first line, or at the section's header if
// the key is absent. [File.Finish] returns it.
func (s *Section) Errorf(key, format string, args ...any) {
	line := s.line
	if entries := s.take(key); len(entries) > 0 {
		line = entries[0].line
	}
	s.file.fail(line, format, args...)
}

// single returns the one value that all lines of a key agree on.
func single[T comparable](s *Section, key string, convert func(*entry) (T, bool)) T {
	var agreed, none T
	entries := s.take(key)
	for i, e := range entries {
		value, ok := convert(e)
		if !ok {
			return none
		}
		if i > 0 && value != agreed {
			s.file.fail(e.line, "%s has another value on line %d; remove one of them", key, entries[0].line)
			return none
		}
		agreed = value
	}
	return agreed
}

// take returns the lines of a key, and marks them as used.
func (s *Section) take(key string) []*entry {
	var found []*entry
	want := fold(key)
	s.known = append(s.known, key)
	for _, e := range s.entries {
		if fold(e.key) == want {
			e.used = true
			found = append(found, e)
		}
	}
	return found
}

// isText refuses what a person who looks at the file cannot see.
func (s *Section) isText(key string, e *entry) bool {
	hidden := func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) && r != '\t' && r != '\n' }
	if strings.ContainsFunc(e.value, hidden) {
		s.file.fail(e.line, "the value of %s has an invisible character or is not UTF-8; type it again", key)
		return false
	}
	return true
}

func (f *File) fail(line int, format string, args ...any) {
	f.errs = append(f.errs, errorAt(line, fmt.Errorf(format, args...)))
}

func errorAt(line int, err error) error {
	if line == 0 {
		return fmt.Errorf("cloud config: %w", err)
	}
	return fmt.Errorf("cloud config line %d: %w", line, err)
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}
