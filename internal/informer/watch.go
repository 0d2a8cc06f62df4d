package informer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const slowSync = 30 * time.Second

// Watch holds the informers and handlers of one run of a controller:
//
//	w := informer.NewWatch(ctx)
//	defer w.Stop()
//	informer.OnChange(w, nodes, nodeChanged)
//	informer.OnChange(w, informer.Pods(w, client), podChanged)
//	if !w.Sync() {
//		return w.Err()
//	}
type Watch struct {
	ctx    context.Context
	set    *Set
	synced []cache.DoneChecker
	stops  []func()
	err    error
}

// NewWatch returns a watch that takes its informers from the [Set] in ctx, if there is one.
func NewWatch(ctx context.Context) *Watch { return &Watch{ctx: ctx, set: setIn(ctx)} }

// Await makes Sync wait for a cache that has no handler yet.
func Await[T Object](w *Watch, c Cache[T]) {
	w.synced = append(w.synced, c.informer.HasSyncedChecker())
}

// OnChange calls changed with two versions of each object that changes. An add lacks
// the first, and a delete the second. Objects that are there already come as adds.
// The calls may begin at once, and come one at a time.
func OnChange[T Object](w *Watch, c Cache[T], changed func(before, after T)) {
	OnEvent(w, c, func(before, after T, _ bool) { changed(before, after) })
}

// OnEvent is OnChange for a caller that tells a deletion which the watch reported from
// an object that was merely missing from a new list, as it also is after etcd is restored.
func OnEvent[T Object](w *Watch, c Cache[T], changed func(before, after T, missing bool)) {
	// Removing a handler does not wait for its calls, so they pass through this gate.
	var gate sync.Mutex
	open := true
	pass := func(before, after any) {
		tombstone, missing := before.(cache.DeletedFinalStateUnknown)
		if missing {
			before = tombstone.Obj
		}
		from, _ := before.(T)
		to, _ := after.(T)
		gate.Lock()
		defer gate.Unlock()
		if open && from != to { // A resync repeats one version.
			changed(from, to, missing)
		}
	}
	handler, err := c.informer.AddEventHandlerWithOptions(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { pass(nil, obj) },
		UpdateFunc: pass,
		DeleteFunc: func(obj any) { pass(obj, nil) },
	}, cache.HandlerOptions{Logger: new(klog.FromContext(w.ctx))})
	if err != nil {
		w.err = errors.Join(w.err, fmt.Errorf("watch for changes: %w", err))
		return
	}
	w.synced = append(w.synced, handler.HasSyncedChecker())
	w.stops = append(w.stops, func() {
		_ = c.informer.RemoveEventHandler(handler) // It fails only for another's handle.
		gate.Lock()
		defer gate.Unlock()
		open = false
	})
}

// Sync waits until every cache is full and every handler has seen it. It reports
// false if the context ends first, or if [Watch.Err] has something to say.
func (w *Watch) Sync() bool {
	if w.err != nil {
		return false
	}
	soon, cancel := context.WithTimeout(w.ctx, slowSync)
	defer cancel()
	if !cache.WaitFor(soon, "", w.synced...) && w.ctx.Err() == nil {
		// An informer that nobody starts is an easy mistake with no other symptom.
		klog.FromContext(w.ctx).Info("Doing nothing until the Node informer has synced, and any other; " +
			"start its factory after making the controller, and let it list and watch")
	}
	return cache.WaitFor(w.ctx, "", w.synced...)
}

// Err returns why a handler could not be added. An informer that stopped with the
// context is no error.
func (w *Watch) Err() error {
	if w.ctx.Err() != nil {
		return nil
	}
	return w.err
}

// Stop returns once no handler runs, and no informer that only this watch used.
func (w *Watch) Stop() {
	for _, stop := range slices.Backward(w.stops) {
		stop()
	}
	w.stops = nil
}
