package model_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/test/model"
)

type power int

const (
	absent power = iota
	running
	stopping
	stopped
)

// server is a machine in the vendor's cloud.
type server struct {
	id, address string
	power       power
	// unmanaged means that it is not in the cloud at all, though its Node is in the cluster.
	unmanaged bool
}

func (m server) addresses() []v1.NodeAddress {
	return []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: m.address}}
}

// slot is a name, which machines and Nodes have in turn.
type slot struct {
	name, podCIDR string
	// visible is server as the provider's cache has it.
	server, visible server
	// A machine that is stopping has the power next from offAt.
	next  power
	offAt time.Time
	kubelet
	lookups failures
	// writes are by destination.
	writes map[string]*failures
	// writtenAt is when a write of its route last worked.
	writtenAt time.Time
	// wasSilent means that it had a Node that was not Ready a second ago.
	wasSilent bool
}

// failures is a run of calls that have failed.
type failures struct{ first, last time.Time }

func (f *failures) note(err error) {
	switch {
	case err == nil:
		*f = failures{}
	case f.first.IsZero():
		*f = failures{time.Now(), time.Now()}
	default:
		f.last = time.Now()
	}
}

// site is a vendor's cloud and a cluster in it, where a plot is played.
type site struct {
	t     *testing.T
	world *model.World
	plot  plot
	slots []*slot
	nodes corelisters.NodeLister
	// shown has the quirks that have made a difference.
	shown      *sync.Map
	endManager context.CancelFunc
	serial     int

	// mu guards the rest, and what the provider reads and writes of the slots.
	mu       sync.Mutex
	provider *vendorProvider
	routes   routeTable
	calls    vendorCalls
	// denied has the provider IDs for which the last answer was "not found".
	denied map[string]bool
	// inFlight counts the provider's route writes, and writing those that the cloud is working on.
	inFlight, writing int

	startedAt, policyBackAt, unlockedAt, lostWriteAt time.Time
	// deletedAt is when a silent Node last went.
	deletedAt time.Time
}

func newSite(t *testing.T, w *model.World, p plot, shown *sync.Map) *site {
	s := &site{t: t, world: w, plot: p, shown: shown, routes: routeTable{}, denied: map[string]bool{}}
	if w.Constructors = s.constructors(); w.Contender == model.CCMKit {
		w.Constructors = ccm.Replace(w.Constructors, ccm.Options{})
	}
	s.shows(watchGate, true)
	for i := range p.slots {
		s.slots = append(s.slots, &slot{name: slotName(i), writes: map[string]*failures{}})
	}
	return s
}

// trace logs what happens, under -vendor-trace.
func (s *site) trace(words ...any) {
	if *vendorTrace {
		fmt.Fprintln(s.t.Output(), append([]any{s.world.Contender, time.Now().Format("4m05.0s")}, words...)...)
	}
}

func (s *site) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// shows reports whether the site has a quirk and this is a case for it.
func (s *site) shows(q quirk, applies bool) bool {
	if applies = applies && s.plot.quirks[q]; applies {
		s.shown.Store(q, true)
	}
	return applies
}

func (s *site) slotNamed(name string) *slot {
	for _, slot := range s.slots {
		if slot.name == name {
			return slot
		}
	}
	return nil
}

// node returns a Node, or nil.
func (s *site) node(name string) *v1.Node {
	node, _ := s.nodes.Get(name) // The only error is that there is none.
	return node
}

// play plays the plot, and calls observe each second with the mutex held.
func (s *site) play(observe func()) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	caches := informers.NewSharedInformerFactory(s.world.Cluster(), 0)
	s.nodes = caches.Core().V1().Nodes().Lister()
	caches.Start(ctx.Done())
	for i, slot := range s.slots[:s.plot.founders] {
		s.found(slot, i)
	}
	beats := s.plot.beats
	for second := range int(s.plot.length / time.Second) {
		synctest.Wait()
		for ; len(beats) > 0 && beats[0].at <= time.Duration(second)*time.Second; beats = beats[1:] {
			s.happen(ctx, beats[0])
			synctest.Wait()
		}
		for _, slot := range s.slots {
			s.locked(func() { s.runCloud(slot, second) })
			s.runKubelet(slot)
		}
		synctest.Wait()
		s.locked(observe)
		time.Sleep(time.Second)
	}
}

// found makes a Node that an earlier manager has served.
func (s *site) found(slot *slot, i int) {
	s.launch(slot, i == 2)
	slot.server.unmanaged = i == 1 && s.plot.quirks[hidesNodes]
	slot.visible, slot.podCIDR = slot.server, s.newPodCIDR()
	s.routes[slot.podCIDR] = hop{slot, slot.server.id, slot.server.addresses()}
	if i == 0 && s.plot.quirks[deletesByName] {
		s.routes[s.newPodCIDR()] = s.routes[slot.podCIDR] // It is from an earlier Node of the name.
	}
	s.inherit(slot, i == 0)
}

func (s *site) newPodCIDR() string {
	s.serial++
	return fmt.Sprintf("10.0.%d.0/24", s.serial)
}

func (s *site) newAddress() string {
	s.serial++
	return fmt.Sprint("172.16.0.", s.serial)
}

func (s *site) launch(slot *slot, variant bool) {
	address, scheme := s.newAddress(), vendorName+"://"
	if s.plot.quirks[noScheme] {
		scheme = ""
	} else if s.plot.quirks[secondScheme] && variant {
		scheme = "robot://"
	}
	slot.server = server{id: fmt.Sprint(scheme, "m", s.serial), address: address, power: running}
	slot.lookups = failures{}
}

func (s *site) happen(ctx context.Context, b beat) {
	slot, over := s.slots[b.slot], time.Now().Add(b.lasts)
	s.trace(b)
	switch b.what {
	case managerStarts:
		ctx, s.endManager = context.WithCancel(ctx)
		provider := &vendorProvider{site: s, process: ctx, found: map[string]bool{}}
		s.locked(func() {
			s.provider, s.startedAt = provider, time.Now()
			for _, slot := range s.slots {
				slot.lookups, slot.writes = failures{}, map[string]*failures{}
			}
		})
		s.world.StartManager(ctx, provider)
	case managerEnds:
		s.endManager()
	case nodeRemoved:
		s.removeNode(slot)
	case calicoRemoved:
		s.removeCalico(slot)
	default:
		s.locked(func() { s.changeCloud(slot, b, over) })
	}
}

func (s *site) changeCloud(slot *slot, b beat, over time.Time) {
	switch b.what {
	case joins, namesakeJoins:
		s.launch(slot, b.variant)
		slot.server.unmanaged = b.what == joins && b.variant && s.plot.quirks[emptyMetadata]
		slot.kubelet = kubelet{heardAt: slot.heardAt, annotatesAt: over, newPodCIDR: b.variant || slot.podCIDR == ""}
	case stops:
		slot.server.power, slot.next, slot.offAt = stopping, stopped, over
	case ends:
		if slot.next, slot.offAt = absent, over; slot.server.power == running {
			slot.server.power = stopping
		}
	case starts:
		slot.server.power, slot.booted = running, false
	case addressChanges:
		if !slot.server.unmanaged {
			slot.server.address = s.newAddress()
		}
	case policyLost:
		s.policyBackAt = over
	case networkLocked:
		s.unlockedAt = over
	default:
		s.t.Errorf("nothing makes it happen that %s", b.what)
	}
}

func (s *site) runCloud(slot *slot, second int) {
	if !slot.offAt.IsZero() && !time.Now().Before(slot.offAt) {
		slot.server.power, slot.offAt = slot.next, time.Time{}
	}
	node := s.node(slot.name)
	if slot.wasSilent && node == nil {
		s.deletedAt = time.Now()
	}
	silent := scene{s, slot, node}.silent()
	if silent && !slot.wasSilent {
		s.calls.silences++
	}
	slot.wasSilent = silent
	if !s.plot.quirks[cachesServers] || second%10 == 0 {
		slot.visible = slot.server
	}
}
