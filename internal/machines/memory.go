package machines

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
)

const (
	// That a Node's machine was found matters only while clouds may be slow to list
	// it. Forgetting it afterwards leaves nothing to keep of a healthy Node.
	defaultYouth = 5 * time.Minute
	// An answer older than this is of no use to another controller.
	answerKept = time.Minute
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
	mu      sync.Mutex
	records map[nodeKey]*record
	// youth is the age up to which the finding of a Node's machine is remembered.
	youth time.Duration
	// schemes are those of the machines that were found. They outlast their Nodes.
	schemes   map[Scheme]bool
	listeners map[*func(node string)]bool
}

// record is what is known of the machine with one provider ID.
type record struct {
	providerID string
	latest     Answer
	// found means that some lookup found it, and missing that the last one did not.
	// Both hold of a terminated machine.
	found, missing bool
}

// Latest returns the last status of a Node's machine, or the zero Answer.
func (m *Memory) Latest(node *v1.Node) Answer { return m.recordOf(node).latest }

// WasFound reports whether the cloud has found the machine of a new Node. It may
// have forgotten once the Node is 5 minutes old, unless [Memory.ExtendYouth] was called.
func (m *Memory) WasFound(node *v1.Node) bool { return m.recordOf(node).found }

// ExtendYouth has WasFound remember Nodes up to that age at least.
func (m *Memory) ExtendYouth(age time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.youth = max(m.youth, age)
}

func (m *Memory) recordOf(node *v1.Node) record {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.records[keyOf(node)]; r != nil && r.providerID == node.Spec.ProviderID {
		return *r
	}
	return record{}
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

// OnMissing names each Node whose machine is missing now, and then each that any
// controller's lookup of any kind shows to be, until stop is called. The listener
// is called with no lock held, and must not wait.
func (m *Memory) OnMissing(listener func(node string)) (stop func()) {
	var missing []string
	m.mu.Lock()
	set(&m.listeners, &listener, true)
	for key, r := range m.records {
		if r.missing {
			missing = append(missing, key.name)
		}
	}
	m.mu.Unlock()

	for _, node := range missing {
		listener(node)
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.listeners, &listener)
	}
}

// sighting is what one lookup of any kind showed of the machine with a provider ID.
type sighting struct {
	providerID string
	// answer is zero for a lookup of metadata.
	answer         Answer
	found, missing bool
}

func (m *Memory) learn(nodes informer.Store[*v1.Node], node *v1.Node, s sighting) {
	for _, listener := range m.store(nodes, node, s) {
		listener(node.Name)
	}
}

// store returns the listeners that are to hear of the sighting.
func (m *Memory) store(nodes informer.Store[*v1.Node], node *v1.Node, s sighting) (listeners []func(string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.found {
		set(&m.schemes, SchemeOf(s.providerID), true)
	}
	// A Node that left during the call has been forgotten already.
	if !isCached(nodes, node) {
		return nil
	}
	key, r := keyOf(node), record{providerID: s.providerID}
	if old := m.records[key]; old != nil && old.providerID == s.providerID {
		r = *old
	}
	r.found, r.missing = r.found || s.found, s.missing
	if !s.answer.AskedAt.Before(r.latest.AskedAt) {
		r.latest = s.answer
	}

	unremarkable := r.latest.State == cloudprovider.InstanceUnknown ||
		r.latest.State == cloudprovider.InstancePresent && time.Since(r.latest.AskedAt) > answerKept
	if unremarkable && !r.missing && time.Since(node.CreationTimestamp.Time) > m.youth {
		unset(&m.records, key)
	} else {
		set(&m.records, key, &r)
	}
	if s.missing {
		for listener := range m.listeners {
			listeners = append(listeners, *listener)
		}
	}
	return listeners
}

func (m *Memory) forget(node *v1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	unset(&m.records, keyOf(node))
}

func set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func unset[K comparable, V any](m *map[K]V, key K) {
	if delete(*m, key); len(*m) == 0 {
		*m = nil // A map keeps the room of its largest size.
	}
}
