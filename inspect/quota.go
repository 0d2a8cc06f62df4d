package inspect

import (
	"net/netip"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/routes"
)

// quotas compares the routes with the provider's quota, or with that of the options.
func (in *inspection) quotas(destinations []routes.DestinationReport) (found []Quota) {
	quota := in.cloud.Capabilities().RouteQuota
	if in.opts.RouteQuota > 0 {
		quota.Limit, quota.Source = in.opts.RouteQuota, "the option RouteQuota"
	}
	if quota.Limit == 0 {
		return nil
	}
	var families []string
	for _, cidr := range in.opts.ClusterCIDRs {
		families = append(families, familyOf(quota, cidr))
	}
	slices.Sort(families)
	for _, family := range slices.Compact(families) {
		q := Quota{Family: family, Limit: quota.Limit, Source: quota.Source}
		for _, d := range destinations {
			if familyOf(quota, d.Destination) == family {
				q.Used, q.Needed = q.Used+slotsOf(d.Routes), q.Needed+slotsAfter(d)
			}
		}
		q.Headroom = q.Limit - q.Needed
		found = append(found, q)
	}
	return found
}

func familyOf(quota cloudprovider.RouteQuota, p netip.Prefix) string {
	switch {
	case !quota.PerFamily:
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
