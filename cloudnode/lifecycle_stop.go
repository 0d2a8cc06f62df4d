package cloudnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// stopTimeout is the deadline of each of the two calls of a stop.
	stopTimeout    = 30 * time.Second
	firstStopRetry = 5 * time.Second
	maxStopRetry   = 5 * time.Minute
	// nodeWriteLife is how long the record of a stop vouches that the Node was unchanged.
	nodeWriteLife = 10 * time.Second
)

// stopAttempt is one go at stopping a machine. It asks the cloud whether a stop is
// harmless, enters it in the ledger, records it on the Node, reads the Node's Lease, and
// only then calls. So a crash may leave a record without a stop, but never the reverse.
type stopAttempt struct {
	*lifecycleRun
	*write
	// node is the latest version that the attempt knows.
	node *v1.Node
	// held is set if a rule ended the attempt.
	held verdict
	// mayLand says that the call reached the cloud, and was not refused.
	mayLand bool
}

var errStopHeld = errors.New("a rule holds the stop")

func (r *lifecycleRun) stopMachine(ctx context.Context, w *write) error {
	a := &stopAttempt{lifecycleRun: r, write: w, node: w.basis.node}
	err := a.run(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	s := w.suspect
	r.stopping = false
	r.decisions.Add(a.node.Name)
	if s.node == w.basis.node {
		s.node = a.node // The watch may lag.
	}
	// A call that got no answer may have stopped the machine too, and its repeat is no news.
	if (a.mayLand || err == nil) && !w.basis.stop.unsure {
		r.reportSuccess(ctx, w)
	}
	if a.mayLand {
		s.stop.unsure = true
		s.forgetAnswers()
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		s.stop = stopProgress{accepted: true}
		r.events.Clear(a.node, topicDecision)
		if r.opts.DryRun {
			s.dryRunSteps = append(s.dryRunSteps, step{Decision: w.Decision, at: time.Now()})
		}
	case errors.Is(err, errStopHeld):
		s.stop.hold, s.stop.retryAt = a.held.Decision, time.Now().Add(a.held.remaining)
	case errors.Is(err, call.ErrUnwanted):
		s.stop.hold, s.stop.retryAt = waiting(0).Decision, time.Now().Add(firstStopRetry)
	default:
		s.stop.failures++
		s.stop.hold = decided(ActionHoldStop, ReasonStopFailed,
			"The Node is silent, and keeps its disks, since stopping its machine failed: %v", err).Decision
		s.stop.retryAt = time.Now().Add(timing.Backoff(s.stop.failures, firstStopRetry, maxStopRetry))
	}
	return loop.ErrPending
}

func (a *stopAttempt) run(ctx context.Context) error {
	if err := a.checkMachine(ctx); err != nil {
		return err
	}
	ledger, err := readLedger(ctx, a.client)
	if err != nil {
		return err
	}
	// A repeat takes the place of the call whose outcome is unknown.
	earlier := slices.Concat(ledger.stops, a.dryRunStops)
	n := len(earlier)
	repeat := a.basis.stop.unsure && n > 0 && earlier[n-1].UID == a.node.UID
	if repeat {
		earlier = earlier[:n-1]
	}
	if err := a.checkEarlier(ctx, earlier, repeat); err != nil {
		return err
	}
	if !a.stillDue() {
		return call.ErrUnwanted
	}

	entry := stopEntry{Node: a.node.Name, UID: a.node.UID, ProviderID: a.node.Spec.ProviderID, At: time.Now().UTC()}
	if a.opts.DryRun {
		a.dryRunStops = append(withinHour(a.dryRunStops, entry.At), entry)
		return nil
	}
	before := ledger.stops
	if err := ledger.write(ctx, append(withinHour(earlier, entry.At), entry)); err != nil {
		return a.apiFailed(err)
	}
	if err = a.recordAndCall(ctx); err != nil && !a.mayLand {
		a.takeBack(ctx, ledger, before)
	}
	return err
}

func (a *stopAttempt) checkMachine(ctx context.Context) error {
	ctx = call.With(ctx, call.Options{Timeout: stopTimeout})
	err := a.cloud.Capabilities().Power.CheckStop(ctx, cloudprovider.StopInstanceRequest{Node: a.node})
	unsafe := errors.Is(err, cloudprovider.ErrInvalid)
	// Guard: a machine that a stop would destroy or wipe is not stopped.
	if unsafe {
		a.held = verdict{a.basis.holdStop(ReasonUnsafeToStop, "%v", err).Decision, maxStopRetry}
		return errStopHeld
	}
	if err != nil && !unsafe {
		return fmt.Errorf("check whether a stop is harmless: %w", err)
	}
	return nil
}

// checkEarlier applies the rules about earlier stops. The one before a repeat has ended.
func (a *stopAttempt) checkEarlier(ctx context.Context, earlier []stopEntry, repeat bool) error {
	var previous *v1.Node
	off := repeat || len(earlier) == 0 || len(a.dryRunStops) > 0
	if !off {
		previous, off = a.outcomeOf(ctx, earlier[len(earlier)-1])
	}
	now, held := a.basis, false
	now.now = time.Now()
	if a.held, held = now.holdStopForLedger(earlier, previous, off); held {
		return errStopHeld
	}
	return nil
}

// outcomeOf returns the Node of a stop, if it still exists, and whether its machine has stopped.
func (a *stopAttempt) outcomeOf(ctx context.Context, e stopEntry) (node *v1.Node, off bool) {
	if node = a.nodes.Get(e.Node); node != nil && node.UID == e.UID {
		return node, hasTaint(node, shutdownTaint()) || isFenced(node)
	}
	if time.Since(e.At) >= stopPatience {
		return nil, false
	}
	gone := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: e.Node}, Spec: v1.NodeSpec{ProviderID: e.ProviderID}}
	state := a.lookUp(ctx, gone).State
	return nil, state == cloudprovider.InstanceStopped || state == cloudprovider.InstanceGone
}

func (a *stopAttempt) recordAndCall(ctx context.Context) error {
	// The patch names the Node's version, so it also shows that the cache was not stale.
	recordedAt := time.Now()
	recorded, err := a.send(ctx, a.node, step{Decision: a.Decision, at: recordedAt})
	if err != nil {
		return a.apiFailed(fmt.Errorf("record the stop on the Node: %w", err))
	}
	a.node = recorded

	lease, err := a.leases.read(ctx, a.node.Name, time.Now())
	if err != nil {
		return a.apiFailed(fmt.Errorf("read the Node's Lease: %w", err))
	}
	// Guard: the Lease is read once more before a stop.
	if lease.beat != a.basis.silence.beat {
		a.silences.startOver() // The watch may have missed other heartbeats too.
		return call.ErrUnwanted
	}

	wanted := func() bool {
		due := a.stillDue()
		// Guard: a stop rests on evidence that is fresh when it is sent.
		if !due || time.Since(lease.at) > leaseLife || time.Since(recordedAt) > nodeWriteLife {
			return false
		}
		return true
	}
	ctx = call.With(ctx, call.Options{Wanted: wanted, Timeout: stopTimeout})
	err = a.cloud.Capabilities().Power.StopInstance(ctx, cloudprovider.StopInstanceRequest{Node: a.node})
	a.mayLand = cloudprovider.KindOf(err) == nil && !errors.Is(err, call.ErrUnwanted)
	return err
}

// stillDue decides anew, on a new census.
func (a *stopAttempt) stillDue() bool {
	a.silences.count()
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.situationOf(a.suspect)
	now.anotherStop = false
	return a.suspects[a.node.Name] == a.suspect && now.decide().Action == ActionStop
}

// apiFailed starts the silence anew, since the kubelet may be meeting the same failure.
func (a *stopAttempt) apiFailed(err error) error {
	if nodes.IsStale(err) || apierrors.IsAlreadyExists(err) {
		return call.ErrUnwanted
	}
	if !apierrors.IsForbidden(err) {
		a.silences.startOver()
	}
	return err
}

// takeBack removes the traces of a stop that was never made. If it fails, they only make
// later stops wait.
func (a *stopAttempt) takeBack(ctx context.Context, ledger *stopLedger, before []stopEntry) {
	err := ledger.write(ctx, before)
	if a.node != a.basis.node && !hasStopAnnotation(a.basis.node) {
		cleared, clearErr := a.send(ctx, a.node, step{annotations: noStopRecord()})
		if err = errors.Join(err, clearErr); clearErr == nil {
			a.node = cleared
		}
	}
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Could not remove the record of a stop that was not made",
			"node", klog.KObj(a.node))
	}
}
