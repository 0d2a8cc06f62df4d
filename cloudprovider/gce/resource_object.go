package gce

import (
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

// object is what teardown needs to know of a resource of any type.
type object struct {
	Description string
	Labels      map[string]string
	// uses is what cannot be deleted while the resource exists. Other links, such
	// as a route's next hop or a pool's instances, may dangle.
	uses []ref
	// users is set for disks and addresses.
	users []string
	// network is the network that the resource names, or that of its first interface.
	network ref
	// tags are an instance's network tags, or those that a firewall or route applies to.
	tags []string

	// Instances and templates.
	protected bool
	disks     []*compute.AttachedDisk
	// addresses are an instance's, on its networks.
	addresses []hop
	// createdBy is the managed group that made an instance, which may have left it since.
	createdBy ref
	// clusterName is the cluster's whole name, which kOps puts into the metadata.
	clusterName string

	// instanceGroup is the plain group that belongs to a managed one.
	instanceGroup ref
	// stateful means that a managed group can delete disks whose auto-delete is off.
	stateful bool

	// pooled are the instances that a target pool sends traffic to.
	pooled []string
	// source is the disk that a snapshot was taken of.
	source ref
	// natsRegion means that a router translates for every subnetwork of its region.
	natsRegion bool
	// autoSubnetworks and peerings are a network's.
	autoSubnetworks bool
	peerings        []string
	route           *compute.Route
}

func described(description string, links ...string) *object {
	return (&object{Description: description}).using(links...)
}

func (o *object) using(links ...string) *object {
	for _, link := range links {
		r, ok := parseLink(link)
		if !ok || slices.Contains(o.uses, r) {
			continue
		}
		o.uses = append(o.uses, r)
		if r.collection == collectionNetworks && o.network == (ref{}) {
			o.network = r
		}
	}
	return o
}

func (o *object) labelled(labels map[string]string) *object {
	o.Labels = labels
	return o
}

func machineObject(description string, p *compute.InstanceProperties) *object {
	o := described(description).labelled(p.Labels)
	for _, nic := range p.NetworkInterfaces {
		o.using(nic.Network, nic.Subnetwork)
	}
	if p.Tags != nil {
		o.tags = p.Tags.Items
	}
	if p.Metadata == nil {
		return o
	}
	for _, item := range p.Metadata.Items {
		switch {
		case item.Value == nil:
		case item.Key == "created-by":
			o.createdBy = linkTo(*item.Value)
		case item.Key == "cluster-name":
			o.clusterName = strings.TrimSpace(*item.Value)
		}
	}
	return o
}

func instanceObject(i *compute.Instance) *object {
	o := machineObject(i.Description, &compute.InstanceProperties{
		Labels: i.Labels, NetworkInterfaces: i.NetworkInterfaces, Tags: i.Tags, Metadata: i.Metadata,
	})
	o.protected, o.disks = i.DeletionProtection, i.Disks
	for _, nic := range i.NetworkInterfaces {
		o.addresses = append(o.addresses, hopAt(nic.Network, nic.NetworkIP), hopAt(nic.Network, ipv6Of(nic)))
	}
	for _, disk := range i.Disks {
		o.using(disk.Source)
	}
	return o
}

// templateObject takes the labels that the template gives its instances for its own.
func templateObject(t *compute.InstanceTemplate) *object {
	if t.Properties == nil {
		return described(t.Description)
	}
	return machineObject(t.Description, t.Properties)
}

func managedGroupObject(g *compute.InstanceGroupManager) *object {
	o := described(g.Description, g.InstanceTemplate).using(g.TargetPools...)
	for _, version := range g.Versions {
		o.using(version.InstanceTemplate)
	}
	for _, policy := range g.AutoHealingPolicies {
		o.using(policy.HealthCheck)
	}
	o.instanceGroup = linkTo(g.InstanceGroup)
	o.stateful = g.Status != nil && g.Status.Stateful != nil && g.Status.Stateful.HasStatefulConfig
	return o
}

func autoscalerObject(a *compute.Autoscaler) *object { return described(a.Description, a.Target) }

func groupObject(g *compute.InstanceGroup) *object {
	return described(g.Description, g.Network, g.Subnetwork)
}

func diskObject(d *compute.Disk) *object {
	return &object{Description: d.Description, Labels: d.Labels, users: d.Users}
}

func snapshotObject(s *compute.Snapshot) *object {
	return &object{Description: s.Description, Labels: s.Labels, source: linkTo(s.SourceDisk)}
}

func imageObject(i *compute.Image) *object { return described(i.Description).labelled(i.Labels) }

func forwardingRuleObject(r *compute.ForwardingRule) *object {
	return described(r.Description, r.Network, r.Subnetwork, r.Target, r.BackendService).labelled(r.Labels)
}

func targetPoolObject(p *compute.TargetPool) *object {
	o := described(p.Description, p.BackupPool).using(p.HealthChecks...)
	o.pooled = p.Instances
	return o
}

func targetInstanceObject(t *compute.TargetInstance) *object {
	return described(t.Description, t.Instance, t.Network)
}

func httpProxyObject(p *compute.TargetHttpProxy) *object { return described(p.Description, p.UrlMap) }

func httpsProxyObject(p *compute.TargetHttpsProxy) *object {
	return described(p.Description, p.UrlMap).using(p.SslCertificates...)
}

func tcpProxyObject(p *compute.TargetTcpProxy) *object { return described(p.Description, p.Service) }

func sslProxyObject(p *compute.TargetSslProxy) *object {
	return described(p.Description, p.Service).using(p.SslCertificates...)
}

func certificateObject(c *compute.SslCertificate) *object { return described(c.Description) }

func urlMapObject(m *compute.UrlMap) *object {
	o := described(m.Description).routingTo(m.DefaultService, m.DefaultRouteAction)
	for _, matcher := range m.PathMatchers {
		o.routingTo(matcher.DefaultService, matcher.DefaultRouteAction)
		for _, rule := range matcher.PathRules {
			o.routingTo(rule.Service, rule.RouteAction)
		}
		for _, rule := range matcher.RouteRules {
			o.routingTo(rule.Service, rule.RouteAction)
		}
	}
	return o
}

func (o *object) routingTo(service string, action *compute.HttpRouteAction) *object {
	if action != nil {
		for _, weighted := range action.WeightedBackendServices {
			o.using(weighted.BackendService)
		}
		if mirror := action.RequestMirrorPolicy; mirror != nil {
			o.using(mirror.BackendService)
		}
	}
	return o.using(service)
}

func backendServiceObject(s *compute.BackendService) *object {
	o := described(s.Description, s.Network).using(s.HealthChecks...)
	for _, backend := range s.Backends {
		o.using(backend.Group)
	}
	return o
}

func endpointGroupObject(g *compute.NetworkEndpointGroup) *object {
	return described(g.Description, g.Network, g.Subnetwork)
}

func healthCheckObject(c *compute.HealthCheck) *object { return described(c.Description) }

func httpHealthCheckObject(c *compute.HttpHealthCheck) *object { return described(c.Description) }

func addressObject(a *compute.Address) *object {
	o := described(a.Description, a.Network, a.Subnetwork).labelled(a.Labels)
	o.users = a.Users
	return o
}

func firewallObject(f *compute.Firewall) *object {
	o := described(f.Description, f.Network)
	o.tags = f.TargetTags
	return o
}

func routeObject(r *compute.Route) *object {
	o := described(r.Description, r.Network, r.NextHopIlb)
	o.route, o.tags = r, r.Tags
	return o
}

func routerObject(r *compute.Router) *object {
	o := described(r.Description, r.Network)
	for _, nic := range r.Interfaces {
		o.using(nic.Subnetwork)
	}
	for _, nat := range r.Nats {
		o.using(nat.NatIps...).using(nat.DrainNatIps...)
		o.natsRegion = o.natsRegion || strings.HasPrefix(nat.SourceSubnetworkIpRangesToNat, "ALL_SUBNETWORKS")
		for _, subnetwork := range nat.Subnetworks {
			o.using(subnetwork.Name)
		}
	}
	return o
}

func vpnGatewayObject(g *compute.VpnGateway) *object {
	return described(g.Description, g.Network).labelled(g.Labels)
}

func vpnTunnelObject(t *compute.VpnTunnel) *object {
	return described(t.Description, t.Router, t.VpnGateway).labelled(t.Labels)
}

func subnetworkObject(s *compute.Subnetwork) *object { return described(s.Description, s.Network) }

// networkObject uses nothing: a peered network is beside it, and not inside it.
func networkObject(n *compute.Network) *object {
	o := &object{Description: n.Description, autoSubnetworks: n.AutoCreateSubnetworks}
	for _, peering := range n.Peerings {
		o.peerings = append(o.peerings, peering.Name)
	}
	return o
}

// manager returns the managed group that created an instance of the project, or
// the zero ref.
func (o *object) manager(project string) ref {
	if o.createdBy.collection != collectionManagedGroups {
		return ref{}
	}
	group := o.createdBy
	group.project = project // The link has the project's number.
	return group
}

// isSystemRoute reports whether a route comes and goes with its network, or with a
// subnetwork or peering of it.
func (o *object) isSystemRoute() bool {
	r := o.route
	return r.NextHopNetwork+r.NextHopPeering+r.NextHopHub != "" || r.RouteType != "" && r.RouteType != "STATIC" ||
		r.NextHopGateway != "" && strings.HasPrefix(r.Name, "default-route-")
}
