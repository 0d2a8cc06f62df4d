package simulation

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// vouchesFor reports whether the fault model lets the controllers know a destination.
func (w *world) vouchesFor(destination netip.Prefix) bool {
	return !w.unknowable[destination] && !w.tampered[destination] && !w.writer.contested[destination]
}

// routeWritten gives up on a destination once a write to it has landed late.
func (w *world) routeWritten(destination netip.Prefix, late time.Duration) {
	if late > 0 {
		w.unknowable[destination] = true
	}
	w.contest(destination)
}

// contest makes the writer an outsider to the other process, if that is awake.
func (w *world) contest(destination netip.Prefix) {
	for _, p := range w.processes() {
		if p != w.writer && !p.Frozen() {
			p.contested[destination] = true
		}
	}
}

// routesListed gives up on the destinations that a listing shows otherwise than
// they have been at any time in the life of the process.
func (w *world) routesListed(p *process, listed []cloudprovider.Route, lag time.Duration) {
	clear(p.unsettled)
	p.listed = listed
	w.countStrays(p, listed)
	if lag > 0 && len(difference(listed, w.cloud.Routes())) > 0 {
		w.counts[staleListing]++
	}
	if lag > time.Since(p.started) {
		for _, r := range difference(listed, p.inherited) {
			w.unknowable[r.Destination] = true
		}
	}
}

// difference returns the routes that only one list has, or has in that state.
func difference(a, b []cloudprovider.Route) []cloudprovider.Route {
	return filter(slices.Concat(a, b), func(r cloudprovider.Route) bool {
		same := func(other cloudprovider.Route) bool {
			return other.Handle == r.Handle && other.Blackhole == r.Blackhole
		}
		return !slices.ContainsFunc(a, same) || !slices.ContainsFunc(b, same)
	})
}

func (w *world) checkRoutable(m *machine, node *v1.Node) {
	w.counts[routedNode]++
	w.writer.routed[node.UID] = !isUninitialized(node)
	for _, destination := range podCIDRs(node) {
		if m.ambiguous {
			// Only this patch tells the route from an earlier Node's, and it may land between the
			// other process's last look at the Nodes and its delete.
			w.contest(destination)
		}
		routes := w.cloud.Routes(destination)
		justRemoved := time.Since(w.removedAt[destination]) <= maxRequest // That was judged by itself.
		if !w.vouchesFor(destination) || justRemoved {
			w.counts[excusedRoutable]++
		} else if !slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return w.passesFor(m, r) }) {
			w.breaks(ruleRoutable, "%v has %v, for which the cloud has %s", m, destination, describeRoutes(routes...))
		}
	}
}

// passesFor reports whether a route leads to m, or to a namesake that the
// controllers never saw and have no provider ID to tell from it.
func (w *world) passesFor(m *machine, r cloudprovider.Route) bool {
	target := w.machineWithID(r.Target.ProviderID)
	if target == nil {
		return false
	}
	seen := w.sawClaim(w.writer, r.Destination, func(other *machine) bool { return other == target })
	return target == m || target == m.predecessor || m.ambiguous && target.name == m.name && !seen
}

// controllersRoutes notes that a process's route controller has had a listing. The adapter
// also lists for itself, and the controller learns nothing from that.
type controllersRoutes struct {
	cloudprovider.Routes
	cloud cloud
}

func (r controllersRoutes) ListRoutes(
	ctx context.Context, req cloudprovider.ListRoutesRequest,
) ([]cloudprovider.Route, error) {
	listed, err := r.Routes.ListRoutes(ctx, req)
	if err == nil {
		r.cloud.do(func() { r.cloud.caller.hasListed = true })
	}
	return listed, err
}

// checkSettled is for the start of a route write. Call the result with its error.
//
// A process that cannot list at all must still route new Nodes, so in the end it may
// repeat a create.
func (w *world) checkSettled(p *process, op fake.Operation, destination netip.Prefix) (ended func(error)) {
	w.do(func() {
		w.countStrays(p, p.listed)
		w.countStrays(p, w.cloud.Routes())
		cannotList := op == fake.CreateRoute && !p.hasListed && time.Since(p.started) >= firstListingPatience
		if p.unsettled[destination] && !cannotList && !p.dead() {
			w.breaks(ruleSettled, "%v is written again without one", destination)
		}
	})
	return func(err error) {
		if err != nil && cloudprovider.KindOf(err) == nil {
			w.do(func() { p.unsettled[destination] = true })
		}
	}
}

func (m *machine) isTargetOf(r cloudprovider.Route) bool { return r.Target.ProviderID == m.id }

func isOurs(r cloudprovider.Route) bool {
	return !r.Foreign && slices.ContainsFunc(clusterCIDRs, func(cidr netip.Prefix) bool {
		return cidr.Bits() <= r.Destination.Bits() && cidr.Contains(r.Destination.Addr())
	})
}

// removedSince returns those of one destination's routes that are there no more.
func (w *world) removedSince(before []cloudprovider.Route) []cloudprovider.Route {
	return filter(before, func(r cloudprovider.Route) bool {
		same := func(other cloudprovider.Route) bool { return other.Handle == r.Handle }
		return !slices.ContainsFunc(w.cloud.Routes(r.Destination), same)
	})
}

// origin says when a route was made, and for which Node it was last asked for.
type origin struct {
	at   time.Time
	node types.UID
	// renews is when the route to the same machine that it overwrote was made, or zero. It
	// counts while no reply has told the caller that there is a new route.
	renews time.Time
}

// routeCreated minds that some clouds overwrite.
func (w *world) routeCreated(
	req cloudprovider.CreateRouteRequest, route cloudprovider.Route, before []cloudprovider.Route,
) {
	var renews time.Time
	for _, r := range w.removedSince(before) {
		if !isOurs(r) {
			w.breaks(ruleForeignRoute, "%s was overwritten", describeRoutes(r))
		} else if r.Target.ProviderID != route.Target.ProviderID {
			w.checkRouteRemoved(r)
		} else {
			renews = w.madeAt(r)
		}
	}
	handle := route.Handle.String()
	w.origins[handle] = origin{cmp.Or(w.origins[handle].at, time.Now()), types.UID(req.NameHint), renews}
	delete(w.tampered, req.Destination)
	delete(w.writer.contested, req.Destination)
}

// createAnswered is for a create whose caller has heard that it worked.
func (w *world) createAnswered(route cloudprovider.Route) {
	o := w.origins[route.Handle.String()]
	o.renews = time.Time{}
	w.origins[route.Handle.String()] = o
}

// madeAt returns the earliest time at which the controllers may think that r was made.
func (w *world) madeAt(r cloudprovider.Route) time.Time {
	o := w.origins[r.Handle.String()]
	return cmp.Or(o.renews, o.at)
}

// routeDeleted judges a call that was made to delete the route as listed. The
// destination's Node may have been called routable only since, by another process.
func (w *world) routeDeleted(
	listed cloudprovider.Route, called time.Time, wasRoutable bool, before []cloudprovider.Route,
) {
	for _, r := range w.removedSince(before) {
		w.counts[deletedRoute]++
		owner := w.ownerOf(r.Destination)
		if owner != nil && w.byUID[owner.UID].isTargetOf(r) {
			w.removedAt[r.Destination] = time.Now()
		}
		switch {
		case !isOurs(r):
			w.breaks(ruleForeignRoute, "%s", describeRoutes(r))
		case !listed.Blackhole && !r.Blackhole && w.isStray(w.writer, r):
			w.checkStrayRemoved(r)
		case w.writer.wrongCluster:
			// It cannot know of our Nodes.
		case listed.Blackhole && owner != nil && isUnknown(owner) && w.knownAt(called, w.byUID[owner.UID]):
			w.breaks(ruleDoubtfulRoute, "%s went although its Node is Unknown", describeRoutes(r))
		case listed.Blackhole && w.hasRevived(listed, r):
			w.counts[excusedBlackhole]++
		case !wasRoutable && owner != nil && w.byUID[owner.UID].ours() && w.byUID[owner.UID].ambiguous:
			w.counts[excusedNeeded]++
		default:
			w.checkRouteRemoved(r)
		}
	}
}

// hasRevived reports whether r really was the blackhole that was listed, and not
// its successor, and has ceased to be one.
func (w *world) hasRevived(listed, r cloudprovider.Route) bool {
	m := w.machineWithID(r.Target.ProviderID)
	return m.ours() && !r.Blackhole && listed.LeadsTo(r.Target) && m.resumed.After(w.madeAt(r))
}

// knownAt reports whether the controllers had seen a Node's readiness by then.
func (w *world) knownAt(t time.Time, m *machine) bool {
	return t.After(w.staleUntil) && t.After(m.readinessChanged)
}

// checkRouteRemoved takes a route for needed if it delivers to a Node that it
// was made for, or that relies on it.
func (w *world) checkRouteRemoved(r cloudprovider.Route) {
	owner := w.ownerOf(r.Destination)
	if owner == nil {
		return
	}
	switch m := w.byUID[owner.UID]; {
	case !m.isTargetOf(r):
	case !m.ours():
		w.breaks(ruleBystander, "%s was deleted", describeRoutes(r))
	case r.Blackhole, w.origins[r.Handle.String()].node != owner.UID && !isRoutable(owner):
	case !w.vouchesFor(r.Destination), m.ambiguous && !isRoutable(owner):
		w.counts[excusedNeeded]++
	default:
		w.breaks(ruleNeededRoute, "%s", describeRoutes(r))
	}
}
