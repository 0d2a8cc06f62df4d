package inspection

import (
	"net/netip"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/routes"
)

// routeLimit is how many routes a cloud allows.
type routeLimit struct {
	routes    int
	perFamily bool
	source    string
}

// usualLimit is that of an account that has not asked for more, or zero if unknown.
func usualLimit(provider string) routeLimit {
	switch provider {
	case "aws":
		return routeLimit{routes: 500, perFamily: true, source: `the default of "Routes per route table"`}
	case "gce":
		// Google sets this quota for each project, and 200 is at the low end.
		return routeLimit{routes: 200, source: "assumed for STATIC_ROUTES_PER_NETWORK"}
	}
	return routeLimit{}
}

func quotas(provider string, opts Options, destinations []routes.DestinationReport) (found []Quota) {
	limit := usualLimit(provider)
	if opts.RouteQuota > 0 {
		limit.routes, limit.source = opts.RouteQuota, "--route-quota"
	}
	if limit.routes == 0 {
		return nil
	}
	var families []string
	for _, cidr := range opts.Routes.ClusterCIDRs {
		families = append(families, limit.familyOf(cidr))
	}
	slices.Sort(families)
	for _, family := range slices.Compact(families) {
		q := Quota{Family: family, Limit: limit.routes, Source: limit.source}
		for _, d := range destinations {
			if limit.familyOf(d.Destination) == family {
				q.Used, q.Needed = q.Used+slotsOf(d.Routes), q.Needed+slotsAfter(d)
			}
		}
		q.Headroom = q.Limit - q.Needed
		found = append(found, q)
	}
	return found
}

func (l routeLimit) familyOf(p netip.Prefix) string {
	switch {
	case !l.perFamily:
		return "All"
	case p.Addr().Is4():
		return "IPv4"
	}
	return "IPv6"
}

// slotsOf counts partial routes as one, since each is in other tables.
func slotsOf(listed []cloudprovider.Route) int {
	partial := len(only(listed, func(r cloudprovider.Route) bool { return r.Partial }))
	return len(listed) - partial + min(partial, 1)
}

func slotsAfter(d routes.DestinationReport) int {
	slots := min(slotsOf(d.Routes), len(d.Routes)-len(d.Delete))
	if d.Create {
		return max(slots, 1)
	}
	return slots
}
