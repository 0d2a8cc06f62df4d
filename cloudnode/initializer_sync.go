package cloudnode

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// writeAttempts is how often a Node is read again after a conflict, before the
// back-off takes over. Several controllers write to a new Node at once.
const writeAttempts = 5

func (r *initializerRun) sync(ctx context.Context, key nodeKey) {
	node := r.current(key)
	var err error
	switch {
	case !r.needsWork(node):
		r.alone.Delete(key)
	case isUninitialized(node):
		err = r.initialize(ctx, node)
	default:
		err = r.withWriter(ctx, key, func(node *v1.Node) error { return r.mirrorLabels(ctx, node) })
	}
	switch {
	case err == nil || ctx.Err() != nil:
		r.queue.Forget(key)
	case errors.Is(err, cloudprovider.ErrThrottled):
		// The limiter has slowed down. A back-off on top would leave it idle.
		r.queue.AddAfter(key, time.Second)
	default:
		r.reportFailure(ctx, node, err)
		r.queue.AddRateLimited(key)
	}
}

func (r *initializerRun) reportFailure(ctx context.Context, node *v1.Node, err error) {
	switch {
	case nodes.IsStale(err):
	case !isUninitialized(node):
		klog.FromContext(ctx).Error(err, "Could not update a Node's labels", "node", klog.KObj(node))
	case !errors.Is(err, errForeign):
		klog.FromContext(ctx).Error(err, "Could not initialize a Node", "node", klog.KObj(node))
		r.events.Warning(node, "InitializationFailed", fmt.Sprintf("The Node keeps the uninitialized taint: %v", err))
	case r.queue.NumRequeues(keyOf(node)) == 0:
		r.events.Normal(node, "NodeSkipped", fmt.Sprintf("The Node keeps the uninitialized taint: %v", err))
	}
}

func (r *initializerRun) initialize(ctx context.Context, asked *v1.Node) error {
	metadata, err := r.describe(ctx, asked)
	if err != nil {
		return err
	}
	return r.withWriter(ctx, keyOf(asked), func(node *v1.Node) error {
		if id := node.Spec.ProviderID; !isUninitialized(node) || (id != asked.Spec.ProviderID && id != metadata.ProviderID) {
			return nil // It is done, or names another machine now and is queued again.
		}
		return r.apply(ctx, node, metadata)
	})
}

func (r *initializerRun) describe(ctx context.Context, node *v1.Node) (cloudprovider.InstanceMetadata, error) {
	key, do := keyOf(node), r.lookups.Do
	if _, suspect := r.alone.LoadAndDelete(key); suspect {
		do = r.lookups.DoAlone
	}
	if r.queue.NumRequeues(key) > 0 {
		ctx = call.With(ctx, call.Options{Class: call.Retry})
	}
	metadata, err := do(ctx, node)
	if spoilsBatch(err, r.queue.NumRequeues(key)+1) || errors.Is(metadata.Err, context.DeadlineExceeded) {
		r.alone.Store(key, true)
	}
	metadata.Err = errors.Join(err, metadata.Err)
	return metadata, noDescription(metadata)
}

// withWriter waits for a writer's turn, and calls write with the latest Node
// until it meets no conflict.
func (r *initializerRun) withWriter(ctx context.Context, key nodeKey, write func(*v1.Node) error) error {
	select {
	case r.writers <- struct{}{}:
		defer func() { <-r.writers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	node := r.current(key)
	for attempt := 1; r.needsWork(node) && node.UID == key.uid; attempt++ {
		err := write(node)
		if !apierrors.IsConflict(err) || attempt == writeAttempts {
			return err
		}
		if node, err = r.client.CoreV1().Nodes().Get(ctx, key.name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// apply writes the addresses first, so that no version of the Node lacks both
// them and the taint.
func (r *initializerRun) apply(ctx context.Context, node *v1.Node, metadata cloudprovider.InstanceMetadata) error {
	want, err := initialized(node, metadata)
	if err != nil {
		return err
	}
	if r.opts.DryRun {
		r.events.Normal(node, "Synced", fmt.Sprintf("The Node would get the provider ID %q and the addresses %s, and lose the uninitialized taint",
			want.Spec.ProviderID, describeAddresses(want.Status.Addresses)))
		return nil
	}
	if !sameAddresses(node.Status.Addresses, want.Status.Addresses) {
		before := inputsOf(node)
		if node, err = nodes.PatchAddresses(ctx, r.client, node, nodes.SameUID, want.Status.Addresses); err != nil {
			return fmt.Errorf("write its addresses: %w", err)
		}
		if inputsOf(node) != before {
			return nil // The change that the reply shows has it queued again.
		}
		if want, err = initialized(node, metadata); err != nil {
			return err
		}
	}
	if _, err := nodes.Patch(ctx, r.client, node, want); err != nil {
		return fmt.Errorf("write its provider ID and labels: %w", err)
	}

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
		r.events.Normal(node, "Synced", fmt.Sprintf("The Node would get the labels %v from their beta twins", mirrored))
		return nil
	}
	want := node.DeepCopy()
	maps.Copy(want.Labels, mirrored)
	_, err := nodes.Patch(ctx, r.client, node, want)
	return err
}
