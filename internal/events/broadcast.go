package events

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"
)

// client-go remembers recent Events, at over a KiB each, so that it can merge
// repeats. Warnings repeat, for many Nodes at once, and get its default. A Normal
// Event comes about once in a Node's life, and would only fill the memory.
const (
	rememberedWarnings = 4096
	rememberedNormals  = 64
)

// Broadcast returns a client-go recorder that writes through client, and the
// function that ends its goroutines.
func Broadcast(ctx context.Context, client kubernetes.Interface, component string) (r record.EventRecorder, stop func()) {
	// Only stop ends the broadcasters, so that a controller that is winding down
	// can still record.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	warnings, normals := startBroadcaster(ctx, client, rememberedWarnings), startBroadcaster(ctx, client, rememberedNormals)
	source := v1.EventSource{Component: component}
	return byType{warnings.NewRecorder(scheme.Scheme, source), normals.NewRecorder(scheme.Scheme, source)}, func() {
		cancel()
		warnings.Shutdown()
		normals.Shutdown()
	}
}

func startBroadcaster(ctx context.Context, client kubernetes.Interface, remembered int) record.EventBroadcaster {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		LRUCacheSize: remembered,
		// By default an object's Events share one budget, in which a repeated
		// failure would silence the one that follows it.
		SpamKeyFunc: func(e *v1.Event) string {
			return string(e.InvolvedObject.UID) + "/" + e.InvolvedObject.Namespace + "/" + e.InvolvedObject.Name + "/" + e.Reason
		},
	}))
	broadcaster.StartRecordingToSink(&sink{ctx: ctx, client: client})
	return broadcaster
}

// byType takes Normal Events to a recorder of their own.
type byType struct {
	record.EventRecorder
	normals record.EventRecorder
}

func (r byType) Event(about runtime.Object, eventType, reason, message string) {
	if eventType == v1.EventTypeNormal {
		r.normals.Event(about, eventType, reason, message)
		return
	}
	r.EventRecorder.Event(about, eventType, reason, message)
}
