package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/loop"
)

const (
	// resyncBatch keeps each lookup of a resync well within pollTimeout.
	resyncBatch   = 500
	measurePeriod = 10 * time.Second
)

// periodic is work that is repeated.
type periodic struct {
	period time.Duration
	do     func(context.Context)
}

// runPeriodic resyncs and measures until ctx is done.
func (a *attacher) runPeriodic(ctx context.Context) {
	defer a.metrics.pending.Reset()
	defer a.metrics.oldest.Reset()
	var l *loop.Loop[*periodic]
	l = loop.New(loop.Options{}, func(ctx context.Context, p *periodic) error {
		p.do(ctx)
		l.AddAfter(p, p.period)
		return nil
	})
	l.Add(&periodic{measurePeriod, a.measure})
	l.AddAfter(&periodic{a.opts.ResyncPeriod, a.resync}, a.opts.ResyncPeriod)
	l.Run(ctx)
}

// resync queues the attached VolumeAttachments whose disk the cloud shows detached.
func (a *attacher) resync(ctx context.Context) {
	ctx = call.With(ctx, call.Options{Class: call.Background})
	a.rewrites.dropSettled()
	found := map[string]bool{}
	for attachments := range slices.Chunk(a.inState(stateAttached), resyncBatch) {
		if err := a.findDetached(ctx, attachments, found); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not compare attached disks with the cloud")
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for name := range found {
		// A dry run cures nothing, and would report the same loss for ever.
		if !a.opts.DryRun || !a.unconfirmed[name] {
			a.attachmentLoop.Add(name)
		}
	}
	a.unconfirmed = found
}

func (a *attacher) findDetached(ctx context.Context, batch []*storagev1.VolumeAttachment, found map[string]bool) error {
	var names []string
	var pairs []pair
	for _, va := range batch {
		if places, err := a.pairsOf(va); err == nil {
			names, pairs = append(names, va.Name), append(pairs, places[0])
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	answers, err := lookUp(ctx, a.engine.disks, pairs)
	pause := err
	for i, answer := range answers {
		pause = cmp.Or(pause, answer.disk.Err, answer.instance.Status.Err)
		if a.engine.showsLoss(answer) {
			found[names[i]] = true
		}
	}
	a.warnOfPause(batch[0], pause)
	return err
}

func (a *attacher) isUnconfirmed(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.unconfirmed[name]
}

// confirmLoss asks about an unconfirmed disk once more, and records a loss as an attach
// error, which also tells a successor to attach the disk again.
//
// The status stays attached. Otherwise kube-controller-manager forgets the
// VolumeAttachment, and never deletes it if its Pod has gone meanwhile.
func (a *attacher) confirmLoss(ctx context.Context, va *storagev1.VolumeAttachment) (bool, error) {
	places, err := a.pairsOf(va)
	if err != nil || !a.isUnconfirmed(va.Name) {
		return false, err
	}
	answer := a.engine.poller.ask(ctx, places[0])
	if !a.engine.showsLoss(answer) {
		return false, nil
	}
	// Someone's detach has just shown, and answers from before it may follow.
	a.engine.history.end(detach, answer.pair, time.Now().Add(a.engine.opts.MaxLag))

	message := fmt.Sprintf("disk %s is no longer attached to instance %s; "+
		"attaching it again, but restart the Pods that had it mounted", places[0].disk, places[0].instance)
	status := va.Status
	status.AttachError = volumeError(message)
	if err := a.setStatus(ctx, va, status); err != nil {
		return false, unlessStale(err)
	}
	a.metrics.lost.Inc()
	a.events.Warning(va.DeepCopy(), reasonLost, message)
	klog.FromContext(ctx).Info("A disk was detached by someone else",
		"volumeAttachment", va.Name, "disk", places[0].disk, "node", va.Spec.NodeName)
	return true, nil
}

// showsLoss reports whether an answer proves that an attachment has ended.
func (e *Engine) showsLoss(a answer) bool {
	if a.fault() != nil || a.asked.Before(e.attachHorizon(a.pair)) {
		return false
	}
	if _, claimed := a.claim(); a.knowsNeither() || a.disk.NotFound && claimed {
		return false
	}
	_, listed := a.attachment()
	return !listed
}

// measure keeps the gauges current. Ages come from the objects, so that a
// restart does not hide a detach that is stuck.
func (a *attacher) measure(context.Context) {
	for _, s := range []state{stateNeedsAttach, stateNeedsDetach} {
		pending := a.inState(s)
		var oldest time.Duration
		for _, va := range pending {
			if since := pendingSince(va); !since.IsZero() {
				oldest = max(oldest, time.Since(since))
			}
		}
		a.metrics.pending.WithLabelValues(string(s)).Set(float64(len(pending)))
		a.metrics.oldest.WithLabelValues(string(s)).Set(oldest.Seconds())
	}
}

func pendingSince(va *storagev1.VolumeAttachment) time.Time {
	if va.DeletionTimestamp == nil && va.Status.Attached {
		return va.Status.AttachError.Time.Time
	}
	return cmp.Or(va.DeletionTimestamp, &va.CreationTimestamp).Time
}
