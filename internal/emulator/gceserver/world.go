package gceserver

import "fmt"

// World is a project in which the cluster "prod" is to be torn down.
type World struct {
	// Network is the network that prod owns.
	Network Link
	// Owned must go, and includes what goes with a marked resource.
	Owned []Link
	// Data are prod's data disks, which go only on request.
	Data []Link
	// Kept must stay as it is: a shared network, the cluster "prod-eu", and
	// resources that are merely named like prod's.
	Kept []Link
}

// SeedWorld creates the clusters "prod" and "prod-eu", each with a network of its
// own and a resource of every type, and a network that both share.
func (s *Server) SeedWorld() World {
	var w World
	w.Network, w.Owned, w.Data = s.seedCluster("prod", 244)
	_, other, otherData := s.seedCluster("prod-eu", 245)

	const shared = "kubernetes.io/cluster/prod=shared kubernetes.io/cluster/prod-eu=shared"
	network := s.Put(Global("networks", "company"), Resource{Description: shared})
	w.Owned = append(w.Owned, s.Put(Global("firewalls", "prod-to-company"),
		Resource{Network: network, Description: ownedBy("prod")}))
	w.Kept = append(append(other, otherData...), DefaultNetwork, network,
		s.Put(Regional("subnetworks", "company"), Resource{Network: network, Description: shared}),
		s.Put(Regional("routers", "company-nat"), Resource{Network: network}),
		s.Put(Global("firewalls", "prod-ssh"), Resource{Network: network}),
		s.Put(Zonal(ZoneA, "disks", "prod-archive"), Resource{Labels: map[string]string{"kubernetes-io-cluster-prod": "shared"}}),
		s.AddInstance(ZoneA, "prod-bastion"), Zonal(ZoneA, "disks", "prod-bastion"),
	)
	return w
}

// SeedLeftovers adds what a Service's load balancer leaves, unmarked, in a network.
func (s *Server) SeedLeftovers(network Link) []Link {
	const service = `{"kubernetes.io/service-name":"default/web"}`
	group := s.Put(Zonal(ZoneA, "instanceGroups", "k8s-ig--1f2e"), Resource{Network: network})
	backend := s.Put(Regional("backendServices", "a1f2e"), Resource{Description: service, Backends: []Backend{{Group: group}}})
	return []Link{group, backend,
		s.Put(Regional("forwardingRules", "a1f2e"), Resource{Description: service, Network: network, BackendService: backend}),
		s.Put(Global("firewalls", "k8s-fw-a1f2e"), Resource{Description: service, Network: network}),
	}
}

// AddGroup creates a managed group of instances, which it replaces when they are
// deleted. It returns the group, and then all that goes with it.
func (s *Server) AddGroup(self Link, group Resource, zone string, size int, change func(*Resource)) []Link {
	group.InstanceGroup = Link("projects/" + Project + "/" + self.scope() + "/instanceGroups/" + self.Name())
	links := []Link{s.Put(self, group), group.InstanceGroup}
	network := DefaultNetwork
	for i := range size {
		name := fmt.Sprintf("%s-%d", self.Name(), i)
		links = append(links, Zonal(zone, "disks", name), s.AddInstance(zone, name, change, func(r *Resource) {
			r.PartOf, r.RestoredBy, network = self, self, r.NetworkInterfaces[0].Network
			r.Metadata = &Metadata{Items: []MetadataItem{{
				Key:   "created-by",
				Value: "projects/" + ProjectNumber + "/" + self.scope() + "/instanceGroupManagers/" + self.Name(),
			}}}
		}))
	}
	s.Put(group.InstanceGroup, Resource{PartOf: self, Network: network})
	return links
}

func ownedBy(cluster string) string { return "kubernetes.io/cluster/" + cluster + "=owned" }

// seeder creates resources that one cluster owns.
type seeder struct {
	*Server
	cluster string
	links   []Link
}

func (c *seeder) labels() map[string]string {
	return map[string]string{"kubernetes-io-cluster-" + c.cluster: "owned"}
}

// add creates a resource whose name starts with the cluster's, and marks it.
func (c *seeder) add(scope, collection, name string, r Resource) Link {
	switch {
	case r.PartOf != "":
	case collection == "addresses" || collection == "forwardingRules":
		r.Labels = c.labels()
	default:
		r.Description = ownedBy(c.cluster)
	}
	c.links = append(c.links, c.Put(link(scope, collection, c.cluster+name), r))
	return c.links[len(c.links)-1]
}

const (
	global   = "global"
	regional = "regions/" + Region
	zonal    = "zones/" + ZoneA
)

func (s *Server) seedCluster(cluster string, octet int) (network Link, owned, data []Link) {
	c := &seeder{Server: s, cluster: cluster}
	network = c.add(global, "networks", "", Resource{})
	subnet := c.add(regional, "subnetworks", "", Resource{Network: network})
	c.add(regional, "routers", "-nat", Resource{Network: network})
	c.add(global, "firewalls", "-nodes", Resource{Network: network})
	c.add(global, "routes", "-subnet", Resource{Network: network, NextHopNetwork: network, PartOf: subnet})
	c.links = append(c.links, s.Put(Global("routes", fmt.Sprintf("default-route-%016x", octet)),
		Resource{
			Network:        network,
			DestRange:      "0.0.0.0/0",
			NextHopGateway: Global("gateways", "default-internet-gateway"),
			PartOf:         network,
		}))

	data = []Link{
		s.Put(Zonal(ZoneA, "disks", cluster+"-etcd"), Resource{Labels: c.labels()}),
		s.Put(Regional("disks", cluster+"-orders"), Resource{Labels: c.labels()}),
	}
	inCluster := func(r *Resource) {
		r.Labels, r.NetworkInterfaces[0].Network, r.NetworkInterfaces[0].Subnetwork = c.labels(), network, subnet
	}
	control := s.AddInstance(ZoneA, cluster+"-control", inCluster, func(r *Resource) {
		r.Disks = append(r.Disks, AttachedDisk{Source: data[0], DeviceName: "etcd", AutoDelete: true})
	})
	stopped := s.AddInstance(ZoneB, cluster+"-spare", inCluster, func(r *Resource) { r.Status = "TERMINATED" })
	c.links = append(c.links, control, Zonal(ZoneA, "disks", control.Name()), stopped, Zonal(ZoneB, "disks", stopped.Name()))
	for i, instance := range []Link{control, stopped} {
		route := s.AddPodRoute(cluster,
			fmt.Sprintf("00000000-0000-4000-8000-%012d", i), fmt.Sprintf("10.%d.%d.0/24", octet, i), instance)
		s.Update(route, func(r *Resource) { r.RestoredBy = control })
		c.links = append(c.links, route)
	}

	var backends []Backend
	for _, scopes := range [][3]string{{zonal, global, "-nodes"}, {regional, regional, "-spot"}} {
		template := c.add(scopes[1], "instanceTemplates", scopes[2], Resource{})
		group := s.AddGroup(link(scopes[0], "instanceGroupManagers", cluster+scopes[2]),
			Resource{Description: ownedBy(cluster), InstanceTemplate: template}, ZoneA, 2, inCluster)
		c.links = append(c.links, group...)
		c.add(scopes[0], "autoscalers", scopes[2], Resource{Target: group[0]})
		backends = append(backends, Backend{Group: group[1]})
	}
	backends = append(backends, Backend{Group: c.add(zonal, "instanceGroups", "-control", Resource{Network: network})})
	c.seedBalancers(subnet, control, backends, octet)
	return network, c.links, data
}

func (c *seeder) seedBalancers(subnet, instance Link, backends []Backend, octet int) {
	front := func(scope, name string, target Link, address Resource) {
		address.Address = fmt.Sprintf("192.0.%d.%d", octet, len(c.links))
		c.add(scope, "addresses", name, address)
		c.add(scope, "forwardingRules", name, Resource{
			Target:     target,
			IPAddress:  address.Address,
			Subnetwork: address.Subnetwork,
		})
	}
	pool := c.add(regional, "targetPools", "-api", Resource{
		HealthChecks: []Link{c.add(global, "httpHealthChecks", "-api", Resource{})},
	})
	front(regional, "-api", pool, Resource{})
	front(regional, "-vpn", c.add(zonal, "targetInstances", "-vpn", Resource{Instance: instance}),
		Resource{AddressType: "INTERNAL", Subnetwork: subnet})
	c.add(global, "addresses", "-services", Resource{AddressType: "INTERNAL", Network: c.Get(subnet).Network})

	backends = append(backends, Backend{Group: c.add(zonal, "networkEndpointGroups", "-pods", Resource{Subnetwork: subnet})})
	for _, scope := range []string{global, regional} {
		service := c.add(scope, "backendServices", "-web", Resource{
			Backends:     append(backends, Backend{Group: c.add(scope, "networkEndpointGroups", "-web", Resource{})}),
			HealthChecks: []Link{c.add(scope, "healthChecks", "-web", Resource{})},
		})
		urlMap := c.add(scope, "urlMaps", "-web", Resource{DefaultService: service})
		front(scope, "-web", c.add(scope, "targetHttpProxies", "-web", Resource{URLMap: urlMap}), Resource{})
		c.add(scope, "targetHttpsProxies", "-web", Resource{URLMap: urlMap})
		c.add(scope, "targetTcpProxies", "-web", Resource{Service: service})
		if scope == global {
			c.add(scope, "targetSslProxies", "-web", Resource{Service: service})
		}
	}
}
