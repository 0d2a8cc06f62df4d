package simulation

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/ccmkit/ccmkit/fake"
)

// The limits of the fault model. docs/how-it-works/simulation.md gives their reasons.
const (
	maxRequest     = time.Second
	maxInstanceLag = 10 * time.Second
	maxListingLag  = 59 * time.Second
	// maxDiskLag is shared between late writes and lagging answers.
	maxDiskLag = 19 * time.Second
	// maxUnlisted is how long the cloud may fail to find a new machine.
	maxUnlisted = 295 * time.Second
	// A lie about a silent machine ends before it can be confirmed.
	maxLieThatDeletes = 14 * time.Second
	maxLieThatFences  = 4 * time.Second
	// outageGap lets every kubelet be heard between two outages.
	outageGap = 15 * time.Second
)

// setting is what stays the same throughout one seed.
type setting struct {
	// adapter puts the cloud behind k8s.io/cloud-provider's interfaces.
	adapter, trustShutdown bool
	fence, manageTaints    bool
	dualStack              bool
	routeConflict          fake.RouteConflict
	// laxDisks makes the cloud accept a second holder of an exclusive volume's disk, and
	// multiAttach makes it say so.
	laxDisks, multiAttach bool
	// diskLag is the answers' share of maxDiskLag.
	diskLag time.Duration
	// anchored keeps one Node healthy. Only then may the region be wrong, and
	// then the cloud tells no other lie.
	anchored, wrongRegion bool
	// lateRoutes lets route writes land after their caller has gone, and listings
	// be older than the process. Where that happens, a destination is unknowable.
	lateRoutes bool
	// pauses lets the leader be frozen. Cloud writes then land within a second or never.
	pauses   bool
	takeover takeover
	// retryAfter, unless zero, makes a cloud that throttles refuse every call, and ask for that pause.
	retryAfter time.Duration
	// stockRBAC denies the manager Leases, so node health and fencing are off.
	stockRBAC bool
	// One kubelet in leaselessIn has no Lease.
	leaselessIn int
}

func drawSetting(d dice) setting {
	s := setting{
		adapter: d.oneIn(3), fence: !d.oneIn(5), manageTaints: d.oneIn(2), dualStack: d.oneIn(3),
		routeConflict: pick(d, fake.RejectRoute, fake.OverwriteRoute, fake.DuplicateRoute),
		laxDisks:      d.oneIn(2), diskLag: d.between(0, maxDiskLag), anchored: d.oneIn(2), lateRoutes: d.oneIn(6),
		leaselessIn: 8,
	}
	s.trustShutdown = s.adapter && d.oneIn(2)
	s.wrongRegion = s.anchored && d.oneIn(3)
	s.multiAttach = s.laxDisks && d.oneIn(2)
	s.pauses = !s.lateRoutes && d.oneIn(3)
	if s.stockRBAC = d.oneIn(6); s.stockRBAC {
		s.fence, s.manageTaints = false, false
	}
	return s
}

func (s setting) String() string {
	conflict := map[fake.RouteConflict]string{
		fake.RejectRoute: "rejects", fake.OverwriteRoute: "overwrites with", fake.DuplicateRoute: "adds",
	}
	return fmt.Sprintf("adapter=%t trustShutdown=%t fence=%t manageTaints=%t stockRBAC=%t laxDisks=%t lateRoutes=%t; "+
		"disk lookups lag by up to %v; the cloud %s a second route",
		s.adapter, s.trustShutdown, s.fence, s.manageTaints, s.stockRBAC, s.laxDisks, s.lateRoutes,
		s.diskLag.Round(time.Millisecond), conflict[s.routeConflict])
}

// fences reports whether a stopped machine is to be fenced.
func (s setting) fences() bool { return s.fence && (!s.adapter || s.trustShutdown) }

type dice struct{ rng *rand.Rand }

func newDice(seed uint64, stream string) dice {
	h := fnv.New64a()
	h.Write([]byte(stream))
	return dice{rand.New(rand.NewPCG(seed, h.Sum64()))}
}

// luck returns the dice for the next call of one kind about one thing. So a
// call's fate does not depend on which goroutine came first.
func (w *world) luck(call string) dice {
	w.draws[call]++
	return newDice(w.seed, fmt.Sprint(w.draws[call], call))
}

// split returns dice of their own, so that what one draws cannot shift the other's.
func (d dice) split() dice { return dice{rand.New(rand.NewPCG(d.rng.Uint64(), 0))} }

func (d dice) oneIn(n int) bool { return d.rng.IntN(n) == 0 }

// between draws to the nanosecond, so that unrelated events never coincide.
func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.rng.Int64N(int64(most-least)+1))
}

// pick returns one of the choices, or the zero value if there are none.
func pick[T any](d dice, choices ...T) (choice T) {
	if len(choices) == 0 {
		return choice
	}
	return choices[d.rng.IntN(len(choices))]
}
