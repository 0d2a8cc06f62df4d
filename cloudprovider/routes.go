package cloudprovider

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Routes manages the routes of a cluster's network.
type Routes interface {
	// ListRoutes returns every route that may be the cluster's, or an error:
	// never a part of them. It may include other routes, and one destination
	// may appear more than once. A route whose target cannot be resolved is
	// listed all the same. The listing may lag behind writes.
	ListRoutes(ctx context.Context, req ListRoutesRequest) ([]Route, error)

	// CreateRoute returns once the cloud has the route, in every table that
	// needs it, and describes it as a listing would. A provider that cannot
	// know the Handle returns the zero Route, and the route is then listed
	// before it is deleted.
	//
	// If the destination is taken, CreateRoute may fail with
	// [ErrAlreadyExists], replace the route or add another. It never reports
	// success unless a route leads to the target. It checks that the target can
	// take a route before it reports ErrAlreadyExists or replaces anything, since
	// callers give up the old route on that word.
	CreateRoute(ctx context.Context, req CreateRouteRequest) (Route, error)

	// DeleteRoute returns once the route is gone. If it was gone before, the
	// result is nil or [ErrNotFound].
	DeleteRoute(ctx context.Context, req DeleteRouteRequest) error
}

// ListRoutesRequest asks for a cluster's routes.
type ListRoutesRequest struct {
	// ClusterName names the cluster.
	ClusterName string
}

// CreateRouteRequest asks for one route.
type CreateRouteRequest struct {
	// ClusterName names the cluster.
	ClusterName string
	// NameHint is the Node's UID, for clouds whose routes have names. It is the
	// same for each of a Node's destinations.
	NameHint string
	// Destination is one of the Node's Pod CIDRs, with no host bits set.
	Destination netip.Prefix
	// Target is the Node.
	Target RouteTarget
	// KeepExisting forbids replacing a route that leads elsewhere, since it may
	// not be the cluster's. The result is then [ErrAlreadyExists].
	KeepExisting bool
}

// DeleteRouteRequest asks for one route to be removed.
type DeleteRouteRequest struct {
	// ClusterName names the cluster.
	ClusterName string
	// Route is exactly as ListRoutes or CreateRoute returned it.
	Route Route
}

// Route is a route as the cloud shows it.
type Route struct {
	// Destination is the range that the route carries.
	Destination netip.Prefix
	// Target holds what the provider knows of where the route leads, which may
	// be nothing.
	Target RouteTarget
	// Defect, unless empty, tells people why the route drops packets although its
	// target runs, and what to do. Making the route again would not help.
	Defect string
	// Blackhole means that the cloud drops the route's packets, because the
	// target is stopped or gone.
	Blackhole bool
	// Partial means that only some of the cluster's route tables have the route, or
	// that its target lacks a setting which a create makes. Creating it again completes it.
	Partial bool
	// FollowsAddresses means that the route was built from Target.Addresses,
	// and must be replaced when the Node's addresses differ from them.
	FollowsAddresses bool
	// Foreign means that the target is marked as another cluster's. Such a route
	// is never deleted or replaced.
	Foreign bool
	// UniqueHandle means that Handle names this route alone, so that deleting it
	// leaves any other route to the same destination in place. Without it, a delete
	// is assumed to take whichever route the destination has by then.
	UniqueHandle bool
	// Handle is what the provider needs to delete the route.
	Handle RouteHandle
}

// RouteHandle is a provider's own reference to a route. Callers only print it
// and hand it back.
type RouteHandle interface {
	String() string
}

// RouteName is the [RouteHandle] of a cloud whose routes have a name or an ID.
type RouteName string

// String returns the name.
func (n RouteName) String() string { return string(n) }

// RouteTarget is the Node that a route leads to.
type RouteTarget struct {
	// NodeName is the Node's name.
	NodeName string
	// ProviderID is the Node's provider ID, which a new Node may still lack. A
	// listing may leave out leading path segments that are not needed to tell
	// instances apart: "aws:///i-1" stands for "aws:///us-east-1a/i-1".
	ProviderID string
	// Addresses are the Node's addresses.
	Addresses []v1.NodeAddress
}

// TargetOf returns the target of a Node's routes.
func TargetOf(node *v1.Node) RouteTarget {
	return RouteTarget{NodeName: node.Name, ProviderID: node.Spec.ProviderID, Addresses: node.Status.Addresses}
}

// LeadsTo reports whether the route's target is the given Node. It compares
// provider IDs if both sides have one, else names, else IP addresses. It does
// not say whether the route delivers: see Blackhole and Partial.
func (r Route) LeadsTo(node RouteTarget) bool {
	switch listed := r.Target; {
	case listed.ProviderID != "" && node.ProviderID != "":
		return sameInstance(listed.ProviderID, node.ProviderID)
	case listed.NodeName != "":
		// A provider that lists the instance's own name cannot know the Node's domain.
		host, _, _ := strings.Cut(node.NodeName, ".")
		return strings.EqualFold(listed.NodeName, node.NodeName) ||
			listed.NodeName == host && strings.HasSuffix(listed.ProviderID, "/"+host)
	default:
		return slices.ContainsFunc(listed.Addresses, func(a v1.NodeAddress) bool { return hasIP(node.Addresses, a.Address) })
	}
}

// sameInstance reports whether one provider ID is the other, or its tail.
func sameInstance(a, b string) bool {
	if a == b {
		return true
	}
	schemeA, long := splitProviderID(a)
	schemeB, short := splitProviderID(b)
	if schemeA != "" && schemeB != "" && !strings.EqualFold(schemeA, schemeB) {
		return false
	}
	if len(long) < len(short) {
		long, short = short, long
	}
	head, ok := strings.CutSuffix(long, short)
	return ok && short != "" && (head == "" || strings.HasSuffix(head, "/"))
}

func splitProviderID(id string) (scheme, path string) {
	scheme, path, ok := strings.Cut(id, "://")
	if !ok {
		scheme, path = "", id
	}
	return scheme, strings.Trim(path, "/")
}

func hasIP(addresses []v1.NodeAddress, text string) bool {
	want, err := netip.ParseAddr(text)
	return err == nil && slices.ContainsFunc(addresses, func(a v1.NodeAddress) bool {
		ip, err := netip.ParseAddr(a.Address)
		return err == nil && ip.Unmap() == want.Unmap()
	})
}
