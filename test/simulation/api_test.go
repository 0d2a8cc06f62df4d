package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/fake"
)

const (
	// requestTimeout ends a request that hangs. The fake's requests do not see
	// their context, whose deadline would do so.
	requestTimeout = 30 * time.Second
	// maxRelist is the longest that an informer waits before it lists again.
	maxRelist = time.Minute
)

var errUnavailable = apierrors.NewServiceUnavailable("the API server is away")

// newClient returns a client whose requests take their time and meet the spells.
func (w *world) newClient() *fake.Client {
	client := w.cluster.NewClient()
	client.Inject(fake.APIFault{When: w.travel, Err: errors.New("the connection was reset"), AfterEffect: true})
	client.Inject(fake.APIFault{When: w.refuse, Err: errUnavailable})
	return client
}

// travel takes a request to the server, and reports whether its reply will be lost.
func (w *world) travel(r fake.Request) (lost bool) {
	var p *process
	var delay time.Duration
	w.do(func() {
		luck := w.luck(describe(r))
		p, delay = w.process, luck.between(time.Millisecond, 20*time.Millisecond)
		switch {
		case w.during(apiHangs):
			delay += min(requestTimeout, time.Until(w.spells[apiHangs]))
		case w.during(apiSlow):
			delay = luck.between(delay, maxRequest)
		}
		lost = isWrite(r) && w.during(apiLosesReplies) && luck.oneIn(2)
	})
	sleep(p.ctx, delay)
	return lost
}

// refuse reports whether a request that has arrived fails.
func (w *world) refuse(r fake.Request) (refused bool) {
	w.do(func() {
		what := describe(r)
		luck := w.luck(what)
		switch {
		case w.process.ctx.Err() != nil:
			refused = true
		case w.during(apiRefuses), w.during(apiHangs), time.Since(r.Start) > maxRequest, w.during(apiFlaky) && luck.oneIn(3):
			refused = true
			if r.Verb == fake.List || r.Verb == fake.Watch {
				w.cachesStaleFor(maxRelist)
			}
		case isWrite(r):
			if r.Resource == "nodes" && w.during(races) && luck.oneIn(2) {
				w.race(r.Name)
			}
			refused = !w.mayWrite(what)
		}
	})
	return refused
}

func describe(r fake.Request) string { return fmt.Sprint(r.Verb, " ", r.Resource, "/", r.Name) }

// isWrite leaves out the dry runs with which controllers check their permissions.
func isWrite(r fake.Request) bool {
	patch, ok := r.Action.(clienttesting.PatchActionImpl)
	return slices.Contains(fake.Writes(), r.Verb) && (!ok || len(patch.PatchOptions.DryRun) == 0)
}

func (w *world) cachesStaleFor(d time.Duration) {
	if until := time.Now().Add(d); until.After(w.staleUntil) {
		w.staleUntil = until
	}
}

func (w *world) breakWatches() {
	if w.oneIn(2) {
		w.cluster.Compact()
	}
	w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Err: errUnavailable})()
	w.cachesStaleFor(maxRelist)
}

// stallWatches holds back the events of one resource, or of all.
func (w *world) stallWatches(resource string, d time.Duration) {
	w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Hang: true, For: d})
	w.cachesStaleFor(d + time.Second)
}
