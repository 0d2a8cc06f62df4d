package events

import (
	"context"
	"sync"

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
	b := &broadcasters{ctx: ctx, client: client, source: v1.EventSource{Component: component}, recorders: map[string]record.EventRecorder{}}
	return b, func() {
		cancel()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, broadcaster := range b.started {
			broadcaster.Shutdown()
		}
	}
}

// broadcasters has one for each type of Event. Each starts with its first Event,
// since its queues are large and a healthy controller has no warnings.
type broadcasters struct {
	ctx    context.Context
	client kubernetes.Interface
	source v1.EventSource

	mu        sync.Mutex
	started   []record.EventBroadcaster
	recorders map[string]record.EventRecorder
}

func (b *broadcasters) Event(about runtime.Object, eventType, reason, message string) {
	b.recorder(eventType).Event(about, eventType, reason, message)
}

func (b *broadcasters) Eventf(about runtime.Object, eventType, reason, format string, args ...any) {
	b.recorder(eventType).Eventf(about, eventType, reason, format, args...)
}

func (b *broadcasters) AnnotatedEventf(about runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	b.recorder(eventType).AnnotatedEventf(about, annotations, eventType, reason, format, args...)
}

func (b *broadcasters) recorder(eventType string) record.EventRecorder {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.recorders[eventType] == nil {
		remembered := rememberedWarnings
		if eventType == v1.EventTypeNormal {
			remembered = rememberedNormals
		}
		broadcaster := startBroadcaster(b.ctx, b.client, remembered)
		b.started = append(b.started, broadcaster)
		b.recorders[eventType] = broadcaster.NewRecorder(scheme.Scheme, b.source)
	}
	return b.recorders[eventType]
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
