package nodelifecycle_test

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

const s = time.Second

var errAway = apierrors.NewServiceUnavailable("the API server is away")

func TestMain(m *testing.M) { rig.Main(m) }

// healthRig adds kubelets. Those that join at the start heartbeat at 10 s, 20 s and so on.
type healthRig struct {
	*rig.Rig
	kubeletClient *fake.Client
	kubelets      map[string]*fake.Kubelet

	mu sync.Mutex
	// unknownAt and evictedAt hold the first time that each Node was so.
	unknownAt, evictedAt map[string]time.Duration
}

func simulate(t *testing.T, story func(w *healthRig)) {
	t.Helper()
	rig.Play(t, fake.CloudOptions{}, func(r *rig.Rig) {
		w := &healthRig{
			Rig: r, kubeletClient: r.Cluster.NewClient(), kubelets: map[string]*fake.Kubelet{},
			unknownAt: map[string]time.Duration{}, evictedAt: map[string]time.Duration{},
		}
		watch := rig.Must(r.Cluster.CoreV1().Nodes().Watch(r.Context(), metav1.ListOptions{}))
		r.Cleanup(watch.Stop)
		go func() {
			for event := range watch.ResultChan() {
				w.note(event.Object.(*v1.Node))
			}
		}()
		story(w)
	})
}

func (w *healthRig) note(node *v1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, seen := w.unknownAt[node.Name]; !seen && nodes.Readiness(node) == v1.ConditionUnknown {
		w.unknownAt[node.Name] = w.Elapsed()
	}
	evicted := slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
		return t.Effect == v1.TaintEffectNoExecute
	})
	if _, seen := w.evictedAt[node.Name]; !seen && evicted {
		w.evictedAt[node.Name] = w.Elapsed()
	}
}

func controller(client kubernetes.Interface, opts nodelifecycle.Options) rig.Build {
	return func(nodes rig.Nodes) (rig.Controller, error) { return nodelifecycle.New(client, nodes, opts) }
}

func (w *healthRig) start(opts nodelifecycle.Options) {
	w.Helper()
	opts.Recorder, opts.Registerer = w.Events, w.Registry
	w.Start(controller(w.Client, opts))
	w.Client.ResetRequests()
}

func (w *healthRig) join(names ...string) {
	for _, name := range names {
		w.joinWith(name, nil, fake.KubeletOptions{})
	}
}

func (w *healthRig) joinWith(name string, labels map[string]string, opts fake.KubeletOptions) {
	node := w.Cloud.AddInstance(fake.Instance{Name: name}).Node()
	node.Labels, opts.Cloud = labels, w.Cloud
	w.kubelets[name] = rig.Must(fake.StartKubelet(w.Context(), w.kubeletClient, node, opts))
}

func (w *healthRig) silence(names ...string) {
	for _, name := range names {
		w.kubelets[name].Pause()
	}
}

func (w *healthRig) resume(names ...string) {
	for _, name := range names {
		w.kubelets[name].Resume()
	}
}

// post writes a condition as another component would.
func (w *healthRig) post(name string, conditionType v1.NodeConditionType, status v1.ConditionStatus) {
	w.Helper()
	c, _ := nodelifecycle.GetCondition(w.Node(name), conditionType)
	c.Type, c.Status, c.Reason = conditionType, status, "AnotherWriter"
	rig.Must(nodes.PatchConditions(w.Context(), w.Cluster, w.Node(name), nodes.SameUID, c))
}

// isProbe reports whether a write only tests the API server of a quiet cluster.
func isProbe(r fake.Request) bool {
	patch, ok := r.Action.(clienttesting.PatchAction)
	return ok && bytes.Contains(patch.GetPatch(), []byte("write-probe"))
}

// wantUpdates counts the writes other than probes.
func (w *healthRig) wantUpdates(want int) {
	w.Helper()
	w.Want("updates", len(slices.DeleteFunc(w.Client.Requests(fake.Writes()...), isProbe)), want)
}

// beforeUpdate runs f once, just ahead of the next patch that is no probe.
func (w *healthRig) beforeUpdate(f func()) {
	once := sync.OnceFunc(f)
	w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, When: func(r fake.Request) bool {
		if !isProbe(r) {
			once()
		}
		return false
	}})
}

// wantUnknown asserts that a Node first turned Unknown at its deadline.
func (w *healthRig) wantUnknown(name string, deadline time.Duration) {
	w.Helper()
	w.wantUnknownBetween(name, deadline, deadline+700*time.Millisecond)
}

func (w *healthRig) wantUnknownBetween(name string, earliest, latest time.Duration) {
	w.Helper()
	w.Until(latest)
	w.mu.Lock()
	defer w.mu.Unlock()
	if at, ok := w.unknownAt[name]; !ok {
		w.Errorf("%s is not Unknown at %v", name, latest)
	} else if at < earliest || at > latest {
		w.Errorf("%s turned Unknown at %v, want %v to %v", name, at, earliest, latest)
	}
}

func (w *healthRig) wantNeverUnknown(names ...string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		if at, ok := w.unknownAt[name]; ok {
			w.Errorf("%s turned Unknown at %v, want never", name, at)
		}
	}
}
