package simulation

import (
	"cmp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

const (
	heartbeatPeriod = 10 * time.Second
	statusPeriod    = 5 * time.Minute
)

// kubelet is not a fake.Kubelet, because the rules need its every heartbeat, and
// it has to run Pods and register again.
type kubelet struct {
	noLease, exempt bool
	skew            time.Duration
	// Until these times it is cut off, reports that it is not ready, and renews
	// its Lease without posting status.
	silentUntil, unreadyUntil, stuckUntil time.Time

	lease  *coordinationv1.Lease
	posted time.Time
	beats  []beat
}

// beat is a heartbeat that reached the API server.
type beat struct {
	at time.Time
	// lapsed means that the kubelet did not even try to send one that came due next.
	lapsed bool
}

// lastBeatBefore needs a Node that registered before t.
func (k *kubelet) lastBeatBefore(t time.Time) beat {
	i := len(k.beats) - 1
	for i > 0 && !k.beats[i].at.Before(t) {
		i--
	}
	return k.beats[i]
}

func (w *world) startKubelet(m *machine) {
	var tick func()
	tick = func() {
		if !m.ended() {
			w.after(heartbeatPeriod, tick)
		}
		w.heartbeat(m)
	}
	w.after(w.between(0, heartbeatPeriod), tick)
}

func (w *world) heartbeat(m *machine) {
	now := time.Now()
	switch {
	case !m.runs() || now.Before(m.silentUntil):
		if n := len(m.beats); n > 0 {
			m.beats[n-1].lapsed = true
		}
	case w.during(kubeletsCutOff):
	case w.nodeOf(m) == nil:
		w.register(m)
	case m.noLease && now.Unix() == m.posted.Unix():
		// The API server keeps whole seconds, so this one would leave no trace.
	default:
		w.renew(m)
		if m.noLease || !now.Before(m.stuckUntil) {
			w.postStatus(m)
			w.syncPods(m)
		}
	}
}

// register makes a Node that may still lack its provider ID, Pod CIDRs or status.
func (w *world) register(m *machine) {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: m.name, Labels: map[string]string{}}, Spec: v1.NodeSpec{ProviderID: m.id},
	}
	if m.role == worker && !w.oneIn(3) {
		node.Spec.Taints = []v1.Taint{
			{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule},
		}
		node.Spec.ProviderID = pick(w.dice, m.id, "")
	} else {
		node.Status.Addresses = w.cloud.Instance(m.id).Addresses
	}
	if m.role == excluded {
		node.Labels[excludeLabel] = "true"
	}
	if m.exempt {
		node.Labels[cloudnode.FenceExemptLabel] = "true"
	}
	if m.role == excluded || m.ours() && !w.oneIn(4) {
		node.Spec.PodCIDRs = w.freeCIDRs()
	}
	m.ambiguous = (w.adapter || node.Spec.ProviderID == "") &&
		slices.ContainsFunc(w.machines, func(other *machine) bool { return other.name == m.name && other.uid != "" })
	node = must(w.cluster.CoreV1().Nodes().Create(background, node, metav1.CreateOptions{}))
	m.uid, m.lease, w.byUID[node.UID] = node.UID, nil, m
	w.observe(byWorld)

	if m.ours() {
		must(w.cluster.StorageV1().CSINodes().Create(background, &storagev1.CSINode{
			ObjectMeta: ownedBy(m), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: m.id}}},
		}, metav1.CreateOptions{}))
	}
	w.renew(m)
	if m.role != worker || !w.oneIn(4) {
		w.postStatus(m)
	}
}

func ownedBy(m *machine) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: m.name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: m.name, UID: m.uid}},
	}
}

func (w *world) renew(m *machine) {
	m.beats, m.heardAgain = append(m.beats, beat{at: time.Now()}), cmp.Or(m.heardAgain, time.Now())
	leases := w.cluster.CoordinationV1().Leases(v1.NamespaceNodeLease)
	spec := coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(time.Now().Add(m.skew)))}
	switch {
	case m.noLease:
	case m.lease == nil:
		m.lease = must(leases.Create(background, &coordinationv1.Lease{ObjectMeta: ownedBy(m), Spec: spec},
			metav1.CreateOptions{}))
	default:
		m.lease.Spec = spec
		m.lease = must(leases.Update(background, m.lease, metav1.UpdateOptions{}))
	}
}

func (w *world) postStatus(m *machine) {
	ready := v1.ConditionTrue
	if time.Now().Before(m.unreadyUntil) {
		ready = v1.ConditionFalse
	}
	if !m.noLease && nodes.Readiness(w.nodeOf(m)) == ready && time.Since(m.posted) < statusPeriod {
		return
	}
	m.posted = time.Now()
	w.changeStatus(m, func(node *v1.Node) {
		for _, t := range nodelifecycle.DefaultConditions() {
			c := v1.NodeCondition{Type: t, Status: v1.ConditionFalse, LastHeartbeatTime: metav1.NewTime(m.posted.Add(m.skew))}
			if t == v1.NodeReady {
				c.Status = ready
			}
			removeCondition(node, t)
			node.Status.Conditions = append(node.Status.Conditions, c)
		}
	})
}

func removeCondition(node *v1.Node, t v1.NodeConditionType) {
	node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == t })
}

// syncPods mounts what is attached, and ends the Pods that are being deleted.
func (w *world) syncPods(m *machine) {
	node := w.nodeOf(m)
	clear(m.mounts)
	for _, pod := range w.podsOn(m.name) {
		l := w.workloadOf(pod)
		va := w.attachments.byName[attachmentName(l.disk, m.name)]
		switch {
		case pod.DeletionTimestamp != nil:
			w.removePod(pod)
		case va == nil || va.DeletionTimestamp != nil || !va.Status.Attached || !w.isAttached(l.disk, m):
		case nodes.Taint(node, v1.TaintNodeOutOfService) == nil:
			w.mount(l.disk, m)
			if !isPodReady(pod) {
				pod = pod.DeepCopy()
				pod.Status = v1.PodStatus{
					Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
				}
				w.wrote(w.cluster.CoreV1().Pods(namespace).UpdateStatus(background, pod, metav1.UpdateOptions{}))
			}
		}
	}
}
