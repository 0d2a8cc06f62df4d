package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// A real kubelet's defaults.
const (
	defaultHeartbeat     = 10 * time.Second
	statusReportPeriod   = 5 * time.Minute
	leaseDurationSeconds = 40
)

// KubeletOptions configure [StartKubelet]. The zero value works.
type KubeletOptions struct {
	// Cloud, unless nil, holds the Node's machine. The kubelet is then silent
	// whenever that machine runs no code.
	Cloud *Cloud
	// Uninitialized registers the Node with the taint that asks a cloud
	// controller to initialize it.
	Uninitialized bool
	// NoLease makes each heartbeat a status update, and creates no Lease.
	NoLease bool
	// Interval is the time between heartbeats. Zero means 10 seconds.
	Interval time.Duration
}

// Kubelet keeps one Node alive, and runs no Pods. At each heartbeat it renews
// the Node's Lease, and it posts Ready and the three pressure conditions if the
// Node shows others, or every five minutes. A heartbeat that fails is skipped.
// It ends once it finds its Node deleted, or its machine ended.
type Kubelet struct {
	client kubernetes.Interface
	opts   KubeletOptions
	// registered is the Node as it was created, and machine its provider ID.
	registered *v1.Node
	machine    string

	wake, done chan struct{}
	cancel     context.CancelFunc

	mu       sync.Mutex
	settings kubeletSettings

	// Only the heartbeat uses these.
	lease  *coordinationv1.Lease
	posted time.Time
}

type kubeletSettings struct {
	paused, notReady bool
	skew             time.Duration
}

func (s kubeletSettings) now() time.Time { return time.Now().Add(s.skew) }

// StartKubelet registers a Ready Node like the given one, and heartbeats until
// ctx ends or Stop is called. The client may be that of a real API server.
func StartKubelet(ctx context.Context, client kubernetes.Interface, node *v1.Node, opts KubeletOptions) (*Kubelet, error) {
	switch {
	case client == nil || node == nil:
		return nil, errors.New("a kubelet needs a client and a Node; Instance.Node makes one")
	case opts.Interval < 0:
		return nil, fmt.Errorf("the kubelet's Interval is %v; use a positive duration, or zero for %v",
			opts.Interval, defaultHeartbeat)
	}
	opts.Interval = cmp.Or(opts.Interval, defaultHeartbeat)
	k := &Kubelet{client: client, opts: opts, wake: make(chan struct{}, 1), done: make(chan struct{})}
	if opts.Cloud != nil {
		if k.machine = opts.Cloud.Instance(cmp.Or(node.Spec.ProviderID, node.Name)).ProviderID; k.machine == "" {
			return nil, fmt.Errorf("the cloud has no instance for node %s; add it with AddInstance first", node.Name)
		}
	}
	if err := k.register(ctx, node.DeepCopy()); err != nil {
		return nil, fmt.Errorf("register node %s: %w", node.Name, err)
	}
	k.renewLease(ctx, kubeletSettings{})
	ctx, k.cancel = context.WithCancel(ctx)
	go k.run(ctx)
	return k, nil
}

// Pause makes the kubelet fall silent, as if it were cut off.
func (k *Kubelet) Pause() { k.change(func(s *kubeletSettings) { s.paused = true }) }

// Resume ends a Pause. A heartbeat follows at once.
func (k *Kubelet) Resume() {
	k.change(func(s *kubeletSettings) { s.paused = false })
	nudge(k.wake)
}

// SetReady sets what the kubelet says of its Ready condition. Unless it is
// silent, a heartbeat follows at once.
func (k *Kubelet) SetReady(ready bool) {
	k.change(func(s *kubeletSettings) { s.notReady = !ready })
	nudge(k.wake)
}

// SetClockSkew sets how far the kubelet's clock is ahead of the true time, or
// behind it if skew is negative.
func (k *Kubelet) SetClockSkew(skew time.Duration) {
	k.change(func(s *kubeletSettings) { s.skew = skew })
}

// Stop ends the kubelet, and returns once it can write no more. Its Node stays.
func (k *Kubelet) Stop() {
	k.cancel()
	<-k.done
}

func (k *Kubelet) change(change func(*kubeletSettings)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&k.settings)
}

func (k *Kubelet) register(ctx context.Context, node *v1.Node) (err error) {
	if k.opts.Uninitialized && nodes.Taint(node, cloudproviderapi.TaintExternalCloudProvider) == nil {
		node.Spec.Taints = append(node.Spec.Taints,
			v1.Taint{Key: cloudproviderapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule})
	}
	conditions, _ := kubeletSettings{}.conditions(node)
	for _, c := range conditions {
		if given := nodes.Condition(node, c.Type); given != nil {
			*given = c
		} else {
			node.Status.Conditions = append(node.Status.Conditions, c)
		}
	}
	k.posted = time.Now()
	k.registered, err = k.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return err
}

func (k *Kubelet) run(ctx context.Context) {
	defer close(k.done)
	ticker := time.NewTicker(k.opts.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-k.wake:
		case <-ctx.Done():
		}
		if ctx.Err() != nil || !k.heartbeat(ctx) {
			return
		}
	}
}

// heartbeat reports whether there can be another.
func (k *Kubelet) heartbeat(ctx context.Context) bool {
	if cloud := k.opts.Cloud; cloud != nil {
		if state := cloud.Instance(k.machine).State; !state.runsCode() {
			return !state.ended()
		}
	}
	k.mu.Lock()
	settings := k.settings
	k.mu.Unlock()
	if settings.paused {
		return true
	}
	node, err := k.client.CoreV1().Nodes().Get(ctx, k.registered.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && node.UID != k.registered.UID {
		return false
	}
	k.renewLease(ctx, settings)
	if err == nil {
		k.postStatus(ctx, node, settings)
	}
	return true
}

func (k *Kubelet) postStatus(ctx context.Context, node *v1.Node, settings kubeletSettings) {
	conditions, changed := settings.conditions(node)
	if !changed && !k.opts.NoLease && time.Since(k.posted) < statusReportPeriod {
		return
	}
	if _, err := nodes.PatchConditions(ctx, k.client, node, nodes.SameUID, conditions...); err == nil {
		k.posted = time.Now()
	}
}

// conditions returns what the kubelet has to say, and whether the Node shows otherwise.
func (s kubeletSettings) conditions(node *v1.Node) (conditions []v1.NodeCondition, changed bool) {
	ready := v1.NodeCondition{
		Type:    v1.NodeReady,
		Status:  v1.ConditionTrue,
		Reason:  "KubeletReady",
		Message: "kubelet is posting ready status",
	}
	if s.notReady {
		ready.Status, ready.Reason, ready.Message = v1.ConditionFalse, "KubeletNotReady", "container runtime is down"
	}
	conditions = []v1.NodeCondition{
		{
			Type:    v1.NodeMemoryPressure,
			Status:  v1.ConditionFalse,
			Reason:  "KubeletHasSufficientMemory",
			Message: "kubelet has sufficient memory available",
		},
		{
			Type:    v1.NodeDiskPressure,
			Status:  v1.ConditionFalse,
			Reason:  "KubeletHasNoDiskPressure",
			Message: "kubelet has no disk pressure",
		},
		{
			Type:    v1.NodePIDPressure,
			Status:  v1.ConditionFalse,
			Reason:  "KubeletHasSufficientPID",
			Message: "kubelet has sufficient PID available",
		},
		ready,
	}
	now := metav1.NewTime(s.now())
	for i := range conditions {
		c := &conditions[i]
		c.LastHeartbeatTime, c.LastTransitionTime = now, now
		if shown := nodes.Condition(node, c.Type); shown != nil && shown.Status == c.Status {
			c.LastTransitionTime = shown.LastTransitionTime
		} else {
			changed = true
		}
	}
	return conditions, changed
}

func (k *Kubelet) renewLease(ctx context.Context, settings kubeletSettings) {
	if k.opts.NoLease {
		return
	}
	err := k.writeLease(ctx, settings)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		// Someone else wrote the Lease, or an earlier reply was lost.
		_ = k.writeLease(ctx, settings)
	}
}

// writeLease renews the Lease as it was last written. After a failure, the next
// attempt reads it again.
func (k *Kubelet) writeLease(ctx context.Context, settings kubeletSettings) (err error) {
	leases, name := k.client.CoordinationV1().Leases(v1.NamespaceNodeLease), k.registered.Name
	lease, exists := k.lease, true
	k.lease = nil
	if lease == nil {
		lease, err = leases.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			lease, exists = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, false
		} else if err != nil {
			return err
		}
	}
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: name, UID: k.registered.UID}}
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &name,
		LeaseDurationSeconds: new(int32(leaseDurationSeconds)),
		RenewTime:            new(metav1.NewMicroTime(settings.now())),
	}
	if exists {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	} else {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	if err == nil {
		k.lease = lease
	}
	return err
}
