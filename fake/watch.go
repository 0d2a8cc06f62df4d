package fake

import (
	"fmt"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// watcher is one open watch. Its backlog has no limit, so writers never wait.
type watcher struct {
	store    *store
	table    *table
	selector selector
	// client is nil for a watch that no fault can reach.
	client *Client

	// backlog is guarded by store.mu.
	backlog []watch.Event
	wake    chan struct{}
	result  chan watch.Event
	stopped chan struct{}
	stop    sync.Once
}

func (s *store) watch(action clienttesting.WatchActionImpl, client *Client) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, restrictions := s.table(action.Resource), action.WatchRestrictions
	w := &watcher{
		store: s, table: t, client: client,
		selector: selector{action.Namespace, restrictions.Labels, restrictions.Fields},
		wake:     make(chan struct{}, 1), result: make(chan watch.Event), stopped: make(chan struct{}),
	}
	if err := w.catchUp(restrictions.ResourceVersion); err != nil {
		return nil, err
	}
	t.watchers[w] = struct{}{}
	go w.deliver()
	return w, nil
}

// catchUp queues the changes after a version, or the present state if there is none.
func (w *watcher) catchUp(resourceVersion string) error {
	if resourceVersion == "" || resourceVersion == "0" {
		for _, obj := range w.table.selected(w.selector) {
			w.enqueue(change{after: obj})
		}
		return nil
	}
	since, err := strconv.Atoi(resourceVersion)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("resourceVersion %q did not come from this cluster", resourceVersion))
	}
	if since < w.table.compacted {
		return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", since, w.table.compacted))
	}
	for _, c := range w.table.history {
		if c.version > since {
			w.enqueue(c)
		}
	}
	return nil
}

// enqueue adds a change as the watch's selector makes it appear.
func (w *watcher) enqueue(c change) {
	event := watch.Event{Object: c.after}
	switch was, is := w.selector.matches(c.before), !c.deleted && w.selector.matches(c.after); {
	case was && is:
		event.Type = watch.Modified
	case was:
		// A server sends the last state that matched, at the new version.
		last := c.before.DeepCopyObject().(object)
		last.SetResourceVersion(c.after.GetResourceVersion())
		event = watch.Event{Type: watch.Deleted, Object: last}
	case is:
		event.Type = watch.Added
	default:
		return
	}
	w.backlog = append(w.backlog, event)
	nudge(w.wake)
}

func (w *watcher) deliver() {
	defer close(w.result)
	for {
		select {
		case <-w.wake:
		case <-w.stopped:
			return
		}
		w.store.mu.Lock()
		events := w.backlog
		w.backlog = nil
		w.store.mu.Unlock()
		for _, event := range events {
			if w.client != nil {
				w.client.stall(w)
			}
			if !w.send(event) {
				return
			}
		}
	}
}

func (w *watcher) send(event watch.Event) bool {
	// A select chooses at random, and a broken watch must deliver no more.
	select {
	case <-w.stopped:
		return false
	default:
	}
	select {
	case w.result <- *event.DeepCopy():
		return true
	case <-w.stopped:
		return false
	}
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.result }

func (w *watcher) Stop() {
	w.stop.Do(func() {
		close(w.stopped)
		w.store.mu.Lock()
		defer w.store.mu.Unlock()
		delete(w.table.watchers, w)
	})
}

// watchersOf returns a client's open watches.
func (s *store) watchersOf(client *Client) []*watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	var open []*watcher
	for _, t := range s.tables {
		for w := range t.watchers {
			if w.client == client {
				open = append(open, w)
			}
		}
	}
	return open
}

// nudge wakes the reader of a channel with room for one, and never waits.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
