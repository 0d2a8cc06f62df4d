package fake

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

// Cluster is an API server in memory, for every built-in type. It is also a
// clientset whose requests never fail by a fault and are not logged.
//
// As a real server does, it assigns UIDs and creation times, keeps times to the
// second, and honours resource versions, UIDs, delete preconditions, finalizers,
// dry runs, the status subresource, selectors, and watches that resume. A write
// that changes nothing makes no new version. Deleting an object deletes those
// that it alone owns.
//
// Unlike a real server, it does not validate or default objects, needs no
// namespaces, keeps the status of a new object, gives Pods no grace period and
// lists in one page. It has no server-side apply and no REST client. As with
// client-go's fake, requests do not see their context.
type Cluster struct {
	clientset
	store *store
}

// NewCluster returns a cluster that holds the given objects, as by [Cluster.Add].
func NewCluster(objects ...runtime.Object) *Cluster {
	s := newStore()
	c := &Cluster{store: s, clientset: newClientset(s.serve, func(action clienttesting.WatchActionImpl) (watch.Interface, error) {
		return s.watch(action, nil)
	})}
	c.Add(objects...)
	return c
}

// Add creates objects. Unlike a request, it keeps their UIDs and their creation
// and deletion times where they have them, so a test can start with an old Node.
func (c *Cluster) Add(objects ...runtime.Object) {
	for _, obj := range objects {
		if err := c.add(obj); err != nil {
			panic(fmt.Sprintf("fake: cannot add the %T to the cluster: %v", obj, err))
		}
	}
}

func (c *Cluster) add(obj runtime.Object) error {
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	if err != nil {
		return err
	}
	added, err := asObject(obj.DeepCopyObject())
	if err != nil {
		return err
	}
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	_, err = c.store.insert(c.store.table(resource), added, false)
	return err
}

// Compact forgets past changes, so that a broken watch that has missed one
// cannot resume, and its informer has to list again.
func (c *Cluster) Compact() {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	for _, t := range c.store.tables {
		if n := len(t.history); n > 0 {
			t.compacted, t.history = t.history[n-1].version, nil
		}
	}
}

// clientset is client-go's generated fake, served by our functions.
type clientset struct{ kubernetes.Interface }

// IsWatchListSemanticsUnSupported tells informers to list and then watch.
func (clientset) IsWatchListSemanticsUnSupported() bool { return true }

func newClientset(
	serve func(clienttesting.Action) (runtime.Object, error),
	serveWatch func(clienttesting.WatchActionImpl) (watch.Interface, error),
) clientset {
	generated := clientfake.NewSimpleClientset()
	generated.ReactionChain, generated.WatchReactionChain = nil, nil
	// The generated fake keeps every action, and calls reactors with its mutex
	// held. One that waited there would stop other requests and virtual time.
	unlock := func() (relock func()) {
		generated.Unlock()
		generated.ClearActions()
		return generated.Lock
	}
	generated.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		defer unlock()()
		if action.GetResource().Version == "" {
			return false, nil, nil // Discovery, which the generated fake answers itself.
		}
		obj, err := serve(action)
		return true, obj, err
	})
	generated.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		defer unlock()()
		w, err := serveWatch(action.(clienttesting.WatchActionImpl))
		return true, w, err
	})
	return clientset{generated}
}
