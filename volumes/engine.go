package volumes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/option"
)

// EngineOptions configure [NewEngine]. The zero value works.
type EngineOptions struct {
	// FirstDelay is the wait between a call to the cloud and the first look at
	// its result. Each later wait is a tenth longer. Zero means 500 ms.
	FirstDelay time.Duration
	// Timeout is how long an operation may take, not counting the wait for its
	// turn or for MaxLag to pass. Zero means 3 minutes.
	Timeout time.Duration
	// MaxLag is how far the cloud's answers may be behind. See [Engine] for what
	// rests on it. Zero means 20 seconds.
	MaxLag time.Duration
	// Tolerance is how many polls in a row may fail, or show another instance or
	// device than expected, before the operation fails. Zero means 10.
	Tolerance int
	// MaxAttempts is how often one operation may issue its attach or detach, not
	// counting the calls that a busy cloud turns away. Zero means 5.
	MaxAttempts int
	// WaitForPredecessor makes attaches, too, sit out the engine's first MaxLag.
	// Set it if another process may have detached the same disks just before
	// NewEngine, as after a restart. Without it, an attach that the cloud has
	// accepted could be reported early, on an answer from before that detach.
	WaitForPredecessor bool
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// complete returns the options with their defaults, or what is wrong with them.
func (o EngineOptions) complete() (EngineOptions, error) {
	err := errors.Join(
		option.OrDefault("FirstDelay", &o.FirstDelay, 500*time.Millisecond),
		option.OrDefault("Timeout", &o.Timeout, 3*time.Minute),
		option.OrDefault("MaxLag", &o.MaxLag, 20*time.Second),
		option.OrDefault("Tolerance", &o.Tolerance, 10),
		option.OrDefault("MaxAttempts", &o.MaxAttempts, 5),
	)
	if err == nil && o.Timeout <= o.FirstDelay {
		err = fmt.Errorf("the Timeout of %v ends before the FirstDelay of %v; make it longer", o.Timeout, o.FirstDelay)
	}
	return o, err
}

// Engine attaches and detaches disks, one operation on a disk at a time. It is
// safe for concurrent use, and has goroutines only while a method runs.
//
// It never reports a disk attached or detached when it is not, provided that
// nobody else moves the disk and that the cloud keeps within MaxLag: no answer
// is older than that, and a write shows in every answer by that long after its
// call has ended, at least as attaching or detaching, or else never lands.
// Answers may otherwise fail and go back in time, and replies may be lost.
//
// The price is a pause. An operation waits until MaxLag has passed since the
// opposite one on the same disk and instance, which for all that a new engine
// knows has only just ended. A move to another instance does not wait.
//
// An operation that loses contact with the cloud for about MaxLag, as in a process
// that was frozen, makes no further write: another process may have moved the disk
// and moved it back. If it needed one it fails, and the caller may ask again.
type Engine struct {
	engineConfig
	// inherited is when the writes of any earlier process are sure to show.
	inherited time.Time

	turns   turns
	history history
	slots   slots
	poller  *poller
}

// NewEngine returns an engine for the cloud's disks. Call it only once any other
// process has stopped moving them, such as after winning an election.
func NewEngine(cloud cloudprovider.CloudProvider, opts EngineOptions) (*Engine, error) {
	config, err := newEngineConfig(cloud, opts)
	if err != nil {
		return nil, err
	}
	return config.start(), nil
}

// engineConfig is the part of an engine that can be made before its clock starts.
type engineConfig struct {
	opts    EngineOptions
	disks   cloudprovider.Disks
	metrics engineMetrics
}

func newEngineConfig(cloud cloudprovider.CloudProvider, opts EngineOptions) (engineConfig, error) {
	opts, err := opts.complete()
	if err != nil {
		return engineConfig{}, err
	}
	if cloud, err = cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: opts.Registerer}); err != nil {
		return engineConfig{}, err
	}
	disks := cloud.Capabilities().Disks
	if disks == nil {
		return engineConfig{}, fmt.Errorf("provider %q lacks the Disks capability; use one that has it: %w",
			cloud.Name(), errors.ErrUnsupported)
	}
	m, err := newEngineMetrics(opts.Registerer)
	return engineConfig{opts: opts, disks: disks, metrics: m}, err
}

func (c engineConfig) start() *Engine {
	e := &Engine{
		engineConfig: c,
		history:      history{maxLag: c.opts.MaxLag, writes: map[write]written{}},
		slots:        slots{heldUntil: map[cloudprovider.InstanceID]map[slot]time.Time{}},
		poller:       newPoller(c.disks),
	}
	// Guard: a disk operation waits for what another process may have begun.
	e.inherited = time.Now().Add(c.opts.MaxLag)
	return e
}

// AttachRequest names an attachment that is wanted.
type AttachRequest struct {
	// Disk is the disk to attach.
	Disk cloudprovider.DiskID
	// Instance is to hold it.
	Instance cloudprovider.InstanceID
	// ReadOnly asks for an attachment that cannot write, if the cloud has those.
	ReadOnly bool
	// Check, unless nil, must also pass, once the cloud shows the disk attached.
	Check Check
}

// DetachRequest names an attachment that is to end.
type DetachRequest struct {
	// Disk is the disk to detach.
	Disk cloudprovider.DiskID
	// Instance may hold it. Other holders are left alone.
	Instance cloudprovider.InstanceID
	// Check, unless nil, must also pass, once the cloud shows the disk detached.
	Check Check
	// CleanUp, unless nil, runs once, after the cloud and Check agree that the
	// disk is gone and before the disk's next operation.
	CleanUp func(context.Context) error
}

// Attach attaches a disk unless it is attached already, and returns the
// attachment once the cloud shows it. An attach that is stuck for 90 seconds is
// canceled and made again, once, with a new Timeout.
//
// The error is a [cloudprovider.ErrInUse] that names the holder if another
// instance keeps an exclusive disk, [cloudprovider.ErrNotFound] if the disk or
// instance does not exist, [cloudprovider.ErrQuota] if the instance is full, and
// [context.DeadlineExceeded] after the Timeout. After any error the attach may
// still go on in the cloud; repeat it, or detach.
func (e *Engine) Attach(ctx context.Context, req AttachRequest) (cloudprovider.Attachment, error) {
	return e.attach(ctx, req, acting)
}

// WaitAttached is like [Engine.Attach], but leaves the attaching to someone else.
// It does not take the disk's turn.
func (e *Engine) WaitAttached(ctx context.Context, req AttachRequest) (cloudprovider.Attachment, error) {
	return e.attach(ctx, req, watching)
}

// Detach detaches a disk from one instance, never by force, and returns once the
// cloud shows that. A disk that does not exist, or whose instance is terminated,
// is detached at once; if neither is found, that has to last for half the Timeout.
// After any error the detach may still go on in the cloud.
func (e *Engine) Detach(ctx context.Context, req DetachRequest) error {
	return e.detach(ctx, req, acting)
}

// WaitDetached is like [Engine.Detach], but leaves the detaching to someone else.
// It does not take the disk's turn.
func (e *Engine) WaitDetached(ctx context.Context, req DetachRequest) error {
	return e.detach(ctx, req, watching)
}

func (e *Engine) attach(ctx context.Context, req AttachRequest, r role) (cloudprovider.Attachment, error) {
	goal := &attaching{
		operation: e.newOperation(attach, r, pair{req.Disk, req.Instance}),
		readOnly:  req.ReadOnly, hadPredecessor: e.opts.WaitForPredecessor,
	}
	if err := goal.run(ctx, goal, req.Check, nil); err != nil {
		return cloudprovider.Attachment{}, err
	}
	return goal.result, nil
}

func (e *Engine) detach(ctx context.Context, req DetachRequest, r role) error {
	goal := &detaching{operation: e.newOperation(detach, r, pair{req.Disk, req.Instance})}
	return goal.run(ctx, goal, req.Check, req.CleanUp)
}
