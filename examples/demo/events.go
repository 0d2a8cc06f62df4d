package main

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"
)

// eventLog receives the controllers' Events, so that none is left in a real cluster.
type eventLog struct {
	broadcaster record.EventBroadcaster

	mu     sync.Mutex
	unread []*v1.Event
	seen   map[eventKey]bool
}

type eventKey struct{ object, reason string }

func newEventLog() *eventLog {
	l := &eventLog{broadcaster: record.NewBroadcaster(), seen: map[eventKey]bool{}}
	l.broadcaster.StartEventWatcher(func(event *v1.Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unread = append(l.unread, event)
	})
	return l
}

func (l *eventLog) recorder() record.EventRecorder {
	return l.broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "demo"})
}

// read returns the Events since the last read.
func (l *eventLog) read() []*v1.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := l.unread
	l.unread = nil
	for _, event := range events {
		l.seen[eventKey{event.InvolvedObject.Name, event.Reason}] = true
	}
	return events
}

// has reports whether such an Event has been read.
func (l *eventLog) has(object, reason string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen[eventKey{object, reason}]
}

func (l *eventLog) close() { l.broadcaster.Shutdown() }
