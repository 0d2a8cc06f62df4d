package simulation

import (
	"cmp"
	"fmt"
	"slices"
)

// story returns a timeline's entries. Those of one instant have no order that matters.
func (t *timeline) story() []entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(slices.Values(t.entries), func(a, b entry) int {
		return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.who, b.who), cmp.Compare(a.what, b.what))
	})
}

// parting returns the lines at which two runs of a seed part, or "" if they agree to the nanosecond.
func parting(first, second *timeline) string {
	a, b := append(first.story(), entry{}), append(second.story(), entry{})
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return fmt.Sprintf("by %v at\n%s%s", a[i].at.Sub(b[i].at).Abs(), first.line(a[i]), second.line(b[i]))
		}
	}
	return ""
}
