package nodelifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	readyOnNode = "readyOnNode"
	// notReadyPatch applies to one version of a Pod, so that it cannot reach a namesake
	// on another Node. Like upstream's write, it keeps the reason and message.
	notReadyPatch = `{"metadata":{"uid":%q,"resourceVersion":%q},` +
		`"status":{"conditions":[{"type":"Ready","status":"False","lastTransitionTime":%q}]}}`
)

func indexReadyOnNode(p *informer.Pod) []string {
	if !p.MayBeReady {
		return nil
	}
	return []string{p.Node}
}

// podChanged catches a Pod that is seen ready only after its Node turned Unknown.
func (m *monitor) podChanged(_, p *informer.Pod) {
	if p != nil && p.MayBeReady && m.lacksKubelet(p.Node) {
		m.podLoop.Add(p.Node)
	}
}

// lacksKubelet reports whether a Node's Pods are to be marked. That follows from the
// Node's state and not from who changed it, so it holds when another writer was first,
// and after a restart.
func (m *monitor) lacksKubelet(name string) bool {
	rec, known := m.snapshot(name)
	if rec == nil || known.recovering || known.podsReported {
		return false
	}
	return nodes.IsUnknown(known.node) || m.opts.DryRun && known.marked
}

// syncPods marks the Pods of a Node that lacks a kubelet not ready.
func (m *monitor) syncPods(ctx context.Context, rec *nodeRecord) (err error) {
	started, pods := time.Now(), m.pods.By(readyOnNode, rec.name)
	if len(pods) == 0 || !m.lacksKubelet(rec.name) {
		return nil
	}
	_, known := m.snapshot(rec.name)
	if wait := time.Until(known.recentWrites().pods.NotBefore()); wait > 0 {
		m.podLoop.AddAfter(rec.name, wait)
		return nil
	}
	// The Pod watch may be ahead of the Node watch, and show a Node's recovery first.
	// Guard: the live Node is read before its Pods are marked.
	err = m.readNode(ctx, rec.name)
	if err != nil {
		return err
	}
	slices.SortFunc(pods, func(a, b *informer.Pod) int { return cmp.Compare(a.UID, b.UID) })
	var failed, stale error
	wrote := false
	for _, p := range pods {
		if !m.lacksKubelet(rec.name) || ctx.Err() != nil || time.Since(started) > maxEvidenceAge {
			stale = errOldEvidence
			break
		}
		switch err := m.markNotReady(ctx, p); {
		case err == nil:
			wrote = true
		case apierrors.IsNotFound(err):
		case nodes.IsStale(err):
			stale = err
		default:
			failed = fmt.Errorf("mark pod %s of node %s not ready: %w", p.Namespace+"/"+p.Name, rec.name, err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if wrote {
		w := rec.recentWrites()
		w.pods = w.pods.After(started)
		rec.rewrites = &w
	}
	rec.podsReported = m.opts.DryRun && stale == nil
	return cmp.Or(failed, stale)
}

func (m *monitor) markNotReady(ctx context.Context, p *informer.Pod) error {
	if !m.opts.DryRun {
		patch := fmt.Appendf(nil, notReadyPatch, p.UID, p.ResourceVersion, time.Now().UTC().Format(time.RFC3339))
		pods := m.client.CoreV1().Pods(p.Namespace)
		_, err := pods.Patch(ctx, p.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		if err != nil {
			return err
		}
		m.metrics.podsMarked.Inc()
	}
	m.events.Warning(&v1.Pod{ObjectMeta: p.ObjectMeta}, reasonNotReady, "Node is not ready")
	return nil
}
