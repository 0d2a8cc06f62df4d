package cloudnode

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/churn"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// sampleSize leaves room for sampled Nodes that have just gone themselves.
	sampleSize    = 5
	sampleTimeout = time.Minute
)

// sampleResult is what the cloud said of some Ready Nodes. A later value outranks
// an earlier one.
type sampleResult int

const (
	sampleNotTaken sampleResult = iota
	// sampleEmpty means that no Ready Node is the provider's to find.
	sampleEmpty
	sampleFailed
	sampleMissing
	sampleFound
)

type sample struct {
	result sampleResult
	// witness is the Node that result speaks of, and err why it had no answer.
	witness string
	err     error
}

// with returns the sample once it includes the answer for one more Ready Node.
func (s sample) with(node *v1.Node, status cloudprovider.InstanceStatus, known *schemes) sample {
	next := sample{result: sampleMissing, witness: node.Name, err: noAnswer(status)}
	switch {
	case next.err != nil:
		next.result = sampleFailed
	case found(status):
		next.result = sampleFound
	case status.State == cloudprovider.InstanceForeign, (status.MayBeForeign || schemeOf(node) == noProviderID) && !known.owns(node):
		next.result = sampleEmpty
	}
	if next.result > s.result {
		return next
	}
	return s
}

// witnesses checks that the cloud finds Ready Nodes, before its failure to find
// another is believed.
type witnesses struct {
	known  *schemes
	cached func(name string) *v1.Node
	lookUp lookUpFunc
	maxAge time.Duration

	mu    sync.Mutex
	ready map[scheme]*readyNodes

	// turn guards latest, and makes Nodes that ask together share one sample.
	turn   chan struct{}
	latest map[scheme]datedSample
}

type readyNodes struct {
	names     sets.Set[string]
	deletions churn.Deletions
}

// lookUpFunc asks about a Node, in a call of its own if alone is set.
type lookUpFunc func(ctx context.Context, node *v1.Node, alone bool) cloudprovider.InstanceStatus

type datedSample struct {
	sample
	began time.Time
}

func newWitnesses(known *schemes, maxAge time.Duration, cached func(string) *v1.Node, lookUp lookUpFunc) *witnesses {
	return &witnesses{
		known: known, cached: cached, lookUp: lookUp, maxAge: maxAge,
		ready: map[scheme]*readyNodes{}, turn: make(chan struct{}, 1), latest: map[scheme]datedSample{},
	}
}

func (w *witnesses) add(node *v1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := schemeOf(node)
	if w.ready[s] == nil {
		w.ready[s] = &readyNodes{names: sets.New[string]()}
	}
	w.ready[s].names.Insert(node.Name)
}

func (w *witnesses) remove(node *v1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ready := w.ready[schemeOf(node)]; ready != nil {
		ready.names = churn.Delete(ready.names, node.Name, &ready.deletions)
	}
}

// pick returns a few Ready Nodes at random. For a Node that has no provider ID
// yet, it picks from every scheme.
func (w *witnesses) pick(wanted scheme) []*v1.Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	var picked []*v1.Node
	for s, ready := range w.ready {
		if s != wanted && wanted != noProviderID {
			continue
		}
		enough := len(picked) + sampleSize
		for name := range ready.names {
			if node := w.cached(name); node != nil && schemeOf(node) == s {
				picked = append(picked, node)
			}
			if len(picked) == enough {
				break
			}
		}
	}
	return picked
}

// sampleSince returns a recent sample that began no earlier than notBefore.
func (w *witnesses) sampleSince(ctx context.Context, s scheme, notBefore time.Time) sample {
	// Age counts up to now, so that a slow sample serves all who wait for it.
	notBefore = timing.Later(notBefore, time.Now().Add(-w.maxAge))
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return sample{}
	}
	if latest, ok := w.latest[s]; ok && !latest.began.Before(notBefore) {
		return latest.sample
	}
	taken := datedSample{began: time.Now()}
	// After a failure the Nodes are asked about apart, since one may spoil their call.
	taken.sample = w.take(ctx, s, w.latest[s].result == sampleFailed)
	if ctx.Err() == nil && taken.result != sampleEmpty {
		w.latest[s] = taken
	}
	return taken.sample
}

func (w *witnesses) take(ctx context.Context, s scheme, alone bool) sample {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	var mu sync.Mutex
	taken := sample{result: sampleEmpty}
	// A foreign Node is dropped until its next update, and others are picked instead.
	for again := true; again && taken.result == sampleEmpty; {
		again = false
		var lookups sync.WaitGroup
		for _, node := range w.pick(s) {
			lookups.Go(func() {
				status := w.lookUp(ctx, node, alone)
				mu.Lock()
				defer mu.Unlock()
				if status.State == cloudprovider.InstanceForeign {
					w.remove(node)
					again = true
				}
				if taken = taken.with(node, status, w.known); taken.result == sampleFound {
					cancel()
				}
			})
		}
		lookups.Wait()
	}
	return taken
}
