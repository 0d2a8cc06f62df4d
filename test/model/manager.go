package model

import (
	"context"
	"errors"

	"k8s.io/client-go/informers"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/fake"
)

// Cluster returns the API server, for a scenario that makes its own Nodes.
func (w *World) Cluster() *fake.Cluster { return w.cluster }

// StartManager is [World.Start] for a scenario's own provider, with fresh caches. The
// manager runs until ctx is done, and none of its requests arrives after that.
func (w *World) StartManager(ctx context.Context, cloud k8scloud.Interface) {
	factory := informers.NewSharedInformerFactory(w.cluster, w.Flags.Generic.MinResyncPeriod.Duration)
	earlier := len(w.clients)
	cloud.Initialize(clientBuilder{world: w}, ctx.Done())
	w.startControllers(ctx, cloud, factory)
	for _, client := range w.clients[earlier:] {
		client.Inject(fake.APIFault{
			Err:  errors.New("the process has ended"),
			When: func(fake.Request) bool { return ctx.Err() != nil },
		})
	}
	factory.Start(ctx.Done())
}
