package text

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLineDisarmsControlCharacters(t *testing.T) {
	got := Line("a\x1b[2Jb\r\nc\u202ed é 100%s\xff")
	if want := `a\x1b[2Jb  c\u202ed é 100%s` + "\uFFFD"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCutKeepsBothEndsAndWholeCharacters(t *testing.T) {
	long := "subject " + strings.Repeat("é", 100) + " remedy"
	for limit := range len(long) + 1 {
		got := Cut(long, limit)
		if len(got) > limit || !utf8.ValidString(got) {
			t.Fatalf("Cut(_, %d) = %q", limit, got)
		}
		if limit >= 40 && (!strings.HasPrefix(got, "subject") || !strings.HasSuffix(got, "remedy")) {
			t.Fatalf("Cut(_, %d) = %q, which lost an end", limit, got)
		}
	}
}

func TestGlossAddsOnlyWhatSaysMore(t *testing.T) {
	for theirs, want := range map[string]string{"": "stopped", "STOPPED": "stopped", "hibernated": "stopped (hibernated)"} {
		if got := Gloss("stopped", theirs); got != want {
			t.Errorf("with %q got %q, want %q", theirs, got, want)
		}
	}
}
