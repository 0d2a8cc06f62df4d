package teardown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	minBackoff = time.Second
	maxBackoff = 15 * time.Second
)

// run is the state of one call of Run. Only that call's goroutine touches it:
// the goroutines that call the cloud hand back what to do with the answer.
type run struct {
	*Teardown
	account, region string
	notSearched     []cloudprovider.Omission

	entries map[cloudprovider.ResourceRef]*entry
	// current holds the entries as of the last listing, the doomed after their
	// doomed blockers.
	current []*entry
	deleted []*entry
	// cameBack counts the entries of deleted that a later listing showed again.
	cameBack  int
	remaining int

	busy map[*entry]struct{}
	// changes counts the changes to busy, so that a listing can tell whether the
	// run did anything after it began.
	changes      int
	lastProgress time.Time

	deletes   deleteQueue
	watchers  map[cloudprovider.ResourceType]*watcher
	listings  listings
	freshness freshness

	answers    chan func()
	goroutines int
	// fatal ends the run at once.
	fatal error
}

func newRun(t *Teardown) *run {
	return &run{
		Teardown: t,
		entries:  map[cloudprovider.ResourceRef]*entry{},
		busy:     map[*entry]struct{}{},
		deletes:  deleteQueue{open: map[string]*batch{}},
		watchers: map[cloudprovider.ResourceType]*watcher{},
		listings: listings{shared: map[cloudprovider.ResourceRef]string{}, known: map[cloudprovider.ResourceRef]bool{}},
		answers:  make(chan func()),
	}
}

// execute starts from the first listing. It returns why it stopped short, or nil
// if it did all that it could.
func (r *run) execute(ctx context.Context, first *graph) error {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for r.goroutines > 0 {
			r.receive(<-r.answers)
		}
	}()
	r.lastProgress, r.listings.ended = time.Now(), time.Now()
	r.adopt(first)
	r.tell(Event{Type: EventPlanned, Plan: new(first.plan())})

	for {
		giveUp := r.lastProgress.Add(r.opts.StallTimeout)
		switch {
		case r.fatal != nil:
			return r.fatal
		case r.finished():
			return errors.Join(r.listings.err, omitted(r.notSearched))
		case r.listings.refused && r.awaitsListing() && r.deletes.inFlight == 0:
			return r.listings.err
		case ctx.Err() != nil:
			return interrupted(ctx)
		case !time.Now().Before(giveUp):
			return r.stalled()
		}
		r.startDeletes(ctx)
		wake := r.startListing(ctx, r.startLookups(ctx, giveUp))
		select {
		case answer := <-r.answers:
			r.receive(answer)
		case <-timing.After(time.Until(wake)):
		case <-ctx.Done():
		}
	}
}

// awaitsListing says whether deletes are held back until the cloud has been listed again.
func (r *run) awaitsListing() bool { return len(r.deletes.waiting) > 0 && !r.freshness.maySend() }

// finished says whether nothing more can be done. If only kept blockers stand
// between the run and more work, it announces them.
func (r *run) finished() bool {
	if len(r.busy) > 0 || !r.listings.refused && !r.listings.fresh(r.changes) {
		return false
	}
	stuck := map[*entry]bool{}
	finished := true
	for _, e := range r.current {
		if !e.doomed || e.gone {
			continue
		}
		stuck[e] = e.refused && !e.unlisted || slices.ContainsFunc(e.blockers, func(b *entry) bool { return stuck[b] })
		if stuck[e] {
			continue
		}
		finished = false
		for _, b := range e.blockers {
			if !b.doomed && !b.gone && !b.announced {
				b.announced = true
				r.tell(Event{Type: EventBlocking, Resource: b.Resource})
			}
		}
	}
	return finished
}

// omitted returns why types that would be deleted could not be listed, or nil.
func omitted(omissions []cloudprovider.Omission) error {
	var errs []error
	for _, o := range omissions {
		if o.Deletable && o.Err != nil {
			errs = append(errs, fmt.Errorf("list every %s: %w", o.Types, o.Err))
		}
	}
	return errors.Join(errs...)
}

func (r *run) stalled() error {
	err := fmt.Errorf("%w for %v", ErrStalled, r.opts.StallTimeout)
	if r.listings.err != nil {
		return fmt.Errorf("%w: %w", err, r.listings.err)
	}
	return err
}

// advance does what has become possible for e. Call it after any change to e.
func (r *run) advance(e *entry) {
	if e.deletable() && !e.pending {
		e.pending = true
		r.deletes.push(e)
	}
	if e.watchedSince.IsZero() && e.awaited() {
		r.watch(e)
	}
	switch _, was := r.busy[e]; {
	case e.busy() && !was:
		r.busy[e] = struct{}{}
		r.changes++
	case !e.busy() && was:
		delete(r.busy, e)
		r.changes++
	}
}

func (r *run) markGone(e *entry) {
	if e.gone {
		return
	}
	e.gone, e.goneDuring = true, r.listings.started
	r.progress(e)
	r.advance(e)
	if e.doomed {
		r.deleted = append(r.deleted, e)
		r.remaining--
		r.tell(Event{Type: EventDeleted, Resource: e.Resource})
	}
	for _, dependent := range e.dependents {
		dependent.waitingFor--
		r.advance(dependent)
	}
}

func (r *run) progress(e *entry) {
	if !e.recurring {
		r.lastProgress, r.listings.whileIdle = time.Now(), 0
	}
}

func (r *run) tell(event Event) {
	if r.opts.Progress != nil {
		event.Deleted, event.Remaining = len(r.deleted)-r.cameBack, r.remaining
		r.opts.Progress(event)
	}
}

// spawn runs work in a goroutine, and the function that it returns in the run's.
func (r *run) spawn(work func() (answer func())) {
	r.goroutines++
	go func() { r.answers <- work() }()
}

func (r *run) receive(answer func()) {
	r.goroutines--
	answer()
}

// backoff is the pause after so many failures in a row.
func backoff(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	return timing.Backoff(failures, minBackoff, maxBackoff)
}

// final says whether repeating the call is pointless.
func final(err error) bool {
	return hasKind(err, cloudprovider.ErrDenied, cloudprovider.ErrInvalid)
}

// hasKind goes by the one kind that speaks for err, so that a throttled call
// that also mentions "not found" is not taken for a success.
func hasKind(err error, kinds ...error) bool {
	return slices.Contains(kinds, cloudprovider.KindOf(err))
}

// interrupted reads like the context's cause, and wraps its error too.
func interrupted(ctx context.Context) error {
	return &summary{message: context.Cause(ctx).Error(), causes: []error{ctx.Err(), context.Cause(ctx)}}
}

// cutShort says whether err only echoes that the run is ending.
func cutShort(ctx context.Context, err error) bool {
	return ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
