package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
)

const (
	// minNodes is one for each part in the story.
	minNodes = 4
	// maxNodes is how many Pod CIDRs of 32 addresses fit in the cluster CIDR.
	maxNodes = 4096

	cleanUpTimeout = 2 * time.Minute
)

// clusterCIDR is reserved for benchmarks, so no real Pod has one of its addresses.
var clusterCIDR = netip.MustParsePrefix("198.18.0.0/15")

// world is the cluster, the cloud and the machines that the controllers look after.
type world struct {
	cluster
	cloud    *fake.Cloud
	machines []*machine
	// removals delete what was created in the cluster.
	removals []func(context.Context) error
}

type machine struct {
	fake.Instance
	podCIDR netip.Prefix
	// kubelet is nil until the machine has joined.
	kubelet *fake.Kubelet
}

func newWorld(c cluster, size int) *world {
	w := &world{cluster: c, cloud: fake.NewCloud(fake.CloudOptions{})}
	for i := range size {
		address, offset := clusterCIDR.Addr().As4(), i*32
		address[1], address[2], address[3] = address[1]+byte(offset>>16), byte(offset>>8), byte(offset)
		w.machines = append(w.machines, &machine{
			Instance: w.cloud.AddInstance(fake.Instance{Name: fmt.Sprintf("%s-%d", c.run, i+1)}),
			podCIDR:  netip.PrefixFrom(netip.AddrFrom4(address), 27),
		})
	}
	return w
}

// join starts a machine's kubelet and CSI driver.
func (w *world) join(ctx context.Context, m *machine) error {
	node := m.Node(m.podCIDR.String())
	node.Labels[runLabel] = w.run
	// A real scheduler must not place Pods on a machine that does not exist.
	node.Spec.Taints = []v1.Taint{{Key: runLabel, Effect: v1.TaintEffectNoSchedule}}
	register := func(ctx context.Context) (err error) {
		m.kubelet, err = fake.StartKubelet(ctx, w.client, node, fake.KubeletOptions{Cloud: w.cloud, Interval: heartbeat})
		return err
	}
	leases := w.client.CoordinationV1().Leases(v1.NamespaceNodeLease)
	if err := w.create(ctx, m.Name, register, w.client.CoreV1().Nodes().Delete, leases.Delete); err != nil {
		return err
	}
	return w.registerDriver(ctx, m)
}

// deleter is a typed client's Delete.
type deleter func(context.Context, string, metav1.DeleteOptions) error

// create makes objects with a name, and notes how to remove them.
func (w *world) create(ctx context.Context, name string, create func(context.Context) error, deleters ...deleter) error {
	if ctx.Err() != nil {
		return errInterrupted
	}
	for _, remove := range deleters {
		w.removals = append(w.removals, func(ctx context.Context) error { return remove(ctx, name, metav1.DeleteOptions{}) })
	}
	// A request that was cut short could take effect after the clean-up.
	return create(context.WithoutCancel(ctx))
}

// cleanUp stops the kubelets and removes what was created, even if ctx is done.
func (w *world) cleanUp(ctx context.Context) error {
	for _, m := range w.machines {
		if m.kubelet != nil {
			m.kubelet.Stop()
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	var failures []error
	for _, remove := range slices.Backward(w.removals) {
		if err := remove(ctx); err != nil && !apierrors.IsNotFound(err) {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("%d objects may be left in the cluster: %w; "+
			"run kubectl delete nodes,csinodes,volumeattachments,services -l %s",
			len(failures), failures[0], w.selector())
	}
	return nil
}
