package main

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

// The demo's durations. Most are a tenth of their defaults.
const (
	heartbeat     = time.Second
	gracePeriod   = 5 * time.Second
	askCloudAfter = 2 * time.Second
	confirmAfter  = 1500 * time.Millisecond
	lookupPeriod  = 500 * time.Millisecond
	maxDiskLag    = 2 * time.Second
	driftPeriod   = 3 * time.Second
	// minNodeAge is so short that age protects no Node in the story.
	minNodeAge = time.Second
)

// controllers are ccmkit's, wired as in any program that imports them.
type controllers struct {
	informers informers.SharedInformerFactory
	nodes     corelisters.NodeLister
	runs      []func(context.Context) error
}

// newInformers shows controllers only what this run created.
func (w *world) newInformers() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(w.client, 0,
		informers.WithTweakListOptions(func(opts *metav1.ListOptions) { opts.LabelSelector = w.selector() }))
}

func newControllers(w *world, recorder record.EventRecorder) (*controllers, error) {
	factory := w.newInformers()
	nodes := factory.Core().V1().Nodes()

	// Wrapping the cloud once makes the controllers share one limiter.
	cloud, err := cloudprovider.Wrap(w.cloud, cloudprovider.WrapOptions{})
	if err != nil {
		return nil, err
	}
	router, routerErr := routes.New(w.client, nodes, cloud, routes.Options{
		ClusterCIDRs: []netip.Prefix{clusterCIDR}, DriftPeriod: driftPeriod, Recorder: recorder,
	})
	health, healthErr := nodelifecycle.New(w.client, nodes, nodelifecycle.Options{
		GracePeriod: gracePeriod, Cloud: cloud, AskCloudAfter: askCloudAfter, Recorder: recorder,
	})
	lifecycle, lifecycleErr := cloudnode.NewLifecycle(w.client, nodes, cloud, cloudnode.LifecycleOptions{
		Period: lookupPeriod, ConfirmAfter: confirmAfter, MinNodeAge: minNodeAge,
		Fence: true, FenceConfirmAfter: lookupPeriod, Recorder: recorder,
	})
	attacher, attacherErr := volumes.NewAttachmentController(w.client, cloud, volumes.AttachmentOptions{
		AttacherName: w.driver(), Engine: volumes.EngineOptions{MaxLag: maxDiskLag}, Recorder: recorder,
	})
	if err := errors.Join(routerErr, healthErr, lifecycleErr, attacherErr); err != nil {
		return nil, err
	}
	runs := []func(context.Context) error{router.Run, health.Run, lifecycle.Run, attacher.Run}
	return &controllers{factory, nodes.Lister(), runs}, nil
}

// run returns once ctx is done or a controller fails, and all have ended.
func (c *controllers) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	c.informers.StartWithContext(ctx)
	defer c.informers.Shutdown()
	for _, run := range c.runs {
		group.Go(func() error { return run(ctx) })
	}
	return group.Wait()
}
