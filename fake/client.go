package fake

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// Client is a clientset for a [Cluster], with faults and a log of its own. Give
// one to the code under test, and other clients go on while it is cut off.
type Client struct {
	clientset
	store  *store
	faults faultSet[APIFault]

	mu     sync.Mutex
	log    recent[Request]
	counts map[Verb]int
}

// NewClient returns another client of the cluster.
func (c *Cluster) NewClient() *Client {
	client := &Client{store: c.store, counts: map[Verb]int{}}
	client.clientset = newClientset(client.serve, client.serveWatch)
	return client
}

// Verb is what a request does. Later releases may add more.
type Verb string

// The verbs, as RBAC spells them.
const (
	Get              Verb = "get"
	List             Verb = "list"
	Watch            Verb = "watch"
	Create           Verb = "create"
	Update           Verb = "update"
	Patch            Verb = "patch"
	Delete           Verb = "delete"
	DeleteCollection Verb = "deletecollection"
)

// Writes returns the verbs that change objects.
func Writes() []Verb { return []Verb{Create, Update, Patch, Delete, DeleteCollection} }

// Request is one request that a [Client] made.
type Request struct {
	// Verb is what it does.
	Verb Verb
	// Resource is such as "nodes", and Subresource is "status" or empty.
	Resource, Subresource string
	// Namespace and Name are those of the object, where the request has them.
	Namespace, Name string
	// Action has the rest, such as the patch or the options. Do not change it.
	Action clienttesting.Action
	// Start and End are when it began and returned. End is zero until then.
	Start, End time.Time
	// Err is what it returned.
	Err error
}

func newRequest(action clienttesting.Action) Request {
	r := Request{
		Verb: Verb(action.GetVerb()), Resource: action.GetResource().Resource, Subresource: action.GetSubresource(),
		Namespace: action.GetNamespace(), Action: action, Start: time.Now(),
	}
	switch action := action.(type) {
	case clienttesting.DeleteCollectionActionImpl:
		r.Verb = DeleteCollection
	case interface{ GetName() string }:
		r.Name = action.GetName()
	case interface{ GetObject() runtime.Object }:
		if obj, ok := action.GetObject().(metav1.Object); ok {
			r.Name = obj.GetName()
		}
	}
	return r
}

// APIFault is something that goes wrong with a [Client]'s requests. Its first
// fields choose the requests, and the rest say what happens to them. A request
// meets the faults one after another, in order of injection.
//
// A fault that covers watches, and has no Name, When or Times, also strikes
// those that are open: Err breaks them, and Hang stalls them. So a fault with
// nothing but an Err is an outage.
type APIFault struct {
	// Verbs are the requests to strike. Empty means all.
	Verbs []Verb
	// Resource, such as "nodes", includes its subresources. Empty means all.
	Resource string
	// Name, unless empty, is the name of the one object to strike.
	Name string
	// When, unless nil, is asked about each such request. It runs with no lock
	// held, so it may also change the cluster just ahead of the request.
	When func(Request) bool
	// Times is how many requests to strike. Zero means no limit.
	Times int
	// For is how long the fault lasts. Zero means until it is removed.
	For time.Duration

	// Limiter, unless nil, makes requests other than watches wait their turn, as
	// client-go's QPS and Burst do. Clients may share one.
	Limiter *rate.Limiter
	// Latency delays the request, which takes effect at the end.
	Latency time.Duration
	// Hang holds the request until the fault is removed or expires, whatever
	// becomes of its context. A watch opens, and its events are held instead.
	Hang bool
	// Err fails the request, which then has no effect. Package
	// k8s.io/apimachinery/pkg/api/errors makes those that a server returns.
	Err error
	// AfterEffect makes Err strike once the request has taken effect, as when a
	// reply is lost.
	AfterEffect bool
}

func (f *APIFault) covers(verb Verb, resource string) bool {
	return covers(f.Verbs, verb) && (f.Resource == "" || f.Resource == resource)
}

func (f *APIFault) strikesOpen(w *watcher) bool {
	return f.Name == "" && f.When == nil && f.Times == 0 && f.covers(Watch, w.table.resource.Resource)
}

// Inject adds a fault, and returns a function that removes it.
func (c *Client) Inject(fault APIFault) (remove func()) {
	if l := fault.Limiter; l != nil && l.Limit() != rate.Inf && (l.Burst() < 1 || l.Limit() <= 0) {
		panic("fake: a fault's Limiter would never let a request through; give it a positive rate and burst")
	}
	fault.Verbs = slices.Clone(fault.Verbs)
	remove = c.faults.add(fault, fault.Times, fault.For)
	if fault.Err != nil {
		for _, w := range c.store.watchersOf(c) {
			if fault.strikesOpen(w) {
				w.Stop()
			}
		}
	}
	return remove
}

// Requests returns the finished requests with the given verbs, or with any if
// none is given, in the order in which they ended. The log holds the latest 20,000.
func (c *Client) Requests(verbs ...Verb) []Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.log), func(r Request) bool { return !covers(verbs, r.Verb) })
}

// RequestCount is like the length of [Client.Requests], and also counts the
// requests that the log no longer holds.
func (c *Client) RequestCount(verbs ...Verb) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return sum(c.counts, verbs)
}

// ResetRequests empties the log, and starts the counts afresh.
func (c *Client) ResetRequests() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log = nil
	clear(c.counts)
}

func (c *Client) serve(action clienttesting.Action) (obj runtime.Object, err error) {
	if err := c.request(action, func() error { obj, err = c.store.serve(action); return err }); err != nil {
		return nil, err
	}
	return obj, nil
}

func (c *Client) serveWatch(action clienttesting.WatchActionImpl) (w watch.Interface, err error) {
	if err := c.request(action, func() error { w, err = c.store.watch(action, c); return err }); err != nil {
		if w != nil {
			w.Stop()
		}
		return nil, err
	}
	return w, nil
}

// request runs do behind the faults, and logs the outcome.
func (c *Client) request(action clienttesting.Action, do func() error) error {
	r := newRequest(action)
	before, after := c.suffer(r)
	if r.Err = before; before == nil {
		r.Err = cmp.Or(after, do())
	}
	r.End = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log.add(r, logSize)
	c.counts[r.Verb]++
	return r.Err
}

// suffer waits as the faults demand, and returns the errors that they put
// before and after the request's effect.
func (c *Client) suffer(r Request) (before, after error) {
	for f := range c.faults.all() {
		fault := &f.fault
		chosen := fault.covers(r.Verb, r.Resource) && (fault.Name == "" || fault.Name == r.Name) &&
			(fault.When == nil || fault.When(r))
		if !chosen || !c.faults.strike(f) {
			continue
		}
		if fault.Limiter != nil && r.Verb != Watch {
			time.Sleep(fault.Limiter.Reserve().Delay())
		}
		time.Sleep(fault.Latency)
		if fault.Hang && r.Verb != Watch {
			<-f.ended
		}
		if fault.Err != nil && !fault.AfterEffect {
			return fault.Err, nil
		}
		after = cmp.Or(after, fault.Err)
	}
	return nil, after
}

// stall returns once no fault holds back a watch's events, or the watch has stopped.
func (c *Client) stall(w *watcher) {
	for f := range c.faults.all() {
		if f.fault.Hang && f.fault.strikesOpen(w) {
			select {
			case <-f.ended:
			case <-w.stopped:
				return
			}
		}
	}
}
