package loadbalancers

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// This process may have been frozen while a successor acted, and a stalled watch looks
// like a quiet one. Nothing would mend the backends that it sent from its old cache, so
// each ensure and update needs recent evidence of the Nodes.

// relistAfter leaves the rest of freshFor for the Service's read and the limiter.
const relistAfter = freshFor / 2

// nodeEvidence is what is known of how current the cached backends are.
type nodeEvidence struct {
	// cacheAsOf is a time up to which the cache has every change.
	cacheAsOf time.Time
	// listed, unless nil, is what a list showed at listedAsOf, where the cache differed.
	listed     *backends
	listedAsOf time.Time
	// took is the time that the last list took.
	took time.Duration
}

// heard takes a Node that the watch has brought. Its heartbeat dates the watch, so a large
// cluster, where a list is costly, seldom needs one.
func (e *nodeEvidence) heard(node *v1.Node, now time.Time) {
	if ready := nodes.Condition(node, v1.NodeReady); ready != nil && !ready.LastHeartbeatTime.After(now) {
		e.cacheAsOf = timing.Later(e.cacheAsOf, ready.LastHeartbeatTime.Time)
	}
}

// newest returns the backends that are known to be the more recent, and their date.
func (e *nodeEvidence) newest(cached *backends) (*backends, time.Time) {
	if e.listed != nil && e.listedAsOf.After(e.cacheAsOf) {
		return e.listed, e.listedAsOf
	}
	return cached, e.cacheAsOf
}

// refreshNodes lists the Nodes, unless the evidence is recent. All who wait share one list.
func (c *Controller) refreshNodes(ctx context.Context) error {
	if err := c.listingNodes.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.listingNodes.Release(1)
	var asOf time.Time
	var live backends
	var sumBefore uint64
	c.locked(func() {
		_, asOf = c.evidence.newest(&c.backends)
		sumBefore = c.backends.version.sum
		live = backends{labels: c.backends.labels, seed: c.backends.seed, version: version{sum: emptySum}}
	})
	if time.Since(asOf) <= relistAfter {
		return nil
	}

	began := time.Now()
	err := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		return c.client.CoreV1().Nodes().List(ctx, opts)
	}).EachListItem(ctx, metav1.ListOptions{}, func(node runtime.Object) error {
		live.apply(nil, node.(*v1.Node))
		return nil
	})
	if err != nil {
		return fmt.Errorf("list the Nodes: %w", err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	// A list's usual time is allowed for, or a slow one would never do. A freeze prolongs only one.
	e, took := &c.evidence, time.Since(began)
	asOf, e.took = began.Add(min(took, e.took)), took
	if live.version.sum == sumBefore || live.version.sum == c.backends.version.sum {
		e.listed, e.cacheAsOf = nil, timing.Later(e.cacheAsOf, asOf)
		return nil
	}
	e.listed, e.listedAsOf = &live, asOf
	if c.backends.version.sum != sumBefore {
		// The list may lack what the watch brought meanwhile. A round drops it.
		c.rounds.AddAt(struct{}{}, time.Now().Add(gatherFor), loop.Normal)
	}
	return nil
}

// withNodes gives an attempt the newest backends, and their date if that is the older.
func (c *Controller) withNodes(a attempt) attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	newest, asOf := c.evidence.newest(&c.backends)
	a.nodes, a.backends = slices.Clone(newest.nodes), version{sum: newest.version.sum, round: c.backends.version.round}
	if asOf.Before(a.asOf) {
		a.asOf = asOf
	}
	return a
}
