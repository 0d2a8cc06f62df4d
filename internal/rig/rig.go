// Package rig runs controllers in virtual time, against a fake cluster and a fake
// cloud. It is for tests only, and imports no controller.
//
// A package's tests embed [Rig] in a type of their own, which adds what only that
// controller needs:
//
//	rig.Play(t, fake.CloudOptions{}, func(r *rig.Rig) {
//		r.Start(func(nodes rig.Nodes) (rig.Controller, error) {
//			return toy.New(r.Client, nodes, r.Provider, toy.Options{Recorder: r.Events})
//		})
//		r.Pass(time.Minute)
//		r.WantEvents(1, "Warning", "ToyBroke")
//	})
package rig

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// Main is the TestMain of a package that uses a rig.
func Main(m *testing.M) {
	// A default handler sleeps until the real time of day, decades away in a bubble.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(klog.Logger{}) // Upstream's controllers log globally.
	m.Run()
}

// Rig is a cloud, a cluster, and what controllers say about them.
type Rig struct {
	testing.TB
	// Cloud and Cluster are the truth. Requests through Cluster meet no fault.
	Cloud   *fake.Cloud
	Cluster *fake.Cluster
	// Client and Provider are for the controller, and the Freezer covers both.
	// Provider leads to Cloud unless a test replaces it.
	Client   *fake.Client
	Provider cloudprovider.CloudProvider
	*Freezer
	// Events and Registry are for the controller's options. Log has its log.
	Events, Log *Journal
	Registry    *prometheus.Registry

	began time.Time
	stops []func()
}

// Play runs a story in virtual time.
func Play(t *testing.T, cloud fake.CloudOptions, story func(*Rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { story(New(t, cloud)) })
}

// New returns a rig with nothing in it. The methods that start controllers or pass
// time need a synctest bubble.
func New(tb testing.TB, cloud fake.CloudOptions) *Rig {
	return join(tb, fake.NewCloud(cloud), fake.NewCluster(), time.Now())
}

// Successor returns the rig of a second process, which shares only the cloud and the
// cluster with r.
func (r *Rig) Successor() *Rig { return join(r.TB, r.Cloud, r.Cluster, r.began) }

func join(tb testing.TB, cloud *fake.Cloud, cluster *fake.Cluster, began time.Time) *Rig {
	r := &Rig{
		TB: tb, Cloud: cloud, Cluster: cluster, Client: cluster.NewClient(),
		Events: &Journal{}, Log: &Journal{}, Registry: prometheus.NewRegistry(), began: began,
	}
	r.Freezer = NewFreezer(r.Client)
	r.Provider = r.Freezable(cloud)
	tb.Cleanup(r.Stop)
	return r
}

// Controller is what every controller is.
type Controller interface {
	Run(ctx context.Context) error
}

// RunFunc makes a function a [Controller].
type RunFunc func(context.Context) error

// Run calls f.
func (f RunFunc) Run(ctx context.Context) error { return f(ctx) }

// Nodes is the informer that a controller's constructor takes.
type Nodes = coreinformers.NodeInformer

// Build makes a controller.
type Build func(Nodes) (Controller, error)

// Start runs a controller, beside any others, until it is stopped or the test ends.
// It returns once the controller has done all that takes no time. A lookup that waits
// to be batched takes some, so call [Rig.Pass] before looking for its effects.
func (r *Rig) Start(build Build) (stop func()) {
	r.Helper()
	return r.StartWith(r.Client, build)
}

// StartWith is Start with a Node informer that uses the given client.
func (r *Rig) StartWith(client kubernetes.Interface, build Build) (stop func()) {
	r.Helper()
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(r.Log)))
	stop = Run(klog.NewContext(r.Context(), logger), r.TB, client, build)
	r.stops = append(r.stops, stop)
	synctest.Wait()
	return stop
}

// Restart starts a controller in place of all that run.
func (r *Rig) Restart(build Build) (stop func()) {
	r.Helper()
	r.Stop()
	return r.Start(build)
}

// Stop ends every controller, and waits for them.
func (r *Rig) Stop() {
	r.Wake(0)
	for _, stop := range r.stops {
		stop()
	}
	r.stops = nil
}

// Run is [Rig.Start] without a rig or a bubble, for benchmarks.
func Run(ctx context.Context, tb testing.TB, client kubernetes.Interface, build Build) (stop func()) {
	tb.Helper()
	factory := informers.NewSharedInformerFactory(client, 0)
	controller, err := build(factory.Core().V1().Nodes())
	if err != nil {
		tb.Fatal(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := controller.Run(ctx); err != nil {
			tb.Errorf("Run: %v", err)
		}
	})
	factory.StartWithContext(ctx)
	return func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}
}

// Pass lets time pass, and everything that is due by then happen.
func (r *Rig) Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Elapsed returns the time since the rig was made.
func (r *Rig) Elapsed() time.Duration { return time.Since(r.began) }

// Until passes time until that much has elapsed.
func (r *Rig) Until(elapsed time.Duration) { r.Pass(elapsed - r.Elapsed()) }

// Every calls f now and then once a period, until it is stopped or the test ends.
func (r *Rig) Every(period time.Duration, f func()) (stop func()) {
	ctx, stop := context.WithCancel(r.Context())
	f()
	go func() {
		for ticks := time.Tick(period); ; f() {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
		}
	}()
	return stop
}
