package nodelifecycle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const readyOnNode = "readyOnNode"

func indexReadyOnNode(p *informer.Pod) []string {
	if !p.MayBeReady {
		return nil
	}
	return []string{p.Node}
}

// podChanged catches a Pod that is seen ready only after its Node turned Unknown.
func (m *monitor) podChanged(_, p *informer.Pod) {
	if p != nil && p.MayBeReady && m.abandoned(p.Node) != nil {
		m.podQueue.Add(p.Node)
	}
}

// abandoned returns the record of a Node whose Pods have no kubelet to speak for
// them, or nil. That follows from the Node's state and not from who changed it,
// so it holds when another writer was first, and after a restart.
func (m *monitor) abandoned(name string) *nodeRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	rec := m.records[name]
	if rec == nil || rec.revived || rec.podsReported {
		return nil
	}
	// In a dry run, a Node is settled where it would have turned Unknown.
	if isUnknown(rec.node) || m.opts.DryRun && rec.settled {
		return rec
	}
	return nil
}

// syncPods marks the Pods of an abandoned Node not ready.
func (m *monitor) syncPods(ctx context.Context, name string) error {
	rec := m.abandoned(name)
	pods := m.pods.By(readyOnNode, name)
	if rec == nil || len(pods) == 0 {
		return nil
	}
	// The Pod watch may be ahead of the Node watch, and show a Node's recovery first.
	if err := m.readNode(ctx, rec); err != nil {
		return err
	}
	var failed, stale error
	for _, p := range pods {
		if m.abandoned(name) != rec || ctx.Err() != nil {
			return nil
		}
		switch err := m.markNotReady(ctx, p); {
		case err == nil || apierrors.IsNotFound(err):
		case nodes.IsStale(err):
			stale = err
		default:
			failed = fmt.Errorf("mark pod %s of node %s not ready: %w", p.Namespace+"/"+p.Name, name, err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	rec.podsReported = m.opts.DryRun && !rec.revived && (rec.settled || isUnknown(rec.node))
	return cmp.Or(failed, stale)
}

// markNotReady keeps the condition's reason and message, as upstream does.
func (m *monitor) markNotReady(ctx context.Context, p *informer.Pod) error {
	if !m.opts.DryRun {
		patch, err := notReadyPatch(p)
		if err != nil {
			return err
		}
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if _, err := m.client.CoreV1().Pods(p.Namespace).Patch(request, p.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
			return err
		}
		m.metrics.podsMarked.Inc()
	}
	m.events.Warning(&v1.Pod{ObjectMeta: p.ObjectMeta}, reasonNotReady, "Node is not ready")
	return nil
}

// notReadyPatch applies to one version of a Pod, so that it cannot reach a
// namesake on another Node or repeat another writer's work.
func notReadyPatch(p *informer.Pod) ([]byte, error) {
	type condition struct {
		Type               v1.PodConditionType `json:"type"`
		Status             v1.ConditionStatus  `json:"status"`
		LastTransitionTime metav1.Time         `json:"lastTransitionTime"`
	}
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   struct {
			Conditions []condition `json:"conditions"`
		} `json:"status"`
	}
	patch.Metadata = metav1.ObjectMeta{UID: p.UID, ResourceVersion: p.ResourceVersion}
	patch.Status.Conditions = []condition{{v1.PodReady, v1.ConditionFalse, metav1.Now()}}
	return json.Marshal(patch)
}
