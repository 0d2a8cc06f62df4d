package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// writeAttempts is how often a Node is read again after a conflict, before the
	// back-off takes over. Several controllers write to a new Node at once.
	writeAttempts = 5
	// minRetryGap paces the retries that changes of a Node cause. The provider may be
	// making those changes itself.
	minRetryGap = 3 * time.Second

	topicInitialization events.Topic = "initialization"
)

func (r *initializerRun) sync(ctx context.Context, key nodeKey) error {
	node, last := r.current(key), r.lastAttempt(key)
	if !r.needsWork(node) {
		r.attempts.Delete(key)
		r.events.Clear(&v1.ObjectReference{Name: key.name, UID: key.uid}, topicInitialization)
		return nil
	}
	if due := last.rewrites.NotBefore(); time.Now().Before(due) {
		r.loop.AddAt(key, due, loop.Low)
		return loop.ErrPending
	}
	r.attempts.Store(key, attempt{began: time.Now(), rewrites: last.rewrites})

	var err error
	if isUninitialized(node) {
		err = r.initialize(ctx, node)
	} else {
		err = r.withWriter(ctx, key, r.mirrorLabels)
	}
	switch {
	case err == nil, ctx.Err() != nil, nodes.IsStale(err):
	case errors.Is(err, cloudprovider.ErrThrottled):
		this := r.lastAttempt(key)
		this.throttledSince = cmp.Or(last.throttledSince, this.began)
		r.attempts.Store(key, this)
		if max(time.Since(this.throttledSince), cloudprovider.RetryAfter(err)) >= call.LongPause {
			r.reportFailure(ctx, node, err)
		}
		// The limiter has slowed down. A back-off on top would leave it idle.
		r.loop.AddAfter(key, time.Second)
		return loop.ErrPending
	default:
		r.reportFailure(ctx, node, err)
		this := r.lastAttempt(key)
		this.failingSince = cmp.Or(last.failingSince, this.began)
		r.attempts.Store(key, this)
		// Retries that changes cause double the back-off too, and a new Node has many changes.
		// So the pause is never longer than doubling alone would have made it by now.
		r.loop.AddAt(key, time.Now().Add(time.Since(this.failingSince)+time.Second), loop.Low)
	}
	return err
}

func (r *initializerRun) reportFailure(ctx context.Context, node *v1.Node, err error) {
	notice := events.Notice{
		Topic: topicInitialization, Reason: "InitializationFailed", Cause: causeOf(err),
		Message: fmt.Sprintf("The Node keeps the uninitialized taint: %v", err),
	}
	switch {
	case !isUninitialized(node):
		klog.FromContext(ctx).Error(err, "Could not update a Node's labels", "node", klog.KObj(node))
	case errors.Is(err, errForeign):
		notice.Reason = "NodeSkipped"
		r.events.Note(node, notice)
	case r.events.Raise(node, notice):
		klog.FromContext(ctx).Error(err, "Could not initialize a Node", "node", klog.KObj(node))
	}
}

// causeOf tells errors apart by their kind and by the step that failed. The rest of
// their text may hold a request ID.
func causeOf(err error) string {
	step, _, _ := strings.Cut(err.Error(), ":")
	return fmt.Sprint(step, cloudprovider.KindOf(err))
}

func (r *initializerRun) initialize(ctx context.Context, asked *v1.Node) error {
	var pacing call.Options
	if r.loop.Failures(keyOf(asked)) > 0 {
		pacing.Class = call.Retry
	}
	metadata := r.machines.Describe(call.With(ctx, pacing), asked)
	if err := noDescription(metadata); err != nil {
		return err
	}
	return r.withWriter(ctx, keyOf(asked), func(ctx context.Context, node *v1.Node) error {
		id := node.Spec.ProviderID
		if !isUninitialized(node) || (id != asked.Spec.ProviderID && id != metadata.ProviderID) {
			return nil // It is done, or names another machine now and is queued again.
		}
		return r.apply(ctx, node, metadata)
	})
}

// withWriter waits for a writer's turn, and calls write with the latest Node
// until it meets no conflict.
func (r *initializerRun) withWriter(
	ctx context.Context, key nodeKey, write func(context.Context, *v1.Node) error,
) error {
	if err := r.writers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.writers.Release(1)
	ctx, cancel := context.WithTimeout(ctx, 2*apiTimeout) // There are two writes.
	defer cancel()

	node := r.current(key)
	for attempt := 1; r.needsWork(node) && node.UID == key.uid; attempt++ {
		err := write(ctx, node)
		if !apierrors.IsConflict(err) || attempt == writeAttempts {
			return err
		}
		if node, err = r.client.CoreV1().Nodes().Get(ctx, key.name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// countWrite slows down the work on a Node whose changes someone keeps reverting.
func (r *initializerRun) countWrite(node *v1.Node) {
	this := r.lastAttempt(keyOf(node))
	this.rewrites = this.rewrites.After(time.Now())
	r.attempts.Store(keyOf(node), this)
}

func (r *initializerRun) reportDryRun(node *v1.Node, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	r.events.Note(node, events.Notice{Topic: topicInitialization, Reason: "Synced", Message: message, Cause: message})
}

// apply writes the addresses first, so that no version of the Node lacks both
// them and the taint.
func (r *initializerRun) apply(ctx context.Context, node *v1.Node, metadata cloudprovider.InstanceMetadata) error {
	want, err := initialized(node, metadata)
	if err != nil {
		return err
	}
	if r.opts.DryRun {
		r.reportDryRun(node,
			"The Node would get the provider ID %q and the addresses %s, and lose the uninitialized taint",
			want.Spec.ProviderID, describeAddresses(want.Status.Addresses))
		return nil
	}
	if !sameAddresses(node.Status.Addresses, want.Status.Addresses) {
		before := identityOf(node)
		if node, err = nodes.PatchAddresses(ctx, r.client, node, nodes.SameUID, want.Status.Addresses); err != nil {
			return fmt.Errorf("write its addresses: %w", err)
		}
		if identityOf(node) != before || !isUninitialized(node) {
			return nil // The change that the reply shows has it queued again.
		}
		if want, err = initialized(node, metadata); err != nil {
			return err
		}
	}
	if _, err := nodes.Patch(ctx, r.client, node, want); err != nil {
		return fmt.Errorf("write its provider ID and labels: %w", err)
	}
	r.countWrite(node)

	if created := node.CreationTimestamp; !created.IsZero() {
		delay := time.Since(created.Time).Seconds()
		r.metrics.taintRemovalDelay.Observe(delay)
		r.metrics.initialSyncDelay.Observe(delay)
	}
	klog.FromContext(ctx).Info("Initialized a Node", "node", klog.KObj(node), "providerID", want.Spec.ProviderID)
	r.events.Normal(node, "Synced", "Node synced successfully")
	return nil
}

func (r *initializerRun) mirrorLabels(ctx context.Context, node *v1.Node) error {
	mirrored := labelsToMirror(node.Labels)
	if r.opts.DryRun {
		r.reportDryRun(node, "The Node would get the labels %v from their beta twins", mirrored)
		return nil
	}
	want := node.DeepCopy()
	maps.Copy(want.Labels, mirrored)
	if _, err := nodes.Patch(ctx, r.client, node, want); err != nil {
		return err
	}
	r.countWrite(node)
	return nil
}
