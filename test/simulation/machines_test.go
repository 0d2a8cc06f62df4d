package simulation

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// So few names and ranges are soon used again.
var (
	names        = []string{"a", "b", "c", "d"}
	clusterCIDRs = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/56")}
)

const (
	ranges       = 6
	excludeLabel = "example.com/excluded"
	// peering has a foreign route, and is now and then a Node's Pod CIDR all the same.
	peering = "192.168.0.0/24"
)

// role is what a machine is there for. It names all but the workers.
type role string

const (
	worker role = "worker"
	// Nothing happens to the anchor.
	anchor role = "anchor"
	// An adopter has the Node of its predecessor. Only its own story befalls it.
	adopter role = "adopter"
	// The cloud controllers must leave the others alone: one that a label
	// excludes, another provider's, and one with no provider at all.
	excluded role = "excluded"
	foreign  role = "foreign"
	metal    role = "metal"
)

// machine is the truth about one machine and its kubelet.
type machine struct {
	role              role
	name, id          string
	launched, endedAt time.Time
	state             fake.State
	// uid is that of its latest Node.
	uid types.UID
	// readinessChanged is when that Node last got another Ready status.
	readinessChanged time.Time
	// ambiguous means that only a name tells its routes from an earlier Node's, so
	// that they may be replaced until it is called routable.
	ambiguous bool
	kubelet
	// mounts are the disks that its processes may write to.
	mounts map[cloudprovider.DiskID]bool

	// stopped means that it has ever been. heardAgain is its first heartbeat
	// since the last time, or zero.
	stopped    bool
	heardAgain time.Time
	// resumed is when it last went back to running.
	resumed time.Time
	// stopSent is the controllers' last call to stop it, and stoppingSince is set while
	// one is taking effect.
	stopSent, stoppingSince time.Time

	// predecessor is the machine whose Node it has adopted, and discovered means that
	// the controllers must know of that.
	predecessor *machine
	discovered  bool

	lie           lie
	unlistedUntil time.Time
	// saidOff is the cloud's last answer that it is stopped or terminated, saidGone its
	// last that it is terminated or not found, and saidMissing its first that it is not found.
	saidOff, saidGone, saidMissing time.Time
	said                           string
}

func (m *machine) String() string { return label(m.name, m.id) }
func (m *machine) ours() bool     { return m.role == worker || m.role == anchor || m.role == adopter }
func (m *machine) runs() bool     { return m.state == fake.Running || m.state == fake.Stopping }
func (m *machine) ended() bool    { return m.state == fake.Terminated || m.state == fake.Vanished }

// label tells namesakes apart, as in "a#2".
func label(name, providerID string) string {
	if !strings.HasPrefix(providerID, "fake://") {
		return name
	}
	return path.Base(providerID)
}

func (w *world) addMachines() {
	roles := []role{worker, worker, pick(w.dice, worker, worker, excluded, foreign)}
	if w.anchored {
		roles[0] = anchor
	}
	if w.oneIn(5) {
		roles = append(roles, metal)
	}
	for _, r := range roles {
		name := string(r)
		if r == worker {
			name = w.freeName()
		}
		m := w.launch(r, name)
		w.register(m)
		if r == excluded {
			for _, destination := range podCIDRs(w.nodeOf(m)) {
				w.cloud.AddRoute(routeTo(destination, m))
			}
		}
	}
}

// addForeignRoutes adds routes that are not inside the cluster CIDRs, and one inside them
// that is marked as another cluster's. Upstream's interface has no such mark.
func (w *world) addForeignRoutes() {
	neighbour := w.cloud.AddInstance(fake.Instance{Name: "neighbour", ProviderID: "fake:///neighbour"})
	target := cloudprovider.RouteTarget{NodeName: neighbour.Name, ProviderID: neighbour.ProviderID}
	for _, destination := range []string{"0.0.0.0/0", "10.0.0.0/8", "10.244.0.0/15", peering, "fd00:244::/48"} {
		prefix := netip.MustParsePrefix(destination)
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix, Target: target, Blackhole: w.oneIn(3)})
	}
	if !w.adapter && w.oneIn(3) {
		prefix := netip.MustParsePrefix(w.rangeOf(ranges - 1)[0])
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix, Target: target, Foreign: true})
	}
}

func routeTo(destination netip.Prefix, m *machine) cloudprovider.Route {
	return cloudprovider.Route{
		Destination: destination, Target: cloudprovider.RouteTarget{NodeName: m.name, ProviderID: m.id},
	}
}

func (w *world) launch(r role, name string) *machine {
	m := &machine{role: r, name: name, launched: time.Now(), mounts: map[cloudprovider.DiskID]bool{}}
	m.noLease, m.exempt = w.oneIn(w.leaselessIn), r == worker && w.plot == nil && w.oneIn(8)
	switch r { // The others are the cloud's.
	case foreign:
		m.id = "other:///" + name
	case metal:
	default:
		m.id = fmt.Sprintf("fake:///%s#%d", name, len(w.machines))
		w.cloud.AddInstance(fake.Instance{Name: name, ProviderID: m.id, Zone: pick(w.dice, "east", "west")})
	}
	w.machines = append(w.machines, m)
	w.note("machine", "%v is launched (no Lease: %t)", m, m.noLease)
	return m
}

func (w *world) setState(m *machine, state fake.State) {
	if m.ended() || m.state == state {
		return
	}
	w.note("machine", "%v is %v", m, state)
	m.state = state
	w.cloud.SetState(m.id, state)
	if state == fake.Running {
		m.resumed = time.Now()
	}
	if state == fake.Stopped {
		m.stopped, m.heardAgain = true, time.Time{}
	}
	if m.ended() {
		m.endedAt = time.Now()
	}
	if state == fake.Stopped || m.ended() {
		clear(m.mounts)
	}
}

// machineOf finds a machine as the cloud would, and else by the Node itself.
func (w *world) machineOf(node *v1.Node) *machine {
	id := cmp.Or(node.Spec.ProviderID, w.cloud.Instance(node.Name).ProviderID)
	if id == "" {
		return w.byUID[node.UID]
	}
	return w.machineWithID(id)
}

// machineWithID returns nil for another cluster's.
func (w *world) machineWithID(id string) *machine {
	if i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.id == id }); i >= 0 {
		return w.machines[i]
	}
	return nil
}

// nodeOf returns the machine's Node, or nil.
func (w *world) nodeOf(m *machine) *v1.Node {
	if node := w.nodes.byName[m.name]; node != nil && node.UID == m.uid {
		return node
	}
	return nil
}

// freeName returns a name that no Node and no machine has, or "".
func (w *world) freeName() string { return pick(w.dice, filter(names, w.isFree)...) }

func (w *world) isFree(name string) bool {
	holds := func(m *machine) bool { return m.name == name && !m.ended() }
	return w.nodes.byName[name] == nil && !slices.ContainsFunc(w.machines, holds)
}

func (w *world) rangeOf(i int) []string {
	cidrs := []string{fmt.Sprintf("10.244.%d.0/24", i)}
	if w.dualStack {
		cidrs = append(cidrs, fmt.Sprintf("fd00:244:0:%d::/64", i+1))
	}
	return cidrs
}

// freeCIDRs prefers the lowest free range, which is the one just given up. Plots rely on that.
func (w *world) freeCIDRs() []string {
	if w.plot == nil && w.oneIn(30) && w.ownerOf(netip.MustParsePrefix(peering)) == nil {
		return []string{peering}
	}
	var free [][]string
	for i := range ranges + w.extraWorkers {
		if cidrs := w.rangeOf(i); w.ownerOf(netip.MustParsePrefix(cidrs[0])) == nil {
			free = append(free, cidrs)
		}
	}
	if w.plot != nil {
		return free[0]
	}
	return pick(w.dice, free[0], free[0], pick(w.dice, free...))
}

// ownerOf returns the Node that has a Pod CIDR, or nil.
func (w *world) ownerOf(destination netip.Prefix) *v1.Node {
	for _, node := range w.nodes.byName {
		if slices.Contains(podCIDRs(node), destination) {
			return node
		}
	}
	return nil
}

func podCIDRs(node *v1.Node) (prefixes []netip.Prefix) {
	for _, cidr := range node.Spec.PodCIDRs {
		prefixes = append(prefixes, netip.MustParsePrefix(cidr))
	}
	return prefixes
}

// deleteNode is a person's doing, who drains the Node first.
func (w *world) deleteNode(m *machine) {
	if w.nodeOf(m) != nil {
		clear(m.mounts)
		w.wrote(nil, w.cluster.CoreV1().Nodes().Delete(background, m.name, metav1.DeleteOptions{}))
	}
}

// changeNode changes the spec of the machine's Node, if it has one.
func (w *world) changeNode(m *machine, change func(*v1.Node)) {
	if node := w.nodeOf(m).DeepCopy(); node != nil {
		change(node)
		w.wrote(w.cluster.CoreV1().Nodes().Update(background, node, metav1.UpdateOptions{}))
	}
}

// changeStatus changes the status of the machine's Node, if it has one.
func (w *world) changeStatus(m *machine, change func(*v1.Node)) {
	if node := w.nodeOf(m).DeepCopy(); node != nil {
		change(node)
		w.wrote(w.cluster.CoreV1().Nodes().UpdateStatus(background, node, metav1.UpdateOptions{}))
	}
}
