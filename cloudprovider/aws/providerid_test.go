package aws

import (
	"strings"
	"testing"
)

func TestParseProviderID(t *testing.T) {
	for providerID, want := range map[string][2]string{
		"aws:///us-east-1a/i-0abc":        {"i-0abc", "us-east-1a"},
		"aws://us-east-1a/i-0abc":         {"i-0abc", "us-east-1a"},
		"aws:////i-0abc":                  {"i-0abc"},
		"aws:///i-0abc":                   {"i-0abc"},
		"i-0abc":                          {"i-0abc"},
		"aws:///us-east-1a/abc/fargate-1": {},
		"aws:///us-east-1a/i-*":           {},
		"aws:///us-east-1a/":              {},
		"gce://project/zone/i-0abc":       {},
		"":                                {},
	} {
		if id, zone, ok := parseProviderID(providerID); [2]string{id, zone} != want || ok != (want[0] != "") {
			t.Errorf("parseProviderID(%q) = %q, %q, %v, want %q", providerID, id, zone, ok, want)
		}
	}
}

func TestRegionOfZone(t *testing.T) {
	for zone, want := range map[string]string{
		"us-east-1a": "us-east-1", "us-gov-west-1b": "us-gov-west-1", "us-west-2-lax-1a": "us-west-2",
		"us-east-1-wl1-bos-wlz-1": "us-east-1", "use1-az1": "", "": "",
	} {
		if got := regionOf(zone); got != want {
			t.Errorf("regionOf(%q) = %q, want %q", zone, got, want)
		}
	}
}

func FuzzParseProviderID(f *testing.F) {
	for _, seed := range []string{"aws:///us-east-1a/i-0abc", "aws:////i-1", "i-1", "aws://", "metal://i-1", "aws:///a/i-1\n", "aws:///a/i-?"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, providerID string) {
		id, zone, ok := parseProviderID(providerID)
		if !ok {
			return
		}
		if providerID != id && !strings.HasPrefix(providerID, "aws://") || strings.ContainsAny(id, "*?\\/ \n") {
			t.Fatalf("%q is taken for the instance %q", providerID, id)
		}
		if againID, againZone, _ := parseProviderID(formatProviderID(id, zone)); againID != id || againZone != zone {
			t.Fatalf("%q gives %q in %q, and written out again gives %q in %q", providerID, id, zone, againID, againZone)
		}
	})
}
