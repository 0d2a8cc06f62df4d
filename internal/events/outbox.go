package events

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// maxBacklog bounds the memory that a recorder which hangs can cost.
	maxBacklog = 50_000
	// flushTimeout keeps such a recorder from holding up the end of a Run.
	flushTimeout = time.Second
)

type event struct {
	about     runtime.Object
	eventType string
	reason    Reason
	message   string
}

// outbox hands Events to a recorder in order, from a goroutine of its own. The
// recorder may be the user's, and may be slow.
type outbox struct {
	to record.EventRecorder

	mu      sync.Mutex
	backlog []event
	// drained is closed when the goroutine ends, and is nil while there is none.
	drained chan struct{}
	closed  bool
}

func (o *outbox) add(e event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed || len(o.backlog) >= maxBacklog {
		return
	}
	o.backlog = append(o.backlog, e)
	if o.drained == nil {
		o.drained = make(chan struct{})
		go o.deliver()
	}
}

func (o *outbox) deliver() {
	for e, ok := o.next(); ok; e, ok = o.next() {
		o.to.Event(e.about, e.eventType, string(e.reason), e.message)
	}
}

func (o *outbox) next() (e event, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.backlog) == 0 {
		close(o.drained)
		o.backlog, o.drained = nil, nil
		return event{}, false
	}
	e, o.backlog = o.backlog[0], o.backlog[1:]
	return e, true
}

// close waits for the backlog to be delivered, and takes no more.
func (o *outbox) close() {
	o.mu.Lock()
	o.closed = true
	drained := o.drained
	o.mu.Unlock()
	if drained == nil {
		return
	}
	select {
	case <-drained:
	case <-timing.After(flushTimeout):
		o.mu.Lock()
		defer o.mu.Unlock()
		o.backlog = nil
	}
}
