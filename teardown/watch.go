package teardown

import (
	"context"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// A resource is looked up again after a twelfth of the time that it has taken so
// far. That sees it go at most 8% late, with few calls for a slow one. In its
// first second, when a twelfth is next to nothing, the pause is earlyPoll.
const (
	pollDivisor = 12
	earlyPoll   = 250 * time.Millisecond
	maxPoll     = 5 * time.Second
)

// watcher asks about all awaited resources of one type in one call.
type watcher struct {
	// entries is in the order of watchedSince.
	entries  []*entry
	inFlight bool
	// last is when the last call began.
	last time.Time
	// failures counts the calls in a row that answered nothing.
	failures int
}

func (r *run) watch(e *entry) {
	w := r.watchers[e.Type]
	if w == nil {
		w = &watcher{}
		r.watchers[e.Type] = w
	}
	e.watchedSince = time.Now()
	w.entries = append(w.entries, e)
}

func (w *watcher) due() time.Time {
	youngest := w.last.Sub(w.entries[len(w.entries)-1].watchedSince)
	pause := earlyPoll
	if youngest > 0 {
		pause = max(min(youngest/pollDivisor, maxPoll), min(earlyPoll, time.Second-youngest))
	}
	return w.last.Add(max(pause, backoff(w.failures)))
}

func (w *watcher) prune() {
	w.entries = slices.DeleteFunc(w.entries, func(e *entry) bool {
		if !e.awaited() {
			e.watchedSince = time.Time{}
		}
		return e.watchedSince.IsZero()
	})
}

// startLookups starts the lookups that are due. It returns when the next one is,
// or wake if that is sooner.
func (r *run) startLookups(ctx context.Context, wake time.Time) time.Time {
	for _, w := range r.watchers {
		if w.inFlight || len(w.entries) == 0 {
			continue
		}
		if due := w.due(); time.Now().Before(due) {
			wake = earliest(wake, due)
		} else if w.prune(); len(w.entries) > 0 {
			r.startLookup(ctx, w)
		}
	}
	return wake
}

func (r *run) startLookup(ctx context.Context, w *watcher) {
	entries := slices.Clone(w.entries)
	req := cloudprovider.LookupResourcesRequest{Resources: resourcesOf(entries)}
	w.inFlight, w.last = true, time.Now()
	r.spawn(func() func() {
		statuses, err := r.cloud.LookupResources(ctx, req)
		if err != nil {
			statuses = slices.Repeat([]cloudprovider.ResourceStatus{{Err: err}}, len(entries))
		}
		return func() {
			w.inFlight = false
			r.lookupEnded(ctx, w, entries, statuses)
		}
	})
}

func (r *run) lookupEnded(ctx context.Context, w *watcher, entries []*entry, statuses []cloudprovider.ResourceStatus) {
	w.failures++
	told := false
	for i, e := range entries {
		switch err := statuses[i].Err; {
		case err == nil:
			w.failures = 0
			if e.lookupFailed && !e.refused {
				e.err = nil
			}
			e.lookupFailed = false
			if statuses[i].Gone {
				r.markGone(e)
			}
		case !cutShort(ctx, err):
			// One event speaks for the call, and for the failures that follow it.
			if e.doomed && !e.lookupFailed && !told {
				told = true
				r.tell(Event{Type: failureEvent(err), Resource: e.Resource, Err: err})
			}
			e.err, e.lookupFailed, e.blind = err, true, final(err)
		}
	}
}

func failureEvent(err error) EventType {
	if final(err) {
		return EventRefused
	}
	return EventRetrying
}
