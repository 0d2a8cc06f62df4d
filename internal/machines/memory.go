package machines

import (
	"cmp"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/internal/informer"
)

// sharer is a wrapped provider, which keeps the Memory under memoryKey.
type sharer interface{ Shared() *sync.Map }

type memoryKey struct{}

// nodeKey tells a Node from a namesake.
type nodeKey struct {
	name string
	uid  types.UID
}

func keyOf(node *v1.Node) nodeKey { return nodeKey{node.Name, node.UID} }

func isCached(nodes informer.Store[*v1.Node], node *v1.Node) bool {
	cached := nodes.Get(node.Name)
	return cached != nil && cached.UID == node.UID
}

// Memory is what this process has learnt from its lookups.
type Memory struct {
	mu sync.Mutex
	// found holds the provider ID under which each Node's machine was found.
	found map[nodeKey]string
	// latest holds each Node's last status, with the provider ID that was asked about.
	latest map[nodeKey]latestAnswer
	// schemes are those of the machines that were found. They outlast their Nodes.
	schemes   map[Scheme]bool
	listeners map[*Listener]bool
}

type latestAnswer struct {
	Answer
	providerID string
}

// Listener hears that a call, which began at askedAt, showed a Node's machine to
// exist or not to exist. It is called with no lock held, and must not wait.
type Listener func(node *v1.Node, exists bool, askedAt time.Time)

// sighting is what one lookup of any kind showed.
type sighting struct {
	at time.Time
	// answer is nil for a lookup of metadata, which may give a providerID instead.
	answer     *Answer
	providerID string
	// A terminated machine is both found and gone.
	found, gone bool
}

// Listen tells a listener of every controller's lookups, until stop is called.
func (m *Memory) Listen(listener Listener) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	set(&m.listeners, &listener, true)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.listeners, &listener)
	}
}

// Latest returns the last status of a Node's machine, or the zero Answer.
func (m *Memory) Latest(node *v1.Node) Answer {
	m.mu.Lock()
	defer m.mu.Unlock()
	if latest := m.latest[keyOf(node)]; latest.providerID == node.Spec.ProviderID {
		return latest.Answer
	}
	return Answer{}
}

// WasFound reports whether the cloud has ever found this Node's machine.
func (m *Memory) WasFound(node *v1.Node) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	providerID, found := m.found[keyOf(node)]
	return found && providerID == node.Spec.ProviderID
}

// FoundScheme reports whether the cloud has ever found a machine of a scheme.
func (m *Memory) FoundScheme(scheme Scheme) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.schemes[scheme]
}

// FoundAny reports whether the cloud has ever found a machine of the cluster.
func (m *Memory) FoundAny() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.schemes) > 0
}

func (m *Memory) learn(nodes informer.Store[*v1.Node], node *v1.Node, s sighting) {
	for _, listener := range m.record(nodes, node, s) {
		listener(node, !s.gone, s.at)
	}
}

// record returns the listeners that are to hear of the sighting.
func (m *Memory) record(nodes informer.Store[*v1.Node], node *v1.Node, s sighting) []Listener {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, providerID := keyOf(node), cmp.Or(node.Spec.ProviderID, s.providerID)
	if s.found {
		set(&m.schemes, SchemeOf(providerID), true)
	}
	// A Node that left during the call has been forgotten already.
	if !isCached(nodes, node) {
		return nil
	}
	if s.found {
		set(&m.found, key, providerID)
	}
	if s.answer != nil && !s.at.Before(m.latest[key].AskedAt) {
		set(&m.latest, key, latestAnswer{*s.answer, providerID})
	}
	if !s.found && !s.gone {
		return nil
	}
	var listeners []Listener
	for listener := range m.listeners {
		listeners = append(listeners, *listener)
	}
	return listeners
}

func (m *Memory) forget(node *v1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.found, keyOf(node))
	delete(m.latest, keyOf(node))
}

func set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
