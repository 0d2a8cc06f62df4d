package gce

import "slices"

// linkNeeds finds what a resource stops working without, although Compute Engine
// would delete it: NAT, the default route and firewall rules.
func (s *survey) linkNeeds() {
	var services []*entry
	for _, e := range s.sorted {
		c := e.ref.collection
		if e.mayGo() && e.partOf == nil && (c == collectionRouters || c == collectionFirewalls || e.isDefaultRoute()) {
			services = append(services, e)
		}
	}
	for _, e := range s.sorted {
		var needs []*entry
		switch {
		case e.isDefaultRoute():
			needs = append(needs, s.nextHop(e))
		case e.ref.collection == collectionInstances:
			needs = append(needs, s.managerOf(e))
			fallthrough
		case e.ref.collection == collectionSubnetworks:
			for _, service := range services {
				if s.serves(service, e) {
					needs = append(needs, service)
				}
			}
		}
		whole := e.whole()
		whole.needs = append(whole.needs, slices.DeleteFunc(needs, func(needed *entry) bool { return !needed.mayGo() })...)
	}
}

func (e *entry) isDefaultRoute() bool {
	return e.route != nil && (e.route.DestRange == "0.0.0.0/0" || e.route.DestRange == "::/0")
}

// serves reports whether a router, firewall rule or route applies to an instance or subnetwork.
func (s *survey) serves(service, e *entry) bool {
	switch {
	case !slices.Contains(e.uses, service.network):
		return false
	case service.ref.collection == collectionRouters:
		inRegion := service.ref.location == e.ref.location || service.ref.location == regionOf(e.ref.location)
		return service.natsRegion && inRegion || slices.ContainsFunc(service.uses, func(r ref) bool {
			return r.collection == collectionSubnetworks && (r == e.ref || slices.Contains(e.uses, r))
		})
	case e.ref.collection != collectionInstances:
		return false
	case len(service.tags) > 0:
		return slices.ContainsFunc(service.tags, func(tag string) bool { return slices.Contains(e.tags, tag) })
	}
	// Others in a shared network have rules of their own, and only happen to match the cluster's.
	return service.route != nil || s.entries[service.network].owned()
}
