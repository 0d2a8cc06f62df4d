package loadbalancers

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// gatherFor lets Nodes that change together share one round of updates.
	gatherFor = time.Second
	// detailsPeriod is the least time between rounds that only addresses or labels ask for.
	detailsPeriod = 5 * time.Second
	// recheckGap spaces the ensures after a start, which nobody waits for.
	recheckGap = time.Second
)

func (c *Controller) serviceChanged(before, after *v1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := keyOf(cmp.Or(after, before))
	s := c.states[name]
	if s != nil && (after == nil || after.UID != s.service.UID) {
		delete(c.states, name)
		s.gone = true
		c.review(s)
		s = nil
	}
	switch {
	case after == nil:
		return
	case s == nil:
		if s = newState(after, c.opts.Classes); s.intent() == ignored {
			return
		}
		s.backends.round = c.backends.version.round
		c.states[name] = s
	case s.ahead && older(after, s.service):
		return
	default:
		edits := s.edits
		s.ahead = false
		if s.observe(after, c.opts.Classes); s.edits == edits {
			c.review(s)
			return
		}
	}
	c.review(s)
	c.syncs.Favor(name)
}

func (c *Controller) nodeChanged(before, after *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, sum := time.Now().Add(gatherFor), c.backends.version.sum
	change := c.backends.apply(before, after)
	if c.backends.version.sum != sum {
		c.evidence.listed = nil // It may lack this change.
	}
	if after != nil {
		c.evidence.heard(after, time.Now())
	}
	switch {
	case !c.active || change == canWait:
		return
	case change == detailsChanged:
		at = timing.Later(at, c.lastRound.Add(detailsPeriod))
	}
	c.rounds.AddAt(struct{}{}, at, loop.Normal)
}

// startRound makes an update due for each balancer whose backends are out of date.
func (c *Controller) startRound(context.Context, struct{}) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backends.version.round++
	c.lastRound, c.evidence.listed = time.Now(), nil
	for _, s := range c.sortedStates() {
		if s.balancer == missing && s.backends.sum != c.backends.version.sum {
			s.checkAt = c.lastRound // If it is there after all, it needs the update now.
		}
		c.review(s)
	}
	return nil
}

// sortedStates returns the states by name, so that the order of calls does not vary from
// run to run. The caller holds c.mu.
func (c *Controller) sortedStates() []*state {
	return slices.SortedFunc(maps.Values(c.states), func(a, b *state) int {
		return cmp.Or(cmp.Compare(a.service.Namespace, b.service.Namespace), cmp.Compare(a.service.Name, b.service.Name))
	})
}

// activate plans the work on the Services that were there at the start.
func (c *Controller) activate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.active = true
	// A Service that was edited while no controller ran is among the latest versions.
	latestFirst := slices.SortedFunc(maps.Values(c.states), func(a, b *state) int {
		x, y := a.service.ResourceVersion, b.service.ResourceVersion
		return cmp.Or(cmp.Compare(len(y), len(x)), cmp.Compare(y, x))
	})
	at := time.Now()
	for _, s := range latestFirst {
		switch {
		case s.intent() == wanted && hasAddress(s.service):
			s.backends = c.backends.version // If that is wrong, the recheck mends it.
			s.plan(recheck, at)
			at = at.Add(recheckGap)
		case s.intent() == wanted && gaugeStateOf(s) == failing:
			s.plan(retry, time.Time{})
		}
		c.review(s)
	}
}
