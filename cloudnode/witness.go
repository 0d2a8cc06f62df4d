package cloudnode

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// sampleSize leaves room for witnesses that have just gone themselves.
	sampleSize = 5
	// emptySampleLife is short, so that a Node which turns Ready soon counts.
	emptySampleLife = time.Second
)

// sampleResult is what the cloud said of some witnesses. A later value outranks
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
	witness *v1.Node
	err     error
	began   time.Time
}

// with returns the sample once it includes the answer for one more witness.
func (s sample) with(node *v1.Node, status cloudprovider.InstanceStatus, owners *ownership) sample {
	next := sample{result: sampleMissing, witness: node, err: noAnswer(status), began: s.began}
	mayBeForeign := status.MayBeForeign || node.Spec.ProviderID == ""
	switch {
	case next.err != nil:
		next.result = sampleFailed
	case machines.Found(node, status):
		next.result = sampleFound
	case status.State == cloudprovider.InstanceForeign, mayBeForeign && !owners.owns(node):
		next.result = sampleEmpty
	}
	if next.result > s.result {
		return next
	}
	return s
}

func isWitness(node *v1.Node, opts *LifecycleOptions) bool {
	return node != nil && isReady(node) && !nodes.Excluded(opts.ExcludeNodes, node)
}

// witnesses checks that the cloud finds Ready Nodes, before its failure to find
// another is believed.
type witnesses struct {
	*lifecycleRun
	// turn guards latest, and makes Nodes that ask together share one sample.
	turn   *semaphore.Weighted
	latest map[machines.Scheme]sample
}

// sampleSince returns a recent sample that began no earlier than notBefore.
func (w *witnesses) sampleSince(ctx context.Context, scheme machines.Scheme, notBefore time.Time) sample {
	// Age counts up to now, so that a slow sample serves all who wait for it.
	now := time.Now()
	if w.turn.Acquire(ctx, 1) != nil {
		return sample{}
	}
	defer w.turn.Release(1)
	latest, life := w.latest[scheme], w.opts.ConfirmAfter
	if latest.result == sampleEmpty {
		life = min(life, emptySampleLife)
	}
	if !latest.began.Before(timing.Later(notBefore, now.Add(-life))) {
		return latest
	}
	taken := w.take(ctx, scheme)
	if ctx.Err() == nil {
		w.latest[scheme] = taken
	}
	return taken
}

func (w *witnesses) take(ctx context.Context, scheme machines.Scheme) sample {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var mu sync.Mutex
	taken := sample{result: sampleEmpty, began: time.Now()}
	// In place of Nodes that turn out to be foreign, others are picked.
	for again := true; again && taken.result == sampleEmpty; {
		again = false
		var lookups sync.WaitGroup
		for _, node := range w.pick(scheme) {
			lookups.Go(func() {
				status := w.lookUp(ctx, node)
				if status.Err != nil {
					w.machines.Isolate(node) // Samples are too rare to wait for its fifth failure.
				}
				mu.Lock()
				defer mu.Unlock()
				again = again || status.State == cloudprovider.InstanceForeign
				if taken = taken.with(node, status, w.owners); taken.result == sampleFound {
					cancel()
				}
			})
		}
		lookups.Wait()
	}
	return taken
}

// pick returns a few witnesses of a scheme, in the cache's random order. For a Node
// that has no provider ID, it picks from every scheme.
func (w *witnesses) pick(scheme machines.Scheme) (picked []*v1.Node) {
	counts := map[machines.Scheme]int{}
	for _, node := range w.nodes.List() {
		if counts[scheme] == sampleSize && scheme != machines.NoProviderID {
			break
		}
		s := schemeOf(node)
		wanted := (s == scheme || scheme == machines.NoProviderID) && counts[s] < sampleSize
		if wanted && isWitness(node, &w.opts) && w.machines.Latest(node).State != cloudprovider.InstanceForeign {
			picked = append(picked, node)
			counts[s]++
		}
	}
	return picked
}
