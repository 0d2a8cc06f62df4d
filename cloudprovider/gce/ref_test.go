package gce

import (
	"regexp"
	"testing"
)

func TestProviderIDs(t *testing.T) {
	for id, want := range map[string]ref{
		"gce://shop/us-central1-a/node-1":                 instanceRef("shop", "us-central1-a", "node-1"),
		"gce://shop/us-central1-a/node-1.c.shop.internal": instanceRef("shop", "us-central1-a", "node-1"),
		"gce://example.com:shop/us-central1-ai1a/n":       instanceRef("example.com:shop", "us-central1-ai1a", "n"),
		"gce://shop/us-central1/node-1":                   {},
		"gce://shop/us-central1-a/":                       {},
		"gce://shop/us-central1-a/node-1/more":            {},
		"gce://../us-central1-a/node-1":                   {},
		"aws:///us-east-1a/i-1":                           {},
	} {
		if got, ok := parseProviderID(id); got != want || ok != (want != ref{}) {
			t.Errorf("%s gives %+v and %v, want %+v", id, got, ok, want)
		}
	}
}

// FuzzParseProviderID checks that what parses survives being written again, and is
// safe to put into a filter.
func FuzzParseProviderID(f *testing.F) {
	f.Add("gce://shop/us-central1-a/node-1.c.shop.internal")
	f.Add("gce://projects/a-b-c/projects")
	f.Fuzz(func(t *testing.T, id string) {
		r, ok := parseProviderID(id)
		if !ok {
			return
		}
		if again, _ := parseProviderID(r.providerID()); again != r || linkTo(r.String()) != r || linkTo("https://host/compute/v1/"+r.String()) != r {
			t.Errorf("%q gives %+v, which does not survive as %s or %s", id, r, r.providerID(), r)
		}
		if regexp.QuoteMeta(r.name) != r.name {
			t.Errorf("%q gives the name %q, which means more in a filter", id, r.name)
		}
	})
}
