package model_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// happening is a kind of step in a cluster's history.
type happening string

const (
	joins          happening = "a machine joins"
	namesakeJoins  happening = "a namesake joins"
	stops          happening = "a machine stops"
	starts         happening = "a machine starts again"
	ends           happening = "a machine is terminated"
	nodeRemoved    happening = "a Node is deleted before its machine"
	addressChanges happening = "an address changes"
	managerEnds    happening = "the manager ends"
	managerStarts  happening = "a manager starts"
	policyLost     happening = "the policy goes missing"
	networkLocked  happening = "another action locks the network"
	calicoRemoved  happening = "Calico is uninstalled from a Node"
)

var allHappenings = []happening{
	joins, namesakeJoins, stops, starts, ends, nodeRemoved, addressChanges, managerEnds, managerStarts,
	policyLost, networkLocked, calicoRemoved,
}

// beat is one step of a plot.
type beat struct {
	at   time.Duration
	what happening
	slot int
	// lasts is how long a machine takes to stop, an agent to annotate, or a fault to pass.
	lasts time.Duration
	// variant gives a new machine the second scheme, and a namesake another Pod CIDR.
	variant bool
}

func (b beat) String() string {
	return fmt.Sprintf("%7v %s (%s, %v, %v)", b.at, b.what, slotName(b.slot), b.lasts, b.variant)
}

// plot is all that a seed decides. It does not depend on what the controllers do.
type plot struct {
	quirks map[quirk]bool
	// The first founders of the slots have Nodes when the manager first starts.
	founders, slots int
	beats           []beat
	length          time.Duration
}

func slotName(i int) string { return fmt.Sprint("node-", i) }

// settling outlasts every allowance, so that what is never put right is seen.
const settling = 13 * time.Minute

func newPlot(seed int) plot {
	dice := rand.New(rand.NewPCG(uint64(seed), 0))
	p := plot{quirks: pickQuirks(seed, dice), founders: 1 + dice.IntN(5)}
	seconds := func(from, to int) time.Duration { return time.Duration(from+dice.IntN(to-from+1)) * time.Second }
	// last has what last happened to each slot, and free when that is over.
	last, free := slices.Repeat([]happening{joins}, p.founders), make([]time.Duration, p.founders)
	var now, managerBack time.Duration
	add := func(at time.Duration, what happening, slot int, lasts time.Duration) {
		p.beats = append(p.beats, beat{at, what, slot, lasts, dice.IntN(3) == 0})
	}
	change := func(at time.Duration, what happening, slot int, lasts time.Duration) {
		add(at, what, slot, lasts)
		last[slot], free[slot] = what, at+lasts+time.Second
	}
	add(0, managerStarts, 0, 0)
	for range 12 + dice.IntN(12) {
		now += seconds(0, 60)
		i, roll := dice.IntN(len(last)), dice.IntN(12)
		switch {
		case roll == 0 && len(last) < 10:
			for range 1 + dice.IntN(5) {
				last, free = append(last, joins), append(free, 0)
				change(now, joins, len(last)-1, seconds(0, 80))
			}
		case roll == 1 && now > managerBack:
			managerBack = now + seconds(2, 20)
			add(now, managerEnds, 0, 0)
			add(managerBack, managerStarts, 0, 0)
		case roll == 2 && p.quirks[losesPolicy]:
			add(now, policyLost, 0, seconds(20, 200))
		case roll == 3 && p.quirks[locksNetwork]:
			add(now, networkLocked, 0, seconds(5, 90))
		case now < free[i]:
		case last[i] == ends:
			change(now, namesakeJoins, i, seconds(0, 80))
		case last[i] == stops && roll < 9:
			change(now, starts, i, 0)
		case last[i] == stops || roll >= 10:
			if change(now, ends, i, seconds(0, 2)*40); p.quirks[terraform] && dice.IntN(2) == 0 {
				change(free[i]+seconds(0, 30), namesakeJoins, i, 0)
			}
		case roll == 4 && p.quirks[calico]:
			add(now, calicoRemoved, i, 0)
		case roll == 5:
			add(now, nodeRemoved, i, 0)
			change(now+seconds(0, 40), ends, i, 0)
		case roll < 8:
			add(now, addressChanges, i, 0)
		default:
			change(now, stops, i, seconds(0, 2)*40)
		}
	}
	slices.SortStableFunc(p.beats, func(a, b beat) int { return int(a.at - b.at) })
	p.slots, p.length = len(last), max(now, slices.Max(free))+settling
	return p
}

// pickQuirks gives each quirk its turn among the seeds, and adds others at random.
func pickQuirks(seed int, dice *rand.Rand) map[quirk]bool {
	picked := map[quirk]bool{allQuirks[seed%len(allQuirks)]: true}
	for _, i := range dice.Perm(len(allQuirks))[:2+dice.IntN(8)] {
		q, fits := allQuirks[i], true
		for other := range picked {
			fits = fits && !slices.Contains(rulesOut[q], other) && !slices.Contains(rulesOut[other], q)
		}
		if fits {
			picked[q] = true
		}
	}
	if picked[retriesItself] {
		picked[locksNetwork] = true
	}
	return picked
}
