package api_test

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

// breaks returns what would stop a program written against the record from compiling.
func breaks(record string, today *types.Package) []string {
	promised, err := compile(record, today)
	if err != nil {
		return []string{err.Error()}
	}
	var found []string
	for _, change := range apidiff.Changes(promised, today).Changes {
		if !change.Compatible {
			found = append(found, change.Message)
		}
	}
	return found
}

func TestTheGoAPIOnlyGrows(t *testing.T) {
	unclaimed := glob(t, "api/*.go.txt")
	for _, pkg := range public(t) {
		name := "api/" + pkg.Name + ".go.txt"
		unclaimed = slices.DeleteFunc(unclaimed, func(other string) bool { return other == name })
		t.Run(pkg.Name, func(t *testing.T) {
			if record := read(t, name); record != "" {
				for _, message := range breaks(record, pkg.Types) {
					t.Errorf("incompatible with %s: %s", name, message)
				}
			}
			keepCurrent(t, name, stubOf(t, pkg.Types))
		})
	}
	for _, name := range unclaimed {
		t.Errorf("the package of %s is gone", name)
	}
}

func TestABreakWouldBeNoticed(t *testing.T) {
	all := public(t)
	today := all[slices.IndexFunc(all, func(p *packages.Package) bool { return p.Name == "cloudprovider" })].Types
	record := stubOf(t, today)
	if got := breaks(record, today); len(got) > 0 {
		t.Fatalf("%s differs from itself: %v", today.Name(), got)
	}
	for want, edit := range map[string][2]string{
		"Earlier: removed":            {"func KindOf(", "func Earlier()\nfunc KindOf("},
		"RetryAfter: changed":         {"func RetryAfter(err error)", "func RetryAfter()"},
		"InstanceGone: value changed": {"InstanceGone InstanceState = 3", "InstanceGone InstanceState = 9"},
		"CloudProvider.Name: added":   {"Name() string\n", "\n"},
	} {
		if got := breaks(strings.Replace(record, edit[0], edit[1], 1), today); !strings.Contains(strings.Join(got, "\n"), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
