package cloudnode

import (
	"strings"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const schemeEnd = "://"

// scheme is the start of a provider ID, such as "aws://". IDs with no scheme
// share the scheme "://".
type scheme string

const noProviderID scheme = ""

func schemeOf(node *v1.Node) scheme {
	if node.Spec.ProviderID == "" {
		return noProviderID
	}
	if name, _, ok := strings.Cut(node.Spec.ProviderID, schemeEnd); ok {
		return schemeNamed(name)
	}
	return schemeNamed("")
}

func schemeNamed(name string) scheme { return scheme(strings.ToLower(name) + schemeEnd) }

// schemes knows which Nodes are the provider's, where the provider cannot say.
type schemes struct {
	ours sync.Map
	// idsInUse stays set when the last Node with a provider ID leaves, or scaling
	// to zero would make the Nodes that never had one ours.
	idsInUse atomic.Bool
}

func newSchemes(provider string, others []string) *schemes {
	s := &schemes{}
	for _, name := range append([]string{provider}, others...) {
		s.ours.Store(schemeNamed(name), true)
	}
	return s
}

// see takes note of a Node of the cluster.
func (s *schemes) see(node *v1.Node) {
	if node.Spec.ProviderID != "" {
		s.idsInUse.Store(true)
	}
}

// learn takes note of an answer.
func (s *schemes) learn(node *v1.Node, status cloudprovider.InstanceStatus) {
	if found(status) {
		s.ours.Store(schemeOf(node), true)
	}
}

func (s *schemes) owns(node *v1.Node) bool {
	if node.Spec.ProviderID == "" {
		return isUninitialized(node) || !s.idsInUse.Load()
	}
	_, ours := s.ours.Load(schemeOf(node))
	return ours
}

// found reports whether the cloud knows the machine, dead or alive.
func found(status cloudprovider.InstanceStatus) bool {
	terminated := status.State == cloudprovider.InstanceGone && status.Terminated && !status.MayBeForeign
	return status.State == cloudprovider.InstancePresent || status.State == cloudprovider.InstanceStopped || terminated
}
