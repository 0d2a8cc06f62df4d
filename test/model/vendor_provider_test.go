package model_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const vendorName = "vendor"

// vendorCalls counts the calls that reach the cloud.
type vendorCalls struct {
	listings, writes, descriptions, lookups int
	// confirming are the lookups that stock has no use for: of a Ready Node, or of a
	// machine that the cloud has already denied. They are not among lookups.
	confirming int
	// earlyFailures are the route calls that failed before stock would have tried again: in the
	// first 10 s of a run of failures or, with the watch-based gate, at any time.
	earlyFailures int
	// silences counts the times that a Node ceased to be Ready.
	silences int
}

func (c vendorCalls) total() int { return c.listings + c.writes + c.descriptions + c.lookups }

// vendorProvider is the provider of one process. The site's mutex guards it.
type vendorProvider struct {
	*site
	process  context.Context
	client   kubernetes.Interface
	listed   bool
	listings failures
	// found has the provider IDs of the machines that this process has been told of.
	found map[string]bool
}

func (*vendorProvider) ProviderName() string                        { return vendorName }
func (*vendorProvider) HasClusterID() bool                          { return true }
func (*vendorProvider) Zones() (k8scloud.Zones, bool)               { return nil, false }
func (*vendorProvider) LoadBalancer() (k8scloud.LoadBalancer, bool) { return nil, false }
func (*vendorProvider) Clusters() (k8scloud.Clusters, bool)         { return nil, false }
func (p *vendorProvider) Routes() (k8scloud.Routes, bool)           { return p, true }

func (p *vendorProvider) InstancesV2() (k8scloud.InstancesV2, bool) {
	return p, !p.plot.quirks[olderInterface]
}

func (p *vendorProvider) Instances() (k8scloud.Instances, bool) {
	return olderInstances{p: p}, p.shows(olderInterface, true)
}

func (p *vendorProvider) Initialize(clients k8scloud.ControllerClientBuilder, _ <-chan struct{}) {
	p.client = clients.ClientOrDie(vendorName)
	if !p.plot.quirks[ownController] {
		return
	}
	go func() {
		for round := 0; timing.Sleep(p.process, 45*time.Second); round++ {
			if name := slotName(round % len(p.slots)); p.shows(ownController, p.node(name) != nil) {
				p.annotate(name, "vendor.example/round", fmt.Sprint(round))
			}
		}
	}()
}

// annotate ignores errors, as the Node or the process may have gone.
func (p *vendorProvider) annotate(name, key, value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
	_, _ = p.client.CoreV1().Nodes().Patch(p.process, name, types.MergePatchType, patch, metav1.PatchOptions{})
}

// call counts a call, and lets its time pass.
func (p *vendorProvider) call(ctx context.Context, takes time.Duration, count *int) error {
	if err := errors.Join(p.process.Err(), ctx.Err()); err != nil {
		return err
	}
	p.locked(func() { *count++ })
	timing.Sleep(ctx, takes)
	return errors.Join(p.process.Err(), ctx.Err())
}

// lookUp finds a machine by its provider ID or, without one, by its name.
func (p *vendorProvider) lookUp(ctx context.Context, name, id string, count *int) (server, error) {
	if err := p.call(ctx, 100*time.Millisecond, count); err != nil {
		return server{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trace("lookup", name, id)
	for _, slot := range p.slots {
		m := slot.visible
		if id != m.id && (id != "" || name != slot.name) || m.power == absent {
			continue
		}
		if p.shows(losesPolicy, time.Now().Before(p.policyBackAt)) || m.unmanaged {
			break
		}
		p.shows(cachesServers, m != slot.server)
		p.shows(secondScheme, strings.HasPrefix(m.id, "robot://"))
		p.shows(noScheme, true)
		p.found[m.id], p.denied[m.id] = true, false
		slot.lookups.note(nil)
		return m, nil
	}
	p.denied[id] = id != ""
	if slot := p.slotNamed(name); slot != nil {
		slot.lookups.note(k8scloud.InstanceNotFound)
	}
	return server{}, k8scloud.InstanceNotFound
}

// counterFor tells confirming lookups from the rest.
func (p *vendorProvider) counterFor(asked *v1.Node) *int {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := asked.Spec.ProviderID
	confirming := p.denied[id]
	for _, slot := range p.slots {
		node := p.node(slot.name)
		if node != nil && node.Spec.ProviderID == id && (id != "" || node.Name == asked.Name) {
			confirming = confirming || nodes.Readiness(node) == v1.ConditionTrue
		}
	}
	if confirming {
		return &p.calls.confirming
	}
	return &p.calls.lookups
}

func (p *vendorProvider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	if p.shows(alwaysExists, true) || p.plot.quirks[emptyMetadata] && node.Labels[unmanagedLabel] != "" {
		return true, nil
	}
	_, err := p.lookUp(ctx, node.Name, node.Spec.ProviderID, p.counterFor(node))
	if errors.Is(err, k8scloud.InstanceNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (p *vendorProvider) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	if node.Labels[unmanagedLabel] != "" {
		return false, nil
	}
	m, err := p.lookUp(ctx, node.Name, node.Spec.ProviderID, p.counterFor(node))
	return m.power == stopped || p.shows(earlyShutdown, m.power == stopping), err
}

func (p *vendorProvider) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	if p.shows(emptyMetadata, node.Labels[unmanagedLabel] != "") {
		return &k8scloud.InstanceMetadata{}, nil
	}
	if p.shows(needsAnnotation, !metav1.HasAnnotation(node.ObjectMeta, agentAnnotation)) {
		// The pauses grow meanwhile, but only a failure after the annotation earns an allowance.
		p.locked(func() {
			run := &p.slotNamed(node.Name).lookups
			run.first = cmp.Or(run.first, time.Now())
		})
		return nil, errors.New("the agent has not annotated the Node")
	}
	m, err := p.lookUp(ctx, node.Name, node.Spec.ProviderID, &p.calls.descriptions)
	if err != nil {
		return nil, err
	}
	if p.shows(patchesNodes, true) {
		p.annotate(node.Name, "vendor.example/address", m.address)
	}
	return &k8scloud.InstanceMetadata{ProviderID: m.id, NodeAddresses: m.addresses(), InstanceType: "small"}, nil
}

// olderInstances has the methods of upstream's older interface that controllers call.
type olderInstances struct {
	k8scloud.Instances
	p *vendorProvider
}

func (o olderInstances) describe(ctx context.Context, name types.NodeName, id string) (server, error) {
	if name == "" && id == "" {
		return server{}, errors.New("the provider ID is empty")
	}
	return o.p.lookUp(ctx, string(name), id, &o.p.calls.descriptions)
}

func (o olderInstances) InstanceID(ctx context.Context, name types.NodeName) (string, error) {
	m, err := o.describe(ctx, name, "")
	return strings.TrimPrefix(m.id, vendorName+"://"), err
}

func (o olderInstances) NodeAddresses(ctx context.Context, name types.NodeName) ([]v1.NodeAddress, error) {
	m, err := o.describe(ctx, name, "")
	return m.addresses(), err
}

func (o olderInstances) NodeAddressesByProviderID(ctx context.Context, id string) ([]v1.NodeAddress, error) {
	m, err := o.describe(ctx, "", id)
	return m.addresses(), err
}

func (o olderInstances) InstanceType(ctx context.Context, name types.NodeName) (string, error) {
	_, err := o.describe(ctx, name, "")
	return "small", err
}

func (o olderInstances) InstanceTypeByProviderID(ctx context.Context, id string) (string, error) {
	_, err := o.describe(ctx, "", id)
	return "small", err
}

func (o olderInstances) InstanceExistsByProviderID(ctx context.Context, id string) (bool, error) {
	return o.p.InstanceExists(ctx, &v1.Node{Spec: v1.NodeSpec{ProviderID: id}})
}

func (o olderInstances) InstanceShutdownByProviderID(ctx context.Context, id string) (bool, error) {
	return o.p.InstanceShutdown(ctx, &v1.Node{Spec: v1.NodeSpec{ProviderID: id}})
}
