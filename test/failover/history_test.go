package failover_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/process"
)

// A change is something that happens to a Node, or to its one Pod or disk.
type change string

const (
	unknown     change = "is Unknown"
	readyAgain  change = "is Ready again"
	shutDown    change = "has the shutdown taint"
	fenced      change = "is fenced"
	unfenced    change = "is back in service"
	deleted     change = "is deleted"
	podEvicted  change = "has its Pod terminating"
	podGone     change = "has lost its Pod"
	diskWanted  change = "has a VolumeAttachment"
	attached    change = "has the disk"
	diskLeaving change = "has its VolumeAttachment deleted"
	diskGone    change = "has lost the disk"
)

type step struct {
	node string
	change
}

func (s step) String() string { return s.node + " " + string(s.change) }

type sighting struct {
	at time.Time
	// version orders steps exactly, across kinds too, since all share one etcd.
	version string
}

// history holds the first time that the watches showed each step.
type history struct {
	mu   sync.Mutex
	seen map[step]sighting
}

func record(t testing.TB, client kubernetes.Interface) *history {
	t.Helper()
	h := &history{seen: map[step]sighting{}}
	factory := informers.NewSharedInformerFactory(client, 0)
	check(t, errors.Join(
		follow(factory.Core().V1().Nodes().Informer(), h.noteNode),
		follow(factory.Core().V1().Pods().Informer(), func(pod *v1.Pod, gone bool) {
			h.note(pod, pod.Spec.NodeName, map[change]bool{podEvicted: pod.DeletionTimestamp != nil, podGone: gone})
		}),
		follow(factory.Storage().V1().VolumeAttachments().Informer(), func(va *storagev1.VolumeAttachment, gone bool) {
			h.note(va, va.Spec.NodeName, map[change]bool{diskWanted: true, attached: va.Status.Attached, diskLeaving: va.DeletionTimestamp != nil, diskGone: gone})
		}),
	))
	factory.StartWithContext(t.Context())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())
	return h
}

func follow[T metav1.Object](informer cache.SharedIndexInformer, note func(object T, gone bool)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { note(object.(T), false) },
		UpdateFunc: func(_, object any) { note(object.(T), false) },
		DeleteFunc: func(object any) { note(object.(T), true) },
	})
	return err
}

func (h *history) noteNode(node *v1.Node, gone bool) {
	_, wasUnknown := h.find(step{node.Name, unknown})
	_, wasFenced := h.find(step{node.Name, fenced})
	isFenced := nodes.Taint(node, v1.TaintNodeOutOfService) != nil
	h.note(node, node.Name, map[change]bool{
		unknown:    nodes.Readiness(node) == v1.ConditionUnknown,
		readyAgain: wasUnknown && nodes.Readiness(node) == v1.ConditionTrue,
		shutDown:   nodes.Taint(node, api.TaintNodeShutdown) != nil,
		fenced:     isFenced,
		unfenced:   wasFenced && !isFenced,
		deleted:    gone,
	})
}

func (h *history) note(object metav1.Object, node string, changes map[change]bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for change, shown := range changes {
		if _, seen := h.seen[step{node, change}]; shown && !seen {
			h.seen[step{node, change}] = sighting{time.Now(), object.GetResourceVersion()}
		}
	}
}

func (h *history) find(s step) (sighting, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	seen, ok := h.seen[s]
	return seen, ok
}

func (h *history) await(t testing.TB, s step) (seen sighting) {
	t.Helper()
	process.Eventually(t, s.String(), func() error {
		var ok bool
		if seen, ok = h.find(s); !ok {
			return fmt.Errorf("the watches show only %v", h.of(s.node))
		}
		return nil
	})
	return seen
}

func (h *history) of(node string) (changes []change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for s := range h.seen {
		if s.node == node {
			changes = append(changes, s.change)
		}
	}
	return changes
}

// wantOrder waits for the steps, and wants each to have been written after the last.
func (h *history) wantOrder(t testing.TB, steps ...step) {
	t.Helper()
	for i, s := range steps[1:] {
		order, err := resourceversion.CompareResourceVersion(h.await(t, steps[i]).version, h.await(t, s).version)
		if err != nil || order >= 0 {
			t.Errorf("%q did not come before %q (%v)", steps[i], s, err)
		}
	}
}

func (h *history) wantNever(t testing.TB, node string, changes ...change) {
	t.Helper()
	for _, change := range changes {
		if _, seen := h.find(step{node, change}); seen {
			t.Error(step{node, change})
		}
	}
}
