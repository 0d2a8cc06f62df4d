package teardown

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// askAgainAfter is how long an accepted delete has before it is repeated. It may
// have failed unseen, or the resource may have been made again under its old ID.
const askAgainAfter = 90 * time.Second

// batch is the resources of one delete call.
type batch struct {
	group   string
	entries []*entry
}

// deleteQueue holds the calls that wait for a place among those in flight.
type deleteQueue struct {
	waiting []*batch
	// open holds each group's waiting batch, which later members join.
	open     map[string]*batch
	inFlight int
}

func (q *deleteQueue) push(e *entry) {
	b := &batch{}
	if e.Group != "" && !e.alone {
		if open := q.open[e.Group]; open != nil {
			open.entries = append(open.entries, e)
			return
		}
		b.group, q.open[e.Group] = e.Group, b
	}
	b.entries = []*entry{e}
	q.waiting = append(q.waiting, b)
}

func (q *deleteQueue) pop() *batch {
	b := q.waiting[0]
	q.waiting = q.waiting[1:]
	delete(q.open, b.group)
	return b
}

func (r *run) startDeletes(ctx context.Context) {
	for len(r.deletes.waiting) > 0 && r.deletes.inFlight < r.opts.MaxInFlight && r.freshness.maySend() {
		b := r.deletes.pop()
		var wanted []*entry
		for _, e := range b.entries {
			// A listing may have changed things while the batch waited.
			if e.deletable() && (b.group == "" || b.group == e.Group) {
				wanted = append(wanted, e)
			} else {
				r.release(e)
			}
		}
		if len(wanted) > 0 {
			r.startDelete(ctx, wanted)
		}
	}
}

func (r *run) startDelete(ctx context.Context, entries []*entry) {
	class := call.Retry
	for _, e := range entries {
		if e.failures == 0 || hasKind(e.err, cloudprovider.ErrThrottled) {
			class = call.First
		}
		if !e.asked {
			e.asked = true
			r.tell(Event{Type: EventDeleting, Resource: e.Resource})
		}
	}
	req := cloudprovider.DeleteResourcesRequest{Resources: resourcesOf(entries)}
	opts := call.Options{Class: class, Wanted: r.freshness.permit()}
	r.deletes.inFlight++
	r.spawn(func() func() {
		results, err := r.cloud.DeleteResources(call.With(ctx, opts), req)
		return func() {
			r.deletes.inFlight--
			r.deleteEnded(ctx, entries, results, err)
		}
	})
}

func (r *run) deleteEnded(ctx context.Context, entries []*entry, results []cloudprovider.DeleteResult, callErr error) {
	if errors.Is(callErr, call.ErrUnwanted) {
		r.release(entries...)
		return
	}
	if len(entries) > 1 && hasKind(callErr,
		cloudprovider.ErrNotFound, cloudprovider.ErrInUse, cloudprovider.ErrConflict, cloudprovider.ErrInvalid) {
		// One member may have failed the call, and the error does not say which.
		for _, e := range entries {
			e.alone = true
			r.release(e)
		}
		return
	}
	// Those that pause equally long wake together, and so stay one call.
	pauses := map[time.Duration][]*entry{}
	for i, e := range entries {
		err := callErr
		if err == nil {
			err = results[i].Err
		}
		if e.gone || cutShort(ctx, err) {
			continue
		}
		if pause, again := r.record(e, err); again {
			pauses[pause] = append(pauses[pause], e)
		} else {
			r.release(e)
		}
	}
	for _, pause := range slices.Sorted(maps.Keys(pauses)) {
		r.releaseAfter(ctx, pause, pauses[pause])
	}
}

// record takes the outcome of a delete, and says whether and when to repeat it.
func (r *run) record(e *entry, err error) (pause time.Duration, again bool) {
	e.err = err
	switch {
	case err == nil:
		if !e.accepted {
			r.progress(e)
		}
		e.accepted, e.failures = true, 0
		r.advance(e)
		return askAgainAfter, true
	case hasKind(err, cloudprovider.ErrNotFound):
		r.markGone(e)
		return 0, false
	case final(err):
		e.refused = true
		r.tell(Event{Type: EventRefused, Resource: e.Resource, Err: err})
		return 0, false
	case !hasKind(err, cloudprovider.ErrInUse, cloudprovider.ErrConflict):
		r.tell(Event{Type: EventRetrying, Resource: e.Resource, Err: err})
	case !e.announced:
		e.announced = true
		r.tell(Event{Type: EventInUse, Resource: e.Resource, Err: err})
	}
	e.failures++
	return backoff(e.failures), true
}

// release ends a delete, and queues the next if one is still wanted.
func (r *run) release(entries ...*entry) {
	for _, e := range entries {
		e.pending = false
		r.advance(e)
	}
}

func (r *run) releaseAfter(ctx context.Context, pause time.Duration, entries []*entry) {
	r.spawn(func() func() {
		timing.Sleep(ctx, pause)
		return func() { r.release(entries...) }
	})
}
