package fake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// State is what a machine is really doing. Later releases may add more.
type State int

const (
	// Running is reported as present.
	Running State = iota
	// Stopping still runs code, and is reported as present.
	Stopping
	// Stopped runs no code, and is reported as stopped.
	Stopped
	// Suspended keeps its memory, and is reported as stopped with MayResume.
	Suspended
	// Terminated has ended, and is reported as gone with Terminated.
	Terminated
	// Vanished has ended without a trace, and is merely not found.
	Vanished
)

var stateNames = []string{"Running", "Stopping", "Stopped", "Suspended", "Terminated", "Vanished"}

// String returns the state as one word, such as "Stopped".
func (s State) String() string {
	if s < 0 || int(s) >= len(stateNames) {
		return fmt.Sprintf("State(%d)", int(s))
	}
	return stateNames[s]
}

func (s State) runsCode() bool { return s == Running || s == Stopping }
func (s State) ended() bool    { return s == Terminated || s == Vanished }

func (s State) status() cloudprovider.InstanceStatus {
	status := cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent, Detail: strings.ToLower(s.String())}
	switch s {
	case Stopped, Suspended:
		status.State, status.MayResume = cloudprovider.InstanceStopped, s == Suspended
	case Terminated:
		status.State, status.Terminated = cloudprovider.InstanceGone, true
	case Vanished:
		status.State, status.Detail = cloudprovider.InstanceGone, "not found"
	}
	return status
}

// Instance is a machine. [Cloud.AddInstance] fills in what is empty, except Labels.
type Instance struct {
	// Name is also the name of the machine's Node.
	Name string
	// ProviderID is unique to the machine. The default is like "fake:///i-000001".
	ProviderID string
	// State is what the machine is doing.
	State State
	// Addresses default to one internal IP and the host name.
	Addresses []v1.NodeAddress
	// Type, Zone and Region default to "small", "region-1a" and "region-1".
	Type, Zone, Region string
	// Labels are further labels for the machine's Node.
	Labels map[string]string
	// OnStop is what StopInstance costs the machine.
	OnStop StopEffect
	// StopTime is how long StopInstance leaves the machine Stopping. If it is
	// negative, the machine sticks there until [Cloud.SetState] moves it.
	StopTime time.Duration
	// Wiped records that a stop has cost the machine its data.
	Wiped bool
}

// Node returns a Node for the machine, with its name, provider ID and addresses
// and the given Pod CIDRs. Give it to [StartKubelet] or [Cluster.Add].
func (i Instance) Node(podCIDRs ...string) *v1.Node {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: i.Name, Labels: map[string]string{v1.LabelHostname: i.Name}},
		Spec:       v1.NodeSpec{ProviderID: i.ProviderID, PodCIDRs: slices.Clone(podCIDRs)},
		Status:     v1.NodeStatus{Addresses: slices.Clone(i.Addresses)},
	}
	if len(podCIDRs) > 0 {
		node.Spec.PodCIDR = podCIDRs[0]
	}
	return node
}

func (i Instance) clone() Instance {
	i.Addresses, i.Labels = slices.Clone(i.Addresses), maps.Clone(i.Labels)
	return i
}

// machine is an instance through time.
type machine struct {
	timeline[Instance]
	serial int
	// namesake had the name before, and a lagging lookup by name still finds it.
	namesake *machine
}

type instanceStore struct {
	byID, byName map[string]*machine
	launched     int
}

func newInstanceStore() instanceStore {
	return instanceStore{byID: map[string]*machine{}, byName: map[string]*machine{}}
}

// find returns the machine with a provider ID, else the latest with a name, else nil.
func (s *instanceStore) find(ref string) *machine { return cmp.Or(s.byID[ref], s.byName[ref]) }

// ofNode returns a Node's machine, or nil. The name counts only without a provider ID.
func (s *instanceStore) ofNode(name, providerID string) *machine {
	if providerID != "" {
		return s.byID[providerID]
	}
	return s.byName[name]
}

// AddInstance launches a machine, and returns it with its defaults filled in.
// A name may be used again, and then means the newer machine.
func (c *Cloud) AddInstance(instance Instance) Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.instances.launched++
	n := c.instances.launched
	id := fmt.Sprintf("i-%06d", n)
	instance.Name = cmp.Or(instance.Name, id)
	instance.ProviderID = cmp.Or(instance.ProviderID, providerName+":///"+id)
	instance.Type = cmp.Or(instance.Type, "small")
	instance.Region = cmp.Or(instance.Region, "region-1")
	instance.Zone = cmp.Or(instance.Zone, instance.Region+"a")
	if instance.Addresses == nil {
		ip := netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
		instance.Addresses = []v1.NodeAddress{
			{Type: v1.NodeInternalIP, Address: ip.String()},
			{Type: v1.NodeHostName, Address: instance.Name},
		}
	}
	if c.instances.byID[instance.ProviderID] != nil {
		panic(fmt.Sprintf("fake: provider ID %q is taken; leave it empty to get a new one", instance.ProviderID))
	}
	m := &machine{serial: n, namesake: c.instances.byName[instance.Name]}
	c.instances.byID[instance.ProviderID], c.instances.byName[instance.Name] = m, m
	c.setInstance(m, instance.clone())
	return instance
}

// SetState starts, stops or ends the machine with the given name or provider
// ID. A machine that has been Vanished for ten minutes may be forgotten.
func (c *Cloud) SetState(instance string, state State) {
	c.changeInstance(instance, func(i *Instance) { i.State = state })
}

// SetAddresses replaces the addresses of the machine with the given name or
// provider ID.
func (c *Cloud) SetAddresses(instance string, addresses ...v1.NodeAddress) {
	c.changeInstance(instance, func(i *Instance) { i.Addresses = slices.Clone(addresses) })
}

func (c *Cloud) changeInstance(ref string, change func(*Instance)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.instances.find(ref)
	if m == nil {
		panic(fmt.Sprintf("fake: no instance has the name or provider ID %q; add it with AddInstance", ref))
	}
	instance := m.current()
	change(&instance)
	c.setInstance(m, instance)
}

// setInstance is the one place where a machine changes. The caller holds c.mu.
func (c *Cloud) setInstance(m *machine, instance Instance) {
	m.set(instance, c.retention)
	c.freeDisksOf(instance)
	if instance.State != Vanished {
		return
	}
	c.forgetLater(func() {
		if past, _ := m.ago(c.retention); past.State != Vanished || m.current().State != Vanished {
			return
		}
		m.namesake = nil
		if c.instances.byID[instance.ProviderID] == m {
			delete(c.instances.byID, instance.ProviderID)
		}
		if c.instances.byName[instance.Name] == m {
			delete(c.instances.byName, instance.Name)
		}
	})
}

// Instance returns the truth about the machine with the given name or provider
// ID. One that the cloud does not know is Vanished.
func (c *Cloud) Instance(instance string) Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.instances.find(instance); m != nil {
		return m.current().clone()
	}
	return Instance{State: Vanished}
}

// Instances returns the truth about every machine that has not vanished, in
// order of launch.
func (c *Cloud) Instances() []Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	var instances []Instance
	for _, m := range slices.SortedFunc(maps.Values(c.instances.byID), func(a, b *machine) int { return a.serial - b.serial }) {
		if instance := m.current(); instance.State != Vanished {
			instances = append(instances, instance.clone())
		}
	}
	return instances
}

// instanceAPI is the Instances and Metadata capabilities.
type instanceAPI struct{ *Cloud }

func (c instanceAPI) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	return lookUp(ctx, c.Cloud, LookupInstances, req.Nodes, func(node *v1.Node, e effects) cloudprovider.InstanceStatus {
		if err := e.errFor(node.Name); err != nil {
			return cloudprovider.InstanceStatus{Err: err}
		}
		if answer := e.answerFor(node.Name); answer != nil {
			return *answer
		}
		if c.isForeign(node) {
			return cloudprovider.InstanceStatus{
				State:  cloudprovider.InstanceForeign,
				Detail: "the provider ID does not start with fake://",
			}
		}
		return c.seenInstance(node, e).State.status()
	})
}

func (c instanceAPI) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	return lookUp(ctx, c.Cloud, LookupMetadata, req.Nodes, func(node *v1.Node, e effects) cloudprovider.InstanceMetadata {
		if err := e.errFor(node.Name); err != nil {
			return cloudprovider.InstanceMetadata{Err: err}
		}
		if c.isForeign(node) {
			return cloudprovider.InstanceMetadata{Foreign: true}
		}
		i := c.seenInstance(node, e).clone()
		if i.State.ended() {
			return cloudprovider.InstanceMetadata{Err: errNoInstance(node.Name)}
		}
		return cloudprovider.InstanceMetadata{
			ProviderID:   i.ProviderID,
			Addresses:    i.Addresses,
			InstanceType: i.Type,
			Zone:         i.Zone,
			Region:       i.Region,
			Labels:       i.Labels,
		}
	})
}

// lookUp makes one call that answers for each of several Nodes.
func lookUp[A any](ctx context.Context, c *Cloud, op Operation, nodes []*v1.Node, answer func(*v1.Node, effects) A) ([]A, error) {
	names, answers := make([]string, len(nodes)), make([]A, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	err := c.call(ctx, op, names, func(e effects) error {
		if limit := c.opts.MaxBatch; limit > 0 && len(nodes) > limit {
			return fmt.Errorf("a lookup of %d Nodes is %w: MaxBatch is %d", len(nodes), cloudprovider.ErrInvalid, limit)
		}
		for i, node := range nodes {
			answers[i] = answer(node, e)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return answers, nil
}

func (c *Cloud) isForeign(node *v1.Node) bool {
	id := node.Spec.ProviderID
	return id != "" && !strings.HasPrefix(id, providerName+"://") && c.instances.byID[id] == nil
}

// seenInstance returns a Node's machine as a call sees it through its faults.
func (c *Cloud) seenInstance(node *v1.Node, e effects) Instance {
	if e.hides(node.Name) {
		return Instance{State: Vanished}
	}
	return c.instances.ofNode(node.Name, node.Spec.ProviderID).seen(e.lagFor(node.Name), node.Spec.ProviderID == "")
}

// seen returns the machine, which may be nil, as it was lag ago.
func (m *machine) seen(lag time.Duration, byName bool) Instance {
	for ; m != nil; m = m.namesake {
		if instance, ok := m.ago(lag); ok {
			return instance
		}
		if !byName {
			break
		}
	}
	return Instance{State: Vanished}
}

func errNoInstance(name string) error {
	return fmt.Errorf("the instance of node %s was %w", name, cloudprovider.ErrNotFound)
}
