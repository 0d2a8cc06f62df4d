package informer

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const nodesPatience = 30 * time.Second

// OnChange returns a handler that passes on each change as two versions, of
// which an add lacks the first and a delete the second.
func OnChange[T Object](changed func(before, after T)) cache.TypedResourceEventHandlerFuncs[T] {
	var none T
	return cache.TypedResourceEventHandlerFuncs[T]{
		AddFunc:    func(obj T) { changed(none, obj) },
		UpdateFunc: changed,
		DeleteFunc: func(deleted cache.DeletedObject[T]) {
			if deleted.OptionalObj != none {
				changed(deleted.OptionalObj, none)
			}
		},
	}
}

// WatchNodes calls changed for each event of the caller's Node informer, as by
// OnChange, and runs work once it has seen every Node. It returns when work has,
// and changed can be called no more.
func WatchNodes(ctx context.Context, nodes cache.TypedSharedIndexInformer[*v1.Node], changed func(before, after *v1.Node), work func(context.Context)) error {
	handler, err := nodes.AddTypedEventHandler(OnChange(changed))
	if err != nil {
		if ctx.Err() != nil {
			return nil // The informer stopped with ctx.
		}
		return fmt.Errorf("watch Nodes: %w", err)
	}
	if AwaitNodes(ctx, handler.HasSyncedChecker()) {
		work(ctx)
	}
	return cache.ShutDownEventHandler(nodes, handler)
}

// AwaitNodes waits until the caller's Node informer has synced, and reports false
// if ctx is done first. A long wait is logged, since an informer that nobody
// starts is an easy mistake with no other symptom.
func AwaitNodes(ctx context.Context, synced cache.DoneChecker) bool {
	soon, cancel := context.WithTimeout(ctx, nodesPatience)
	defer cancel()
	if !cache.WaitFor(soon, "", synced) && ctx.Err() == nil {
		klog.FromContext(ctx).Info("Doing nothing until the Node informer has synced; start its factory after making the controller, and let it list and watch Nodes")
	}
	return cache.WaitFor(ctx, "", synced)
}
