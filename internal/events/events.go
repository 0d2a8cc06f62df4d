// Package events records the controllers' decisions as Kubernetes Events.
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
type Recorder struct {
	to     record.EventRecorder
	dryRun bool
}

// Config says where a controller's Events go.
type Config struct {
	// Recorder is the user's own. If it is nil, Events go through Client.
	Recorder record.EventRecorder
	Client   kubernetes.Interface
	// Component is the source of the Events that go through Client.
	Component string
	DryRun    bool
}

// Start returns a recorder, and the function that ends its goroutines.
func Start(ctx context.Context, cfg Config) (r Recorder, stop func()) {
	to, stop := cfg.Recorder, func() {}
	if to == nil {
		to, stop = Broadcast(ctx, cfg.Client, cfg.Component)
	}
	return Recorder{to: to, dryRun: cfg.DryRun}, stop
}

// Normal records something that went as it should.
func (r Recorder) Normal(about runtime.Object, reason Reason, message string) {
	r.emit(about, v1.EventTypeNormal, reason, message)
}

// Warning records something that an operator may have to act on.
func (r Recorder) Warning(about runtime.Object, reason Reason, message string) {
	r.emit(about, v1.EventTypeWarning, reason, message)
}

func (r Recorder) emit(about runtime.Object, eventType string, reason Reason, message string) {
	if r.dryRun {
		message = DryRunPrefix + message
	}
	r.to.Event(about, eventType, string(reason), text.Cut(text.Line(message), maxMessage))
}
