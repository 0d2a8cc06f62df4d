package simulation

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

var (
	errUnavailable = apierrors.NewServiceUnavailable("the API server is away")
	errForbidden   = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no rule allows it"))
)

// watched are the resources that the controllers watch.
var watched = []string{
	"nodes", "leases", "pods", "volumeattachments", "csinodes", "persistentvolumes", "persistentvolumeclaims", "services",
}

// newClient returns a client whose requests take their time and meet the spells.
func (w *world) newClient(p *process, cluster *fake.Cluster, name string) *fake.Client {
	client := cluster.NewClient()
	travel := func(r fake.Request) bool { return w.travel(p, name, r) }
	refuse := func(r fake.Request) bool { return w.refuse(p, name, r) }
	client.Inject(fake.APIFault{When: travel, Err: errors.New("the connection was reset"), AfterEffect: true})
	client.Inject(fake.APIFault{When: refuse, Err: errUnavailable})
	if w.stockRBAC {
		client.Inject(fake.APIFault{Resource: "leases", Err: errForbidden})
	}
	for resource, until := range w.stalls {
		stall(client, resource, time.Until(until))
	}
	return client
}

// travel takes a request to the server, and reports whether its reply will be lost.
func (w *world) travel(p *process, who string, r fake.Request) (lost bool) {
	var delay time.Duration
	w.do(func() {
		luck := w.luck(describe(who, r))
		delay = luck.between(time.Millisecond, 20*time.Millisecond)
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
func (w *world) refuse(p *process, who string, r fake.Request) (refused bool) {
	w.do(func() {
		what := describe(who, r)
		w.dice = w.luck(what)
		switch {
		case p.dead():
			refused = true
		case w.during(apiRefuses), w.during(apiHangs), time.Since(r.Start) > maxRequest,
			w.during(apiFlaky) && w.oneIn(3), w.during(apiOnlyReads) && isWrite(r):
			refused = true
			if r.Verb == fake.List || r.Verb == fake.Watch {
				w.cachesStaleFor(maxRelist)
			}
			if isWrite(r) {
				w.counts[refusedWrite]++
				w.note("api", "%s fails", what)
			}
		case isWrite(r):
			if r.Resource == "nodes" && w.during(races) && w.oneIn(2) {
				w.race(r)
			}
			refused = !w.mayWrite(p, what)
		}
		if !refused {
			w.landed(p, fmt.Sprint(r.Verb, " ", r.Resource))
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
	for _, client := range w.clients() {
		for _, resource := range watched {
			client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Err: errUnavailable})()
			synctest.Wait()
		}
	}
	w.cachesStaleFor(maxRelist)
}

// stallWatches holds back the events of one resource, or of all.
func (w *world) stallWatches(resource string, d time.Duration) {
	for _, client := range w.clients() {
		stall(client, resource, d)
	}
	w.stalls[resource] = timing.Later(w.stalls[resource], time.Now().Add(d))
	w.cachesStaleFor(d + time.Second)
}

func stall(client *fake.Client, resource string, d time.Duration) {
	if d > 0 {
		client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Hang: true, For: d})
	}
}

// clients returns those of the living processes, always in the same order.
func (w *world) clients() (clients []*fake.Client) {
	for _, p := range w.processes() {
		for _, name := range clientNames {
			clients = append(clients, p.clients[name])
		}
	}
	return clients
}
