package simulation

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// requestTimeout ends a request that hangs. The fake's requests do not see
	// their context, whose deadline would do so.
	requestTimeout = 30 * time.Second
	// maxRelist is the longest that an informer takes to list and watch again.
	maxRelist = time.Minute + 2*maxRequest
)

var errUnavailable = apierrors.NewServiceUnavailable("the API server is away")

// watched are the resources that the controllers watch.
var watched = []string{"nodes", "leases", "pods", "volumeattachments", "csinodes", "persistentvolumes", "persistentvolumeclaims"}

// client returns a controller's client, whose requests take their time and meet
// the spells. Each has its own, so that two who ask the same at once cannot swap fates.
func (w *world) client(name string) *fake.Client {
	if w.clients[name] == nil {
		client := w.cluster.NewClient()
		travel, refuse := func(r fake.Request) bool { return w.travel(name, r) }, func(r fake.Request) bool { return w.refuse(name, r) }
		client.Inject(fake.APIFault{When: travel, Err: errors.New("the connection was reset"), AfterEffect: true})
		client.Inject(fake.APIFault{When: refuse, Err: errUnavailable})
		w.clients[name] = client
	}
	return w.clients[name]
}

// travel takes a request to the server, and reports whether its reply will be lost.
func (w *world) travel(who string, r fake.Request) (lost bool) {
	var p *process
	var delay time.Duration
	w.do(func() {
		luck := w.luck(describe(who, r))
		p, delay = w.process, luck.between(time.Millisecond, 20*time.Millisecond)
		switch {
		case w.during(apiHangs):
			delay += min(requestTimeout, time.Until(w.spells[apiHangs]))
		case w.during(apiSlow):
			delay = luck.between(delay, maxRequest)
		}
		if lost = isWrite(r) && w.during(apiLosesReplies) && luck.oneIn(2); lost {
			w.counts[lostAPIReply]++
			w.note("api", "the reply to %s will be lost", describe(who, r))
		}
	})
	timing.Sleep(p.ctx, delay)
	return lost
}

// refuse reports whether a request that has arrived fails.
func (w *world) refuse(who string, r fake.Request) (refused bool) {
	w.do(func() {
		what := describe(who, r)
		luck := w.luck(what)
		switch {
		case w.process.ctx.Err() != nil:
			refused = true
		case w.during(apiRefuses), w.during(apiHangs), time.Since(r.Start) > maxRequest, w.during(apiFlaky) && luck.oneIn(3):
			refused = true
			if r.Verb == fake.List || r.Verb == fake.Watch {
				w.cachesStaleFor(maxRelist)
			}
			if isWrite(r) {
				w.counts[refusedWrite]++
				w.note("api", "%s fails", what)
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

func describe(who string, r fake.Request) string {
	return fmt.Sprintf("%s %s by %s", r.Verb, path.Join(r.Resource, r.Name, r.Subresource), who)
}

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
	// One at a time, so that informers draw their jitter in the same order in each run.
	for _, name := range slices.Sorted(maps.Keys(w.clients)) {
		for _, resource := range watched {
			w.clients[name].Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Err: errUnavailable})()
			synctest.Wait()
		}
	}
	w.cachesStaleFor(maxRelist)
}

// stallWatches holds back the events of one resource, or of all.
func (w *world) stallWatches(resource string, d time.Duration) {
	for _, client := range w.clients {
		client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Hang: true, For: d})
	}
	w.cachesStaleFor(d + time.Second)
}
