package simulation

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// awaitConvergence runs until all has been in order, with no write, for quietFor.
func (w *world) awaitConvergence() {
	const step = 15 * time.Second
	for settled := w.calmAt; w.violation == "" && time.Since(settled) < quietFor; {
		w.runUntil(time.Now().Add(step))
		w.followRemedies()
		err := w.disorder()
		if write := w.timeline.getLastWrite(); err != nil {
			settled = time.Now()
		} else if write.at.After(settled) {
			settled, err = write.at, fmt.Errorf("all is in order, and yet there was %s", write.what)
		}
		if w.convergence = settled.Sub(w.calmAt); w.convergence > convergeWithin {
			w.breaks(ruleConverges, "%v after the faults, %v", w.convergence, err)
		}
	}
}

// followRemedies has a person delete the Nodes that the controllers must keep, because
// the cloud has shown them no machine at all, or only dead ones by name.
func (w *world) followRemedies() {
	if time.Since(w.calmAt) < 3*time.Minute || w.process.knowsAccount {
		return
	}
	for _, m := range w.machines {
		if w.nodeOf(m) != nil && (m.ours() && m.ended() || m.role == adopter) {
			w.counts[heldNode]++
			w.deleteStaleNode(m)
		}
	}
}

// disorder returns all that the controllers have yet to put right.
func (w *world) disorder() error {
	var errs []error
	for _, node := range w.nodes.all() {
		m := w.byUID[node.UID]
		if err := errors.Join(w.healthDisorder(m, node), w.cloudDisorder(m, node)); err != nil {
			errs = append(errs, fmt.Errorf("the Node of %v, which is %v: %w", m, m.state, err))
		}
	}
	errs = append(errs, w.strayDisorder(), w.serviceDisorder())
	for _, l := range w.workloads {
		errs = append(errs, w.volumeDisorder(l))
	}
	return errors.Join(errs...)
}

func (w *world) healthDisorder(m *machine, node *v1.Node) error {
	hasTaint := func(key string) bool { return nodes.Taint(node, key) != nil }
	switch unknown := isUnknown(node); {
	case unknown == m.runs():
		return fmt.Errorf("its Ready condition is %q", nodes.Readiness(node))
	case unknown && slices.ContainsFunc(w.podsOn(m.name), isPodReady):
		return errors.New("it has a ready Pod")
	case hasTaint(v1.TaintNodeUnreachable) != (unknown && w.manageTaints), hasTaint(v1.TaintNodeNotReady),
		hasTaint(v1.TaintNodeNetworkUnavailable) && isRoutable(node):
		return errors.New("its taints do not follow its conditions")
	}
	return nil
}

func (w *world) cloudDisorder(m *machine, node *v1.Node) error {
	stopped := m.state == fake.Stopped
	switch {
	case !m.ours():
		return nil
	case m.role == adopter:
		return errors.New("no lookup has shown that it was adopted")
	case m.ended():
		return errors.New("it still exists")
	case isUninitialized(node) || !slices.Equal(node.Status.Addresses, w.cloud.Instance(m.id).Addresses):
		return errors.New("it is uninitialized, or has other addresses")
	case isShutDown(node) != stopped:
		return errors.New("its shutdown taint is wrong")
	case isOutOfService(node) != (stopped && w.fences() && !m.exempt) && !m.passesForAdopted(node):
		return errors.New("its out-of-service taint is wrong")
	case slices.ContainsFunc(podCIDRs(node), w.hasForeignRoute):
		return nil
	case !stopped && !isRoutable(node):
		return errors.New("it is not called routable")
	}
	for _, destination := range podCIDRs(node) {
		routes := w.cloud.Routes(destination)
		if stopped && slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return !r.Blackhole }) ||
			!stopped && (len(routes) != 1 || !m.isTargetOf(routes[0])) {
			return fmt.Errorf("for %v the cloud has %s", destination, describeRoutes(routes...))
		}
	}
	return nil
}

func (w *world) hasForeignRoute(destination netip.Prefix) bool {
	return slices.ContainsFunc(w.cloud.Routes(destination), func(r cloudprovider.Route) bool { return !isOurs(r) })
}

func (w *world) volumeDisorder(l *workload) error {
	va := w.attachmentOf(l)
	if va == nil {
		return nil // No Node can take its Pod.
	}
	node := w.nodes.byName[va.Spec.NodeName]
	if node == nil || va.DeletionTimestamp != nil || !saysAttached(va) || !w.isAttached(l.disk, w.byUID[node.UID]) {
		return fmt.Errorf("VolumeAttachment %s is not done", va.Name)
	}
	for _, pod := range w.livePodsOf(l) {
		if _, told := w.process.told.Load(pod.Name); pod.Spec.NodeName != node.Name && !told {
			return fmt.Errorf("nobody has told Pod %s who has its volume", pod.Name)
		}
	}
	return nil
}
