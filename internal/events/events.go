// Package events records the controllers' decisions as Kubernetes Events, and
// repeats those about trouble for as long as it lasts.
package events

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	// DryRunPrefix starts the message of every Event of a dry run.
	DryRunPrefix = "(dry run) "
	// maxMessage is the most that the events.k8s.io API accepts.
	maxMessage = 1024
)

// Reason is the one-word cause of an Event.
type Reason string

// Recorder emits Events whose messages are one bounded line of plain text.
//
// Its methods never wait and never run the user's code, so they may be called
// under a lock.
type Recorder struct {
	dryRun   bool
	outbox   *outbox
	standing *standing
}

// Config says where a controller's Events go.
type Config struct {
	// Recorder is the user's own. If it is nil, Events go through Client.
	Recorder record.EventRecorder
	Client   kubernetes.Interface
	// Component is the source of the Events that go through Client.
	Component string
	// DryRun puts DryRunPrefix before each message, and holds back no write. The
	// controller skips its own, and tells of them with [Recorder.Note].
	DryRun bool
}

// Start returns a recorder, and the function that ends its goroutines.
func Start(ctx context.Context, cfg Config) (r Recorder, stop func()) {
	to, stopBroadcast := cfg.Recorder, func() {}
	if to == nil {
		to, stopBroadcast = Broadcast(ctx, cfg.Client, cfg.Component)
	}
	r = Recorder{dryRun: cfg.DryRun, outbox: &outbox{to: to}, standing: &standing{}}
	return r, func() {
		r.standing.close()
		r.outbox.close()
		stopBroadcast()
	}
}

// Normal records something that went as it should. Each call is an Event, so for what
// every pass would say again, use [Recorder.Note].
func (r Recorder) Normal(about runtime.Object, reason Reason, message string) {
	r.emit(about, v1.EventTypeNormal, reason, message)
}

// Warning records something that an operator may have to act on. For trouble that
// lasts, use [Recorder.Raise].
func (r Recorder) Warning(about runtime.Object, reason Reason, message string) {
	r.emit(about, v1.EventTypeWarning, reason, message)
}

func (r Recorder) emit(about runtime.Object, eventType string, reason Reason, message string) {
	if r.dryRun {
		message = DryRunPrefix + message
	}
	r.outbox.add(event{about, eventType, reason, text.Cut(text.Line(message), maxMessage)})
}
