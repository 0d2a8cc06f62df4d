package gce

import "slices"

func (s *survey) findHosts() {
	s.hosts = map[hop]*entry{}
	for _, e := range s.sorted {
		for _, at := range e.addresses {
			if at.ip.IsValid() {
				s.hosts[at] = e
			}
		}
	}
}

// nextHop returns the instance that a route leads to, by its name or its address, or nil.
func (s *survey) nextHop(route *entry) *entry {
	if r := route.route; r.NextHopIp != "" {
		return s.hosts[hopAt(r.Network, r.NextHopIp)]
	}
	return s.entries[linkTo(route.route.NextHopInstance)]
}

// mayLeadToAnotherProject reports whether a route to none of the project's instances may
// still work. The service projects of a Shared VPC all keep their routes in its host
// project, and a route's warnings are not known to cover their instances.
func (s *survey) mayLeadToAnotherProject(route *entry) bool {
	return s.home.sharedVPC() && route.route.NextHopIp != "" && !slices.Contains(s.Known, route.resourceRef())
}
