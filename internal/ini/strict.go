package ini

import (
	"io"
	"slices"

	"github.com/ccmkit/ccmkit/internal/text"
)

// Strict marks a file that decides what gets deleted. [File.Finish] then refuses
// unknown keys and sections, since a misspelt one would leave its setting to the
// environment. The mark is on the reader, which is all that upstream's registry
// hands to a provider.
type Strict struct{ io.Reader }

// IsStrict reports whether the file was read from a [Strict].
func (f *File) IsStrict() bool { return f.strict }

// Ignore names keys that the vendor knows and the caller does not use.
func (s *Section) Ignore(keys ...string) { s.known = append(s.known, keys...) }

// refuseUnknown records a fault for each section and key that nobody has named,
// and for a file with none.
func (f *File) refuseUnknown() {
	if len(f.sections) == 0 {
		f.fail(0, "the file is empty; restore it, or leave out --cloud-config to use the environment's settings")
	}
	for _, s := range f.sections {
		if len(s.known) == 0 {
			f.fail(s.line, "the section %s is unknown; did you mean %s?",
				text.Cut(s.header(), maxName), nearest(s.header(), f.headers))
			continue
		}
		for _, e := range s.entries {
			switch {
			case len(f.errs) >= maxWarned:
				return
			case slices.ContainsFunc(s.known, func(key string) bool { return fold(key) == fold(e.key) }):
			case e.bare:
				// A lone word may be the tail of a secret that an editor wrapped.
				f.fail(e.line, "this is no known key; did you mean %s?", nearest(e.key, s.known))
			default:
				f.fail(e.line, "the key %s is unknown; did you mean %s?", text.Cut(e.key, maxName), nearest(e.key, s.known))
			}
		}
	}
}

func (s *Section) header() string {
	if s.Subsection == "" {
		return "[" + s.name + "]"
	}
	return "[" + s.name + ` "` + text.Line(s.Subsection) + `"]`
}

// nearest returns the known name that is the fewest edits away.
func nearest(name string, known []string) string {
	name = fold(text.Cut(name, maxName))
	best, least := "", 0
	for _, candidate := range known {
		if d := editDistance(name, fold(candidate)); best == "" || d < least {
			best, least = candidate, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
