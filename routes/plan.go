package routes

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Plan says what the controller would do about the given Nodes and routes, and
// why. Both lists must be complete. It makes no calls and does not change its
// arguments. Of the options it reads ClusterCIDRs and ExcludeNodes.
//
// The controller also asks the cloud. It gives up a working route only for a
// replacement that can be made, and holds none whose machine is gone.
func Plan(nodes []*v1.Node, routes []cloudprovider.Route, opts Options) (Report, error) {
	opts, err := opts.complete()
	if err != nil {
		return Report{}, err
	}
	if i := slices.Index(nodes, nil); i >= 0 {
		return Report{}, fmt.Errorf("nodes[%d] is nil; pass only Nodes", i)
	}
	opts.DryRun = true
	t := newTable(opts)
	t.setAllNodes(nodes, moment{})
	t.absorb(listing{began: moment{listings: 1}, routes: routes}, time.Time{})
	return t.report(), nil
}

// Report is the difference between a cluster and its routes.
type Report struct {
	// Destinations has every Pod CIDR and every listed destination, in address order.
	Destinations []DestinationReport
	// Nodes has every Node, in name order.
	Nodes []NodeReport
}

// DestinationReport is the decision about one range.
type DestinationReport struct {
	// Destination is the range, with no host bits set.
	Destination netip.Prefix
	// Node names the Node that the range belongs to, if any.
	Node string
	// State sums the decision up.
	State State
	// Message explains it to people. Its wording may change.
	Message string
	// Routes are all the routes that the cloud has for the range.
	Routes []cloudprovider.Route
	// Delete holds those of Routes that are to go.
	Delete []cloudprovider.Route
	// Create means that Node is to get a route, once Delete is done.
	Create bool
}

// NodeReport is the decision about one Node.
type NodeReport struct {
	// Name is the Node's name.
	Name string
	// Destinations are its well-formed Pod CIDRs.
	Destinations []netip.Prefix
	// Excluded means that [Options.ExcludeNodes] selects it.
	Excluded bool
	// Routable means that it has Pod CIDRs, and a route delivers each to it. It
	// is false for an excluded Node, whose routes are not judged.
	Routable bool
	// SetNetworkUnavailable is the status to write to that condition before any
	// route has changed, or empty to leave the condition as it is.
	SetNetworkUnavailable v1.ConditionStatus
	// Problems says what an operator has to mend, in the words of the Events.
	Problems []string
}

// State sums up a destination. Later releases may add states.
type State string

const (
	// StateRouted means that the range is delivered to its Node.
	StateRouted State = "Routed"
	// StateMissing means that the Node is to get a route, or a better one.
	StateMissing State = "Missing"
	// StateStale means that routes are to be deleted, and none created.
	StateStale State = "Stale"
	// StateStopped means that the route is a blackhole, and stays because its
	// Node is Unknown: the machine may only be stopped.
	StateStopped State = "Stopped"
	// StateUnverified means that nothing shows yet whether the route is right.
	StateUnverified State = "Unverified"
	// StateContested means that the Node cannot have the range, which overlaps
	// another Node's or is taken by a route that is not ours.
	StateContested State = "Contested"
	// StateDefective means that the route drops packets, and so would a new one.
	// See [cloudprovider.Route.Defect].
	StateDefective State = "Defective"
	// StateHeld means that a route which no Node accounts for stays, because the
	// list of Nodes is in doubt.
	StateHeld State = "Held"
	// StateExcluded means that the range or its route is an excluded Node's.
	StateExcluded State = "Excluded"
	// StateForeign means that the range is no Node's, and that it or its route is
	// not the cluster's.
	StateForeign State = "Foreign"
)

func (t *table) report() (report Report) {
	for _, d := range t.sortedDestinations() {
		if !d.isClaimed() && len(d.routes) == 0 {
			continue
		}
		dec := t.decide(d)
		entry := DestinationReport{
			Destination: d.prefix, State: dec.state, Message: t.explain(d, dec),
			Routes: slices.Clone(d.routes), Create: dec.create,
		}
		if dec.owner != nil {
			entry.Node = dec.owner.object.Name
		}
		for _, r := range dec.remove {
			entry.Delete = append(entry.Delete, r.route)
		}
		report.Destinations = append(report.Destinations, entry)
	}
	for _, n := range t.sortedNodes() {
		reach := t.reach(n)
		entry := NodeReport{
			Name: n.object.Name, Excluded: n.excluded, Routable: reach == routable,
			SetNetworkUnavailable: n.statusToWrite(reach),
		}
		for _, d := range n.claims {
			entry.Destinations = append(entry.Destinations, d.prefix)
		}
		for _, problem := range t.problems(n) {
			entry.Problems = append(entry.Problems, problem.Message)
		}
		report.Nodes = append(report.Nodes, entry)
	}
	return report
}
