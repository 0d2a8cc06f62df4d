package routes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	reasonCreateFailed    events.Reason = "FailedToCreateRoute"
	reasonDeleteFailed    events.Reason = "FailedToDeleteRoute"
	reasonListFailed      events.Reason = "FailedToListRoutes"
	reasonConditionFailed events.Reason = "FailedToUpdateNetworkCondition"
	reasonConditionLeft   events.Reason = "NetworkConditionLeft"
	reasonDefective       events.Reason = "DefectiveRoute"
	reasonMalformed       events.Reason = "InvalidPodCIDR"
	reasonConflict        events.Reason = "ConflictingPodCIDR"
	reasonOutside         events.Reason = "PodCIDROutsideCluster"
	reasonHeld            events.Reason = "RouteHeld"
	reasonDeleted         events.Reason = "DeletedRoute"
	reasonWouldCreate     events.Reason = "WouldCreateRoute"
	reasonWouldDelete     events.Reason = "WouldDeleteRoute"
	reasonWouldUpdate     events.Reason = "WouldUpdateNetworkCondition"
)

// notice is something to tell an operator, for as long as it holds.
type notice struct {
	events.Notice
	warning bool
}

func normal(reason events.Reason, format string, args ...any) notice {
	message := text.Line(fmt.Sprintf(format, args...))
	return notice{Notice: events.Notice{Topic: events.Topic(message), Reason: reason, Message: message}}
}

func warning(reason events.Reason, format string, args ...any) notice {
	return notice{Notice: normal(reason, format, args...).Notice, warning: true}
}

// once makes a new message no news, for one that may hold a request ID or a count.
func (n notice) once() notice {
	n.Topic = events.Topic(n.Reason)
	return n
}

// problems returns what keeps n from its routes, or them from being cleaned up.
func (t *table) problems(n *node) (found []notice) {
	if n.excluded {
		return nil
	}
	if n.hasMalformedCIDR {
		_, malformed := podCIDRs(n.object)
		for _, cidr := range malformed {
			found = append(found, warning(reasonMalformed, "Pod CIDR %q is not a range of Pod addresses and gets "+
				"no route; register the Node again with one such as 10.244.1.0/24", cidr))
		}
	}
	for _, d := range n.claims {
		if !d.ours {
			outside := warning(reasonOutside, "Pod CIDR %v is outside the cluster CIDRs %v, so its route will "+
				"never be deleted; correct --cluster-cidr (Options.ClusterCIDRs)", d.prefix, t.clusterCIDRs)
			outside.Repeat = -1 // It is routed all the same, and its cluster may be idle.
			found = append(found, outside)
		}
		switch dec := t.decide(d); {
		case !t.listed || d.phase == awaitingListing: // Too early to say.
		case dec.owner != n:
			found = append(found, warning(reasonConflict, "Pod CIDR %v belongs to node %s, and gets no route to "+
				"this Node; delete this Node so that it is given another", d.prefix, dec.owner.object.Name))
		case dec.state == StateContested:
			found = append(found, warning(reasonConflict, "%s", t.explain(d, dec)))
		case dec.state == StateDefective:
			found = append(found, warning(reasonDefective, "%s", t.explain(d, dec)))
		case dec.state == StateUnverified || dec.state == StateStopped || dec.state == StateHeld:
			found = append(found, normal(reasonHeld, "%s", t.explain(d, dec)))
		}
	}
	return found
}

// explain gives the reason for a decision.
func (t *table) explain(d *destination, dec decision) string {
	switch {
	case dec.state == StateHeld && dec.owner != nil:
		return fmt.Sprintf("The route for %v leads to a machine that is no Node, and is kept since too many do; "+
			"check that the kubeconfig is for this cluster, and if it is, delete that route in the cloud", d.prefix)
	case dec.yieldsTo != nil:
		return fmt.Sprintf("Pod CIDR %v overlaps %v of node %s; delete one of the Nodes so that it is given another",
			d.prefix, dec.yieldsTo.prefix, dec.yieldsTo.owner().object.Name)
	case dec.state == StateContested && d.ours:
		return fmt.Sprintf("Pod CIDR %v has a route to another cluster's machine, which is not ours to replace; "+
			"give the clusters ranges that do not overlap, or remove the route", d.prefix)
	case dec.state == StateContested:
		return fmt.Sprintf("Pod CIDR %v has a route to another target, which is outside the cluster CIDRs and so "+
			"not ours to replace; remove it or correct --cluster-cidr", d.prefix)
	case dec.state == StateUnverified && !t.listed:
		return "The routes could not be listed"
	case dec.state == StateUnverified:
		return fmt.Sprintf("The route for %v is kept until the Node has a provider ID, "+
			"which will show whether it leads there", d.prefix)
	case dec.state == StateStopped:
		return fmt.Sprintf("The route for %v is a blackhole, and is kept while the Node is Unknown "+
			"since its machine may only be stopped", d.prefix)
	case dec.state == StateDefective:
		i := slices.IndexFunc(d.routes, func(r cloudprovider.Route) bool { return r.Defect != "" })
		return text.Line(fmt.Sprintf("The route for %v drops packets: %s", d.prefix, d.routes[i].Defect))
	case dec.hasWork():
		var steps []string
		for _, op := range dec.operations() {
			steps = append(steps, op.dryRunNotice(d).Message)
		}
		return strings.Join(steps, ". ")
	case dec.state == StateHeld && t.hold.unexplained[d]:
		return t.explainHold()
	case dec.state == StateHeld:
		return "The route leads to a Node whose Pod CIDR is malformed"
	case dec.state == StateExcluded:
		return "The Node is excluded"
	case dec.state == StateForeign && d.ours:
		return "The route leads to another cluster's machine"
	case dec.state == StateForeign:
		return "The destination is not inside the cluster CIDRs"
	default:
		return "The route delivers to its Node"
	}
}

func (t *table) explainHold() string {
	cause := fmt.Sprintf("Only %d match a Node", t.hold.matched)
	if len(t.nodes) == 0 {
		cause = "The cluster has no Nodes at all"
	}
	return fmt.Sprintf("Working routes that no Node accounts for are kept, %d of them. %s, so check that "+
		"the kubeconfig is for this cluster. If etcd was restored, restart the missing Nodes' kubelets so that "+
		"they register again. If those machines have left the cluster for good, terminate them or delete their "+
		"routes in the cloud", len(t.hold.unexplained), cause)
}

// describe names op's route, and for a delete says what is wrong with it.
func (op operation) describe(d *destination) string {
	if op.create {
		return fmt.Sprintf("route %v for node %s", d.prefix, op.owner.object.Name)
	}
	route := "route " + d.prefix.String()
	target := cmp.Or(op.route.Target.NodeName, op.route.Target.ProviderID)
	if target == "" && len(op.route.Target.Addresses) > 0 {
		target = op.route.Target.Addresses[0].Address
	}
	if target != "" {
		route += " to " + target
	}
	switch {
	case op.why == blackhole:
		return route + " (it is a blackhole)"
	case target == "":
		return route + " (it names no target)"
	case op.why == orphaned:
		return route + " (no Node has that Pod CIDR)"
	case op.why == outdated:
		return route + " (the Node's addresses have changed)"
	default:
		return fmt.Sprintf("%s (the Pod CIDR is now that of node %s)", route, op.owner.object.Name)
	}
}

func (op operation) dryRunNotice(d *destination) notice {
	if op.create {
		return normal(reasonWouldCreate, "Would create %s", op.describe(d))
	}
	return normal(reasonWouldDelete, "Would delete %s", op.describe(d))
}

// notice is news only if the error is.
func (f *failure) notice(d *destination) notice {
	n := warning(reasonDeleteFailed, "Could not delete %s: %v%s", f.op.describe(d), f.err, remedy(f.err))
	if f.op.create {
		n = warning(reasonCreateFailed, "Could not create %s: %v%s", f.op.describe(d), f.err, remedy(f.err))
	}
	if f.op.create && f.op.working {
		n.Message += ". The route that the Pod CIDR has now is kept; check that the kubeconfig is for this cluster, " +
			"and if that route is stale, delete it in the cloud"
	}
	n.Topic, n.Cause = events.Topic(d.prefix.String()), f.err.Error()
	return n
}

func remedy(err error) string {
	switch {
	case errors.Is(err, cloudprovider.ErrQuota):
		return "; raise the network's route quota or remove unused routes"
	case errors.Is(err, cloudprovider.ErrDenied):
		return "; grant the permission to the controller's cloud credentials"
	case errors.Is(err, cloudprovider.ErrThrottled):
		return "; if this lasts, raise the account's API rate limit or find what else uses it up"
	default:
		return ""
	}
}
