package routes

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Pod CIDRs that are equal or overlap are bad input, and must not harm the Node
// that was there first. This file decides which Node that is.

// owner returns the claimant whose route it is, or nil.
func (d *destination) owner() *node {
	if !d.isClaimed() {
		return nil
	}
	return slices.MinFunc(d.claimants, func(a, b *node) int {
		return cmp.Or(
			trueFirst(d.leadsTo(a), d.leadsTo(b)),
			trueFirst(a.excluded, b.excluded),
			olderFirst(a, b),
			strings.Compare(a.object.Name, b.object.Name),
		)
	})
}

// yieldsTo returns the overlapping destination that goes before d, or nil. One
// that yields itself blocks nobody, so that a Node that claims half the cluster
// does not keep later Nodes out.
func (t *table) yieldsTo(d *destination) *destination {
	for _, other := range t.overlaps[d] {
		if other.outranks(d) && t.yieldsTo(other) == nil {
			return other
		}
	}
	return nil
}

// outranks is a strict order of claimed destinations.
func (d *destination) outranks(other *destination) bool {
	mine, theirs := d.owner(), other.owner()
	routed := d.leadsTo(mine)
	order := trueFirst(routed, other.leadsTo(theirs))
	if !routed { // Between two routes age is no matter: the cloud prefers the narrower.
		order = cmp.Or(order, olderFirst(mine, theirs))
	}
	return cmp.Or(order, other.prefix.Bits()-d.prefix.Bits()) < 0
}

func olderFirst(a, b *node) int {
	return a.object.CreationTimestamp.Compare(b.object.CreationTimestamp.Time)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// linkOverlaps is for a destination that has gained its first claimant.
func (t *table) linkOverlaps(d *destination) {
	for bits := range d.prefix.Bits() {
		wider := t.destinations[netip.PrefixFrom(d.prefix.Addr(), bits).Masked()]
		if wider != nil && wider.isClaimed() {
			t.overlaps[d] = append(t.overlaps[d], wider)
		}
	}
	t.claimed.AscendGreaterOrEqual(d, func(next *destination) bool {
		inside := d.prefix.Contains(next.prefix.Addr())
		if inside {
			t.overlaps[d] = append(t.overlaps[d], next)
		}
		return inside
	})
	for _, other := range t.overlaps[d] {
		i, _ := slices.BinarySearchFunc(t.overlaps[other], d, byPrefix)
		t.overlaps[other] = slices.Insert(t.overlaps[other], i, d)
	}
	t.claimed.ReplaceOrInsert(d)
}

// unlinkOverlaps is for a destination that has lost its last claimant.
func (t *table) unlinkOverlaps(d *destination) {
	for _, other := range t.overlaps[d] {
		t.overlaps[other] = without(t.overlaps[other], d)
	}
	delete(t.overlaps, d)
	t.claimed.Delete(d)
}
