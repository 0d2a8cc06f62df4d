package gceserver

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
)

var nameSyntax = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)

func (s *Server) insertRoute(req *request) (Link, effect, *Error) {
	route := &Resource{Priority: 1000}
	if err := json.Unmarshal(req.body, route); err != nil || req.collection != "routes" {
		return "", nil, invalid("The server cannot insert this into %s: %v", req.collection, err)
	}
	self := req.target + Link("/"+route.Name)
	route.Network, route.NextHopInstance = route.Network.in(req.project), route.NextHopInstance.in(req.project)
	destination, err := netip.ParsePrefix(route.DestRange)
	switch hop := route.NextHopInstance; {
	case !nameSyntax.MatchString(route.Name):
		return "", nil, invalid("Invalid value for field 'resource.name': '%s'", route.Name)
	case err != nil || destination != destination.Masked():
		return "", nil, invalid("Invalid value for field 'resource.destRange': '%s'", route.DestRange)
	case (hop == "") == (route.NextHopIP == ""):
		return "", nil, invalid("A route needs exactly one next hop")
	case route.Network.project() != req.project, hop != "" && hop.project() != req.project:
		return "", nil, invalid("Cross-project references for this resource are not allowed")
	case s.resources[route.Network] == nil:
		return "", nil, notFound(route.Network)
	case s.resources[self] != nil || s.busy(self):
		return "", nil, &Error{
			Status:  409,
			Reason:  "alreadyExists",
			Message: fmt.Sprintf("The resource '%s' already exists", self),
		}
	}
	route.DestRange = destination.String()
	return self, func() *Error {
		if hop := route.NextHopInstance; hop != "" && s.resources[hop] == nil {
			return notFound(hop)
		}
		if quota := s.behavior.RouteQuota; quota > 0 && s.countRoutes(route.Network) >= quota {
			return &Error{
				Status:  403,
				Code:    "QUOTA_EXCEEDED",
				Message: fmt.Sprintf("Quota 'STATIC_ROUTES_PER_NETWORK' exceeded. Limit: %d.0", quota),
			}
		}
		s.put(self, route)
		return nil
	}, nil
}

func (s *Server) countRoutes(network Link) (n int) {
	for l, r := range s.resources {
		if l.Collection() == "routes" && r.Network == network {
			n++
		}
	}
	return n
}

// nextHopFault returns the warning of a route that does not deliver.
func (s *Server) nextHopFault(route *Resource) string {
	if route.NextHopIP != "" {
		for l, r := range s.resources {
			// Google does not say whether the check sees a service project's instances,
			// so this assumes the worse.
			if l.project() == route.SelfLink.project() && slices.ContainsFunc(r.NetworkInterfaces, func(nic Interface) bool {
				return nic.Network == route.Network && (nic.NetworkIP == route.NextHopIP || nic.IPv6Address == route.NextHopIP)
			}) {
				return ""
			}
		}
		return "NEXT_HOP_ADDRESS_NOT_ASSIGNED"
	}
	switch instance := s.resources[route.NextHopInstance]; {
	case route.NextHopInstance == "":
		return ""
	case instance == nil:
		return "NEXT_HOP_INSTANCE_NOT_FOUND"
	case instance.Status != "RUNNING":
		return "NEXT_HOP_NOT_RUNNING"
	case !instance.CanIPForward:
		return "NEXT_HOP_CANNOT_IP_FORWARD"
	case !slices.Contains(instance.uses(), route.Network):
		return "NEXT_HOP_INSTANCE_NOT_ON_NETWORK"
	}
	return ""
}
