package cidr

import (
	"net/netip"
	"strings"
	"testing"
)

func TestSpellingsOfOneRangeAgree(t *testing.T) {
	for want, spellings := range map[string][]string{
		"10.244.1.0/24": {"10.244.1.0/24", "10.244.1.7/24", " 10.244.1.0/24\n", "010.244.001.000/24", "::ffff:10.244.1.0/120"},
		"fd00:a::/64":   {"fd00:a::/64", "FD00:000A:0:0:0:0:0:0/64", "fd00:a::1/64"},
	} {
		for _, text := range spellings {
			if got, err := Parse(text); err != nil || got.String() != want {
				t.Errorf("Parse(%q) = %v, %v; want %s", text, got, err, want)
			}
		}
	}
}

func TestParseListNamesTheBadEntry(t *testing.T) {
	if got, err := ParseList("10.244.0.0/16, fd00::/56"); err != nil || len(got) != 2 {
		t.Errorf("got %v, %v; want two ranges", got, err)
	}
	if _, err := ParseList("10.244.0.0/16,10.0.0.1"); err == nil || !strings.Contains(err.Error(), `"10.0.0.1"`) {
		t.Errorf("got %v, want an error that names 10.0.0.1", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"10.244.1.7/24", "::ffff:1.2.3.4/100", "::ffff:1.2.3.4/80", "fe80::1%eth0/64", "01.2.3.4/8"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		prefix, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(prefix.String()); err != nil || again != prefix || prefix != prefix.Masked() {
			t.Errorf("Parse(%q) = %v, which parses as %v, %v", text, prefix, again, err)
		}
	})
}

func TestInside(t *testing.T) {
	ranges := []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00::/56")}
	for prefix, want := range map[string]bool{
		"10.244.1.0/24": true, "10.244.0.0/16": true, "fd00::/64": true, "10.244.0.0/15": false, "10.245.0.0/24": false, "::/0": false,
	} {
		if got := Inside(netip.MustParsePrefix(prefix), ranges); got != want {
			t.Errorf("%s: got %v, want %v", prefix, got, want)
		}
	}
}
