package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// routes keeps each route in every one of the cluster's tables.
type routes struct {
	ec2       *ec2.Client
	instances *instances
	tables    *tableFinder

	// written holds the instance that we last pointed an entry at, or "" if we
	// deleted it or do not know. Reads lag, so it outranks them.
	written memo[tableEntry, string]
	// unfinished holds the destinations whose create stopped part of the way.
	// The next one goes on from there, or throttling could starve the last table.
	unfinished memo[netip.Prefix, struct{}]
	// forwarding holds when we turned each instance's source/destination check off.
	forwarding memo[string, time.Time]
}

type tableEntry struct {
	tableID     string
	destination netip.Prefix
}

func newRoutes(client *ec2.Client, instances *instances, tables *tableFinder) *routes {
	return &routes{
		ec2: client, instances: instances, tables: tables,
		written:    newMemo[tableEntry, string](briefly),
		unfinished: newMemo[netip.Prefix, struct{}](briefly),
		forwarding: newMemo[string, time.Time](forADay),
	}
}

// A handle is "DESTINATION via HOP", so that a delete can tell its route from a
// later one. It is a RouteName in order to survive upstream's Route.Name.
const via = " via "

func handleOf(destination netip.Prefix, hop string) cloudprovider.RouteName {
	return cloudprovider.RouteName(destination.String() + via + cmp.Or(hop, "nothing"))
}

// hopOf returns "" for a route that does not say where it leads.
func hopOf(route cloudprovider.Route) string {
	if route.Handle != nil {
		if _, hop, ok := strings.Cut(route.Handle.String(), via); ok {
			return hop
		}
	}
	id, _, _ := parseProviderID(route.Target.ProviderID)
	return id
}

// ListRoutes implements [cloudprovider.Routes].
func (r *routes) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	tables, err := r.tables.read(ctx, req.ClusterName)
	if err != nil {
		return nil, err
	}
	type variant struct {
		destination netip.Prefix
		hop         string
		blackhole   bool
	}
	holders := map[variant][]tableRoute{}
	var targets []string
	for _, table := range tables {
		for destination, route := range table.routes {
			if route = r.resolve(route); route.mayBePodRoute() {
				v := variant{destination, route.hop(), route.blackhole}
				holders[v] = append(holders[v], route)
				targets = append(targets, route.instanceID)
			}
		}
	}
	nodes, err := r.instances.identify(ctx, forADay, targets)
	if err != nil {
		return nil, fmt.Errorf("name the routes' targets: %w", err)
	}
	foreign, err := r.foreign(ctx, req.ClusterName, forADay, slices.Collect(maps.Keys(nodes))...)
	if err == nil {
		// Somebody may have corrected the tags.
		foreign, err = r.foreign(ctx, req.ClusterName, briefly, slices.Collect(maps.Keys(foreign))...)
	}
	if err != nil {
		return nil, fmt.Errorf("tell whose the routes' targets are: %w", err)
	}
	variants := slices.SortedFunc(maps.Keys(holders), func(a, b variant) int {
		return cmp.Or(a.destination.Compare(b.destination), cmp.Compare(a.hop, b.hop))
	})
	return mapSlice(variants, func(v variant) cloudprovider.Route {
		// A create turns the check off, so it completes such a route too.
		dropped := slices.ContainsFunc(holders[v], func(held tableRoute) bool { return r.drops(nodes[v.hop], held) })
		route := cloudprovider.Route{
			Destination: v.destination, Handle: handleOf(v.destination, v.hop),
			Blackhole: v.blackhole, Partial: len(holders[v]) < len(tables) || dropped, Foreign: foreign[v.hop] != nil,
		}
		if instanceIDSyntax.MatchString(v.hop) {
			route.Target = nodeIdentity{name: nodes[v.hop].name, instanceID: v.hop}.target()
		}
		return route
	}), nil
}

// resolve adds the instance to a route that shows only an interface we know.
func (r *routes) resolve(route tableRoute) tableRoute {
	if route.instanceID == "" && route.interfaceID != "" {
		node, _ := r.instances.nodes.get(route.interfaceID)
		route.instanceID = node.instanceID
	}
	return route
}

// identify names the Nodes of instances, which stock controllers match routes by.
// It asks about those not described within maxAge, and leaves out what EC2 lacks.
func (s *instances) identify(ctx context.Context, maxAge time.Duration, ids []string) (map[string]nodeIdentity, error) {
	nodes := make(map[string]nodeIdentity, len(ids))
	var unknown []instanceKey
	for _, id := range ids {
		if node, ok := s.nodes.get(id); ok && node.name != "" && time.Since(node.described) < maxAge {
			nodes[id] = node
		} else if id != "" {
			unknown = append(unknown, instanceKey{id: id})
		}
	}
	if len(unknown) == 0 {
		return nodes, nil
	}
	answers, err := s.forLookups.get(ctx, unknown...)
	if err != nil {
		return nil, err
	}
	for _, key := range unknown {
		if answer := answers[key]; answer.err != nil {
			return nil, answer.err
		} else if len(answer.instances) > 0 {
			nodes[key.id] = s.remember("", answer.instances[0])
		}
	}
	return nodes, nil
}

// CreateRoute implements [cloudprovider.Routes]. It replaces a route that leads
// elsewhere, if mayReplace agrees. When it fails, some tables may have the route.
func (r *routes) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	if req.Destination = req.Destination.Masked(); !req.Destination.IsValid() {
		return cloudprovider.Route{}, errorOfKind(cloudprovider.ErrInvalid, "the route has no destination")
	}
	tables, err := r.tables.recent(ctx, req.ClusterName)
	if err != nil {
		return cloudprovider.Route{}, err
	}
	for _, table := range tables {
		if table.routes[req.Destination].local {
			return cloudprovider.Route{}, errorOfKind(cloudprovider.ErrInvalid,
				"%s is the range of %s itself; use a cluster CIDR outside the VPC", req.Destination, table.vpcID)
		}
	}
	hop, err := r.instances.nextHop(ctx, req.ClusterName, req.Target)
	if err != nil {
		return cloudprovider.Route{}, err
	}
	if vpcID := tables[0].vpcID; hop.vpcID != "" && hop.vpcID != vpcID {
		return cloudprovider.Route{}, errorOfKind(cloudprovider.ErrInvalid,
			"instance %s is in %s, and the route tables are in %s; check the kubeconfig and the cloud config",
			hop.instanceID, hop.vpcID, vpcID)
	}
	node := r.instances.name(hop, req.Target.NodeName)
	foreign, err := r.foreign(ctx, req.ClusterName, forADay, node.instanceID)
	if err != nil {
		return cloudprovider.Route{}, err
	}
	err = r.create(ctx, req, tables, hop)
	if _, ambiguous := refusedWith(err, "InvalidInstanceID"); ambiguous && !hop.severalInterfaces && hop.interfaceID != "" {
		// The instance has gained an interface since it was described.
		hop.severalInterfaces = true
		err = r.create(ctx, req, tables, hop)
	}
	if err != nil {
		r.unfinished.put(req.Destination, struct{}{})
		if !errors.Is(err, cloudprovider.ErrThrottled) {
			r.instances.hops.forget(hop.instanceID)
			r.tables.last.forget(req.ClusterName)
		}
		return cloudprovider.Route{}, err
	}
	r.unfinished.forget(req.Destination)
	return cloudprovider.Route{
		Destination: req.Destination,
		Target:      node.target(),
		Blackhole:   hop.state == types.InstanceStateNameStopped,
		Foreign:     foreign[hop.instanceID] != nil,
		Handle:      handleOf(req.Destination, hop.instanceID),
	}, nil
}

func (r *routes) create(ctx context.Context, req cloudprovider.CreateRouteRequest, tables []routeTable, hop nextHop) error {
	if err := r.forward(ctx, hop); err != nil {
		return err
	}
	resumed := r.unfinished.has(req.Destination)
	read := sync.OnceValues(func() ([]routeTable, error) { return r.tables.current(ctx, req.ClusterName) })
	// A route that must stay in the last table also keeps ours out of the first.
	for _, table := range tables {
		if holder, shown := table.routes[req.Destination]; shown && !hop.takes(holder) {
			if _, _, err := r.checkHolder(ctx, req, table.id, hop, read); err != nil {
				return fmt.Errorf("route table %s: %w", table.id, err)
			}
		}
	}
	for _, table := range tables {
		entry := tableEntry{table.id, req.Destination}
		if last, _ := r.written.get(entry); resumed && last == hop.instanceID {
			continue
		}
		err := r.add(ctx, entry, hop)
		if errors.Is(err, cloudprovider.ErrAlreadyExists) {
			err = r.takeOver(ctx, req, entry, hop, read)
		}
		if err != nil {
			if cloudprovider.KindOf(err) == nil {
				r.written.put(entry, "")
			}
			return fmt.Errorf("route table %s: %w", table.id, err)
		}
		r.written.put(entry, hop.instanceID)
	}
	return nil
}

func (r *routes) add(ctx context.Context, entry tableEntry, hop nextHop) error {
	in := &ec2.CreateRouteInput{RouteTableId: &entry.tableID}
	in.DestinationCidrBlock, in.DestinationIpv6CidrBlock = destinationFields(entry.destination)
	in.InstanceId, in.NetworkInterfaceId = hop.targetFields()
	out, err := r.ec2.CreateRoute(ctx, in)
	if err == nil && out.Return != nil && !*out.Return {
		return errors.New("EC2 answered CreateRoute with false")
	}
	return err
}

// checkHolder returns a table's present route, or an error if that must stay.
func (r *routes) checkHolder(ctx context.Context, req cloudprovider.CreateRouteRequest, tableID string, hop nextHop,
	read func() ([]routeTable, error),
) (holder tableRoute, shown bool, err error) {
	tables, err := read()
	if i := slices.IndexFunc(tables, func(t routeTable) bool { return t.id == tableID }); i >= 0 {
		holder, shown = tables[i].routes[req.Destination]
	}
	if err != nil || !shown {
		return holder, false, err
	}
	return holder, true, r.mayReplace(ctx, req, holder, hop)
}

// takeOver makes an entry that exists lead to hop.
func (r *routes) takeOver(ctx context.Context, req cloudprovider.CreateRouteRequest, entry tableEntry, hop nextHop,
	read func() ([]routeTable, error),
) error {
	holder, shown, err := r.checkHolder(ctx, req, entry.tableID, hop, read)
	if err != nil {
		return err
	}
	if !shown {
		return errorOfKind(cloudprovider.ErrConflict, "EC2 has a route to %s and does not show it yet", entry.destination)
	}
	if last, _ := r.written.get(entry); last != "" && last != hop.instanceID {
		// The read may not show our own last write yet.
		if err := r.mayReplace(ctx, req, tableRoute{instanceID: last, blackhole: holder.blackhole}, hop); err != nil {
			return err
		}
	} else if hop.takes(holder) && (!holder.blackhole || hop.state == types.InstanceStateNameStopped) {
		return nil
	}

	in := &ec2.ReplaceRouteInput{RouteTableId: &entry.tableID}
	in.DestinationCidrBlock, in.DestinationIpv6CidrBlock = destinationFields(entry.destination)
	in.InstanceId, in.NetworkInterfaceId = hop.targetFields()
	if _, err = r.ec2.ReplaceRoute(ctx, in); !errors.Is(err, cloudprovider.ErrDenied) {
		return err
	}
	// The vendor's policy lacks ReplaceRoute.
	if err := r.remove(ctx, entry); err != nil {
		return err
	}
	return r.add(ctx, entry, hop)
}

// DeleteRoute implements [cloudprovider.Routes]. EC2 deletes by destination
// alone, so it first checks in each table that no other route has taken over.
func (r *routes) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	destination, hop := req.Route.Destination.Masked(), hopOf(req.Route)
	if !destination.IsValid() {
		return errorOfKind(cloudprovider.ErrInvalid, "the route has no destination")
	}
	tables, err := r.tables.current(ctx, req.ClusterName)
	if err != nil {
		return err
	}
	tables = slices.DeleteFunc(slices.Clone(tables), func(t routeTable) bool { return !r.holds(t, destination, hop) })
	holderIn := func(t routeTable) string { return r.resolve(t.routes[destination]).instanceID }
	foreign, err := r.foreign(ctx, req.ClusterName, briefly, mapSlice(tables, holderIn)...)
	if err != nil {
		return err
	}
	for _, table := range tables {
		if reason := foreign[holderIn(table)]; reason != nil {
			if hop != "" && hop != holderIn(table) {
				continue // The route to delete is gone, and another cluster's has its place.
			}
			return errorOfKind(cloudprovider.ErrInvalid, "the route to %s stays: %w", destination, reason)
		}
		if err := r.remove(ctx, tableEntry{table.id, destination}); err != nil {
			return fmt.Errorf("route table %s: %w", table.id, err)
		}
	}
	return nil
}

// holds reports whether deleting a table's entry for destination can only remove
// the route through hop, or one that carries nothing.
func (r *routes) holds(table routeTable, destination netip.Prefix, hop string) bool {
	holder, shown := table.routes[destination]
	if holder = r.resolve(holder); shown && !holder.mayBePodRoute() {
		return false
	}
	if last, _ := r.written.get(tableEntry{table.id, destination}); last != "" && hop != "" {
		// Once an instance is terminated, its routes show only its interface.
		node, _ := r.instances.nodes.get(last)
		return hop == last || hop == node.interfaceID
	}
	// One that is not shown may be too new to show.
	return !shown || hop == "" || holder.blackhole || holder.instanceID == hop || holder.interfaceID == hop
}

func (r *routes) remove(ctx context.Context, entry tableEntry) error {
	err := ignoreNotFound(deleteRoute(ctx, r.ec2, entry.tableID, entry.destination))
	if cloudprovider.KindOf(err) == nil {
		r.written.put(entry, "")
	}
	return err
}
