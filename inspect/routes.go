package inspect

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/routes"
)

func (in *inspection) inspectRoutes(ctx context.Context) (err error) {
	capability := in.cloud.Capabilities().Routes
	if capability == nil || len(in.opts.ClusterCIDRs) == 0 {
		return nil
	}
	var listed []cloudprovider.Route
	persist(ctx, func() bool {
		listed, err = capability.ListRoutes(ctx, cloudprovider.ListRoutesRequest{ClusterName: in.opts.ClusterName})
		return mayPass(err)
	})
	if err != nil {
		return fmt.Errorf("read the routes: %w", err)
	}
	plan, err := routes.Plan(objectsOf(in.nodes), listed, in.opts.forRoutes())
	if err != nil {
		return err
	}
	in.report.RoutesChecked = true
	in.report.RouteQuotas = in.quotas(plan.Destinations)

	claimed := map[netip.Prefix]routes.DestinationReport{}
	for _, d := range plan.Destinations {
		switch {
		case d.Node != "":
			claimed[d.Destination] = d
		case d.State == routes.StateForeign:
			in.report.ForeignRoutes = append(in.report.ForeignRoutes, describeRoute(d))
		default:
			in.report.OrphanRoutes = append(in.report.OrphanRoutes, describeRoute(d))
		}
	}
	for _, n := range plan.Nodes {
		in.byName[n.Name].addRoutes(n, claimed)
	}
	return nil
}

func (s *subject) addRoutes(n routes.NodeReport, claimed map[netip.Prefix]routes.DestinationReport) {
	add := func(f finding) {
		f.Controller = names.NodeRouteController
		s.add(f)
	}
	problems := n.Problems
	for _, destination := range n.Destinations {
		d := claimed[destination]
		if d.Node != n.Name {
			d = routes.DestinationReport{
				Destination: destination,
				Routes:      d.Routes,
				State:       routes.StateContested,
				Message:     "The Pod CIDR belongs to node " + d.Node,
			}
		}
		route := describeRoute(d)
		if obstacle := s.routeObstacle(); d.Create && obstacle != "" {
			route.Why += ", which is likely to fail: " + obstacle
			if slices.ContainsFunc(d.Delete, func(r cloudprovider.Route) bool { return !r.Blackhole }) {
				route.Why += ". A working route is kept until its replacement can be made"
			}
		}
		s.entry.Routes = append(s.entry.Routes, route)
		if d.State != routes.StateContested { // That is one of the problems, which have the remedy too.
			step := Step{Action: route.Action, Reason: route.State, Why: route.Why, Differs: route.Differs}
			add(finding{Step: step, routine: d.State == routes.StateRouted})
			problems = only(problems, func(problem string) bool { return problem != d.Message })
		}
	}
	for _, problem := range problems {
		add(finding{Step: Step{Action: ActionWarn, Why: problem, Differs: true}})
	}
	if status := n.SetNetworkUnavailable; status != "" {
		step := Step{
			Action:  ActionMarkUnroutable,
			Why:     fmt.Sprintf("Would set the condition NetworkUnavailable to %s", status),
			Differs: true,
		}
		if status == v1.ConditionFalse {
			step.Action = ActionMarkRoutable
		}
		add(finding{Step: step})
	}
}

func describeRoute(d routes.DestinationReport) Route {
	route := Route{Destination: d.Destination, State: string(d.State), Targets: []Target{}, Action: ActionNone, Why: d.Message}
	if d.State == routes.StateStopped {
		route.State = "Blackhole" // Beside the instance's state, "Stopped" would mislead.
	}
	switch {
	case d.Create && len(d.Delete) > 0:
		route.Action = ActionReplaceRoute
	case d.Create:
		route.Action = ActionCreateRoute
	case len(d.Delete) > 0:
		route.Action = ActionDeleteRoute
	}
	troubles := []routes.State{routes.StateHeld, routes.StateContested, routes.StateDefective}
	route.Differs = route.Action != ActionNone || slices.Contains(troubles, d.State)
	for _, r := range d.Routes {
		route.Targets = append(route.Targets, describeTarget(r))
	}
	return route
}

func describeTarget(r cloudprovider.Route) Target {
	target := Target{Node: r.Target.NodeName, ProviderID: r.Target.ProviderID, Blackhole: r.Blackhole, Partial: r.Partial}
	if len(r.Target.Addresses) > 0 {
		target.Address = r.Target.Addresses[0].Address
	}
	return target
}

// routeObstacle says why a new route could not deliver to the Node, if the lookup
// shows that. The route controller tries all the same.
func (s *subject) routeObstacle() string {
	switch s.Instance.State {
	case cloudprovider.InstanceForeign:
		return "the machine is foreign; select the Node with --exclude-nodes or the option ExcludeNodes"
	case cloudprovider.InstanceStopped, cloudprovider.InstanceGone:
		return "the machine is " + s.fate()
	}
	return ""
}
