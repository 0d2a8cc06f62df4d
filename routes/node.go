package routes

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// node is one life of a Node. A namesake, which is a later Node of the same name, is another node.
type node struct {
	// object is the latest version, which belongs to the informer's cache.
	object *v1.Node
	// seenAt is when that version arrived.
	seenAt time.Time
	// claims are the destinations of the Pod CIDRs.
	claims []*destination

	hasMalformedCIDR, excluded, departed bool
	// arrivedLate means that the watch was behind when it brought the Node, so that seenAt
	// does not say how new a version is.
	arrivedLate bool

	// alias is how the cloud is known to describe this Node, where that matches
	// nothing in the Node itself. See learnAlias.
	alias, possibleAlias *cloudprovider.RouteTarget

	condition conditionState
}

func (n *node) hasClaimOn(prefix netip.Prefix) bool {
	return slices.ContainsFunc(n.claims, func(d *destination) bool { return d.prefix == prefix.Masked() })
}

func (n *node) target() cloudprovider.RouteTarget { return cloudprovider.TargetOf(n.object) }

// isUnknown reports whether the kubelet has stopped posting status.
func (n *node) isUnknown() bool { return nodes.Readiness(n.object) == v1.ConditionUnknown }

func (n *node) uninitialized() bool {
	return nodes.Taint(n.object, cloudproviderapi.TaintExternalCloudProvider) != nil
}

// isTargetOf reports whether r leads to this Node, whether or not it delivers.
func (n *node) isTargetOf(r cloudprovider.Route) bool {
	return describes(r, n.target()) || (n.alias != nil && sameTarget(*n.alias, r.Target))
}

// describes is Route.LeadsTo, and also knows what providers put in place of a
// Node's name: the instance's name, its host name or the next hop's address.
func describes(r cloudprovider.Route, node cloudprovider.RouteTarget) bool {
	if r.LeadsTo(node) {
		return true
	}
	name := r.Target.NodeName
	if name == "" || r.Target.ProviderID != "" {
		return false
	}
	return strings.EqualFold(name, instanceName(node.ProviderID)) ||
		slices.ContainsFunc(node.Addresses, func(a v1.NodeAddress) bool { return sameAddress(name, a.Address) })
}

// instanceName returns the last segment of a provider ID.
func instanceName(providerID string) string {
	return providerID[strings.LastIndexByte(providerID, '/')+1:]
}

func sameTarget(a, b cloudprovider.RouteTarget) bool {
	return a.ProviderID == b.ProviderID && strings.EqualFold(a.NodeName, b.NodeName)
}

// sameRequest reports whether a create for one target would also do for the other.
func sameRequest(a, b cloudprovider.RouteTarget) bool {
	return sameTarget(a, b) && sameAddresses(a.Addresses, b.Addresses)
}

// sameAddress ignores how an IP address or a host name is spelled.
func sameAddress(a, b string) bool {
	if strings.EqualFold(a, b) {
		return true
	}
	ipA, errA := netip.ParseAddr(a)
	ipB, errB := netip.ParseAddr(b)
	return errA == nil && errB == nil && ipA.Unmap() == ipB.Unmap()
}

// sameAddresses ignores order.
func sameAddresses(a, b []v1.NodeAddress) bool {
	return slices.Equal(a, b) || (covers(a, b) && covers(b, a))
}

// covers reports whether all has each of some.
func covers(all, some []v1.NodeAddress) bool {
	return !slices.ContainsFunc(some, func(one v1.NodeAddress) bool {
		return !slices.ContainsFunc(all, func(a v1.NodeAddress) bool {
			return a.Type == one.Type && sameAddress(a.Address, one.Address)
		})
	})
}

// isNamesake reports whether two Nodes of one name are different Nodes. An
// informer that missed the deletion shows that as an update.
func isNamesake(old, now *v1.Node) bool {
	return old.UID != now.UID || (old.Spec.ProviderID != "" && old.Spec.ProviderID != now.Spec.ProviderID)
}

// sameForRoutes reports whether two versions of a Node ask the same of the
// cloud, as they do after a heartbeat.
func sameForRoutes(old, now *v1.Node) bool {
	return old.Spec.PodCIDR == now.Spec.PodCIDR && slices.Equal(old.Spec.PodCIDRs, now.Spec.PodCIDRs) &&
		sameRequest(cloudprovider.TargetOf(old), cloudprovider.TargetOf(now)) &&
		nodes.Readiness(old) == nodes.Readiness(now) && !hasBooted(old, now)
}

// hasBooted reports whether the kubelet's machine has booted between two versions of a Node.
func hasBooted(old, now *v1.Node) bool {
	return old.Status.NodeInfo.BootID != "" && old.Status.NodeInfo.BootID != now.Status.NodeInfo.BootID
}

// podCIDRs returns the Node's distinct Pod CIDRs, and the entries that are none.
func podCIDRs(object *v1.Node) (prefixes []netip.Prefix, malformed []string) {
	texts := object.Spec.PodCIDRs
	if len(texts) == 0 && object.Spec.PodCIDR != "" {
		texts = []string{object.Spec.PodCIDR}
	}
	for _, text := range texts {
		switch prefix, err := cidr.Parse(text); {
		case err != nil || !isPodRange(prefix):
			malformed = append(malformed, text)
		case !slices.Contains(prefixes, prefix):
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, malformed
}
