package awsserver

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// RouteTable is a route table. [Server.AddRouteTable] needs only VPCID.
type RouteTable struct {
	ID, VPCID string
	Tags      Tags
	// Subnets are associated with the table, for as long as they exist.
	Subnets []string
	// Main is set on the table that comes with a VPC.
	Main bool
	// Routes leaves out the local route.
	Routes []Route
}

// Route leads to one of an instance, an interface and a gateway.
type Route struct {
	Destination                        string
	InstanceID, InterfaceID, GatewayID string
	// Propagated means that a VPN gateway announced the route.
	Propagated bool
	// Blackhole is filled in.
	Blackhole bool
}

// AddRouteTable returns a new table's ID.
func (s *Server) AddRouteTable(table RouteTable) string {
	defer s.lock()()
	return s.addRouteTable(table)
}

func (s *Server) addRouteTable(table RouteTable) string {
	must(s.world.VPCs, table.VPCID)
	table.ID = s.newID("rtb")
	stored := clone(&table)
	stored.Routes, s.world.Tables[table.ID] = nil, stored
	for _, route := range table.Routes {
		s.seedRoute(stored, route)
	}
	return table.ID
}

// SetRoute adds or replaces a route, whatever the quota.
func (s *Server) SetRoute(tableID string, route Route) {
	defer s.lock()()
	s.seedRoute(must(s.world.Tables, tableID), route)
}

// seedRoute also turns off an instance's source/destination check, as a route's maker does.
func (s *Server) seedRoute(table *RouteTable, route Route) {
	s.putRoute(table, route)
	if instance := s.world.Instances[route.InstanceID]; instance != nil {
		if primary := s.world.Interfaces[instance.InterfaceID]; primary != nil {
			primary.Forwards = true
		}
	}
}

// Routes returns a table's routes by destination, without the local one.
func (s *Server) Routes(tableID string) map[string]Route {
	defer s.lock()()
	routes := map[string]Route{}
	for _, route := range must(s.world.Tables, tableID).Routes {
		routes[route.Destination] = s.world.shown(route)
	}
	return routes
}

// putRoute stores the interface that an instance stands for, as EC2 does.
func (s *Server) putRoute(table *RouteTable, route Route) {
	if route.InstanceID != "" {
		route.InterfaceID, route.InstanceID = must(s.world.Instances, route.InstanceID).InterfaceID, ""
	}
	if i := table.index(route.Destination); i >= 0 && !route.Propagated {
		table.Routes[i] = route
		return
	}
	table.Routes = append(table.Routes, route)
}

func (t *RouteTable) index(destination string) int {
	return slices.IndexFunc(t.Routes, func(r Route) bool { return r.Destination == destination && !r.Propagated })
}

// shown adds a route's instance and state. A route outlives its target, and
// then no longer names the instance.
func (w *world) shown(route Route) Route {
	if route.InterfaceID == "" {
		return route
	}
	eni := w.Interfaces[route.InterfaceID]
	if route.Blackhole = eni == nil || !eni.inUse(); !route.Blackhole && eni.InstanceID != "" {
		route.InstanceID, route.Blackhole = eni.InstanceID, w.Instances[eni.InstanceID].State == Stopped
	}
	return route
}

func routeFields(route Route) []node {
	destination, state, origin := "destinationCidrBlock", "active", "CreateRoute"
	if prefix, err := netip.ParsePrefix(route.Destination); err != nil {
		destination = "destinationPrefixListId"
	} else if prefix.Addr().Is6() {
		destination = "destinationIpv6CidrBlock"
	}
	if route.Blackhole {
		state = "blackhole"
	}
	if route.Propagated {
		origin = "EnableVgwRoutePropagation"
	} else if route.GatewayID == "local" {
		origin = "CreateRouteTable"
	}
	return []node{text(destination, route.Destination), text("state", state), text("origin", origin),
		text("instanceId", route.InstanceID), text("networkInterfaceId", route.InterfaceID),
		text(targetField(route.GatewayID), route.GatewayID)}
}

func (r *request) associated(table *RouteTable) []string {
	return slices.DeleteFunc(slices.Clone(table.Subnets), func(id string) bool {
		return r.world.Subnets[id] == nil && !r.opts.StaleAssociations
	})
}

func associationID(subnetID string) string {
	return "rtbassoc" + strings.TrimPrefix(subnetID, "subnet")
}

func disassociateRouteTable(r *request) ([]node, *refusal) {
	id := r.form.Get("AssociationId")
	for _, table := range r.world.Tables {
		if i := slices.IndexFunc(table.Subnets, func(subnet string) bool { return associationID(subnet) == id }); i >= 0 {
			table.Subnets = slices.Delete(table.Subnets, i, i+1)
			return done()
		}
	}
	return nil, refuse("InvalidAssociationID.NotFound", "The association ID '%s' does not exist", id)
}

func describeRouteTables(r *request) ([]node, *refusal) {
	return listing[RouteTable]{set: "routeTableSet", idFilter: "route-table-id", maxPage: 100,
		tags: func(t *RouteTable) Tags { return t.Tags },
		fields: func(t *RouteTable) []node {
			associations := set("associationSet", r.associated(t), func(id string) []node {
				return []node{text("routeTableAssociationId", associationID(id)), text("subnetId", id), flag("main", false)}
			})
			associations.children = append(associations.children, when(t.Main, element("item", flag("main", true))))
			routes := append([]Route{{Destination: VPCRange, GatewayID: "local"}}, t.Routes...)
			return []node{text("routeTableId", t.ID), text("vpcId", t.VPCID), t.Tags.set(), associations,
				set("routeSet", routes, func(route Route) []node { return routeFields(r.world.shown(route)) })}
		},
	}.serve(r, r.world.Tables)
}

func (r *request) namedTable() (*RouteTable, *refusal) {
	return find(r, r.world.Tables, "RouteTableId", "InvalidRouteTableID.NotFound")
}

func deleteRouteTable(r *request) ([]node, *refusal) {
	table, err := r.namedTable()
	if err != nil {
		return nil, err
	}
	if table.Main || len(r.associated(table)) > 0 {
		return nil, dependencyViolation(table.ID)
	}
	delete(r.world.Tables, table.ID)
	return done()
}

func (r *request) namedEntry() (*RouteTable, netip.Prefix, *refusal) {
	ipv4, ipv6 := r.form.Get("DestinationCidrBlock"), r.form.Get("DestinationIpv6CidrBlock")
	destination, bad := netip.ParsePrefix(cmp.Or(ipv4, ipv6))
	if bad != nil || destination.Addr().Is4() != (ipv4 != "") {
		return nil, destination, refuse("InvalidParameterValue", "Value (%s) for the destination is invalid", cmp.Or(ipv4, ipv6))
	}
	table, err := r.namedTable()
	return table, destination, err
}

func (r *request) namedRoute() (*RouteTable, Route, *refusal) {
	table, destination, err := r.namedEntry()
	if err != nil {
		return nil, Route{}, err
	}
	var eni *Interface
	switch byInstance := r.form.Has("InstanceId"); {
	case byInstance == r.form.Has("NetworkInterfaceId"):
		err = refuse("InvalidParameterCombination", "The request must contain exactly one target")
	case byInstance:
		eni, err = r.soleInterface(false)
	default:
		eni, err = r.namedInterface()
	}
	switch {
	case err != nil:
		return nil, Route{}, err
	case eni.VPCID != table.VPCID:
		return nil, Route{}, refuse("InvalidParameterValue",
			"route table %s and interface %s belong to different networks", table.ID, eni.ID)
	case eni.InstanceID != "" && r.world.Instances[eni.InstanceID].State == Pending:
		return nil, Route{}, refuse("IncorrectInstanceState", "The instance '%s' is not running", eni.InstanceID)
	}
	return table, Route{Destination: destination.Masked().String(), InterfaceID: eni.ID}, nil
}

func createRoute(r *request) ([]node, *refusal) {
	table, route, err := r.namedRoute()
	if err != nil {
		return nil, err
	}
	if table.index(route.Destination) >= 0 || route.Destination == VPCRange {
		return nil, refuse("RouteAlreadyExists", "The route identified by %s already exists.", route.Destination)
	}
	used := 0
	for _, other := range table.Routes {
		if !other.Propagated && strings.Contains(other.Destination, ":") == strings.Contains(route.Destination, ":") {
			used++
		}
	}
	if used >= r.opts.RouteQuota {
		return nil, refuse("RouteLimitExceeded", "The maximum number of routes has been reached.")
	}
	r.putRoute(table, route)
	return done()
}

// replaceRoute can also take over the local route, as on EC2.
func replaceRoute(r *request) ([]node, *refusal) {
	table, route, err := r.namedRoute()
	if err != nil {
		return nil, err
	}
	if table.index(route.Destination) < 0 && route.Destination != VPCRange {
		return nil, refuse("InvalidParameterValue",
			"There is no route defined for '%s' in the route table. Use CreateRoute instead.", route.Destination)
	}
	r.putRoute(table, route)
	return done()
}

func deleteRoute(r *request) ([]node, *refusal) {
	table, destination, err := r.namedEntry()
	if err != nil {
		return nil, err
	}
	i := table.index(destination.String())
	if i < 0 {
		return nil, refuse("InvalidRoute.NotFound", "no route with destination %s in route table %s", destination, table.ID)
	}
	if table.Routes = slices.Delete(table.Routes, i, i+1); len(table.Routes) == 0 {
		table.Routes = nil
	}
	return done()
}
