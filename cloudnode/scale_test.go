package cloudnode_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// referenceWorld has a third party's provider whose calls take 0.1 s, and a client
// that makes 20 requests a second. It also returns the count of the provider's calls.
func referenceWorld(t *testing.T, opts upstream.Options) (*world, *atomic.Int64) {
	w, calls := newWorld(t, fake.CloudOptions{}), new(atomic.Int64)
	w.Client.Inject(fake.APIFault{Limiter: rate.NewLimiter(20, 30)})
	w.Provider = upstream.From(&thirdParty{
		state: func(node *v1.Node) fake.State { return w.Cloud.Instance(node.Name).State },
		describe: func(node *v1.Node) (*k8scloud.InstanceMetadata, error) {
			i := w.Cloud.Instance(node.Name)
			return &k8scloud.InstanceMetadata{
				ProviderID: i.ProviderID, NodeAddresses: i.Addresses, InstanceType: i.Type, Zone: i.Zone,
			}, nil
		},
		onCall: func() {
			calls.Add(1)
			time.Sleep(100 * time.Millisecond)
		},
	}, opts)
	w.Cleanup(func() { time.Sleep(minute) }) // Calls and requests that ignore their context must end too.
	return w, calls
}

func (w *world) logLastWrite(began time.Time) {
	writes := w.Client.Requests(fake.Writes()...)
	w.Logf("%d writes of %d requests in %v", len(writes), w.Client.RequestCount(), writes[len(writes)-1].End.Sub(began))
}

func TestMassDeletionIsBoundByTheClientsRate(t *testing.T) {
	for name, tc := range map[string]struct {
		ready  int
		leases error
	}{
		"Leases allowed":   {500, nil},
		"Leases forbidden": {10, errForbidden},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, calls := referenceWorld(t, upstream.Options{})
				w.Client.Inject(fake.APIFault{Resource: "leases", Err: tc.leases})
				w.addMany("ready", tc.ready, fake.Running, ready)
				w.addMany("gone", 250, fake.Terminated)
				began := time.Now()
				w.startLifecycle(cloudnode.LifecycleOptions{})
				w.Pass(33 * second) // A second request for each Node would take over 38.
				w.Want("Nodes", w.count(nil), tc.ready)
				w.AtMost("upstream calls", int(calls.Load()), 550)
				w.logLastWrite(began)
			})
		})
	}
}

func TestStoppedNodesCostOneLookupAMinute(t *testing.T) {
	for _, fence := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w, calls := referenceWorld(t, upstream.Options{TrustShutdown: true})
			w.addMany("stopped", 10, fake.Stopped)
			w.startLifecycle(cloudnode.LifecycleOptions{Fence: fence})
			w.Pass(hour)
			w.Want("tainted", w.count(has(shutdown)), 10)
			w.AtMost("upstream calls", int(calls.Load()), 1300)
			w.Logf("%d upstream calls with Fence %v", calls.Load(), fence)
		})
	}
}

func TestMassInitializationIsBoundByTheClientsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _ := referenceWorld(t, upstream.Options{})
		w.addMany("new", 200, fake.Running, fresh)
		began := time.Now()
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(10 * second)
		w.AtMost("uninitialized at half time", w.count(has(uninitialized)), 104)
		w.Pass(11 * second)
		w.Want("uninitialized", w.count(has(uninitialized)), 0)
		w.Want("writes", w.Writes(), 400)
		w.logLastWrite(began)
	})
}
