package events

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"
)

// remembered is how many Events client-go keeps, at over a KiB each, so that it can
// merge repeats. Its default of 4,096 is more than a controller needs whose
// repeats are half an hour apart.
const remembered = 128

// Broadcast returns a client-go recorder that writes through client, and the
// function that ends its goroutines.
func Broadcast(ctx context.Context, client kubernetes.Interface, component string) (r record.EventRecorder, stop func()) {
	// Only stop ends the broadcaster, so that a controller that is winding down
	// can still record.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		LRUCacheSize: remembered,
		// By default an object's Events share one budget, in which a repeated
		// failure would silence the one that follows it.
		SpamKeyFunc: func(e *v1.Event) string {
			return string(e.InvolvedObject.UID) + "/" + e.InvolvedObject.Namespace + "/" + e.InvolvedObject.Name + "/" + e.Reason
		},
	}))
	broadcaster.StartRecordingToSink(&sink{ctx: ctx, client: client})
	return broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: component}), func() {
		cancel()
		broadcaster.Shutdown()
	}
}
