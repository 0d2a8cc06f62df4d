package gce_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/teardown"
)

type resource = gceserver.Resource

// layout adds a cluster, in a network of its own unless it is given one, and returns its data disks.
type layout func(c *cloud, cluster string, network gceserver.Link) (data []gceserver.Link)

// addPool adds a managed group, which has no mark, and its template.
func (c *cloud) addPool(name string, group resource, p gceserver.Properties) (plain, member gceserver.Link) {
	group.InstanceTemplate = c.Put(gceserver.Global("instanceTemplates", name), resource{Properties: &p})
	links := c.AddGroup(gceserver.Zonal(zoneA, "instanceGroupManagers", name), group, zoneA, 1, func(r *resource) {
		r.Labels, r.Tags, r.NetworkInterfaces = p.Labels, p.Tags, p.NetworkInterfaces
	})
	return links[1], links[len(links)-1]
}

// addKOps follows tests/integration/update_cluster/minimal_gce_plb of kubernetes/kops,
// and adds a Pod route and a Service's load balancer.
func addKOps(c *cloud, cluster string, network gceserver.Link) []gceserver.Link {
	name := strings.ReplaceAll(cluster, ".", "-")
	labels := map[string]string{"k8s-io-cluster-name": name}
	if network == "" {
		network = c.Put(gceserver.Global("networks", name), resource{})
	}
	subnet := c.Put(gceserver.Regional("subnetworks", "us-central1-"+name), resource{Network: network})
	c.Put(gceserver.Regional("routers", "nat-"+name), resource{Network: network,
		NATs: []gceserver.NAT{{Ranges: "LIST_OF_SUBNETWORKS", Subnetworks: []gceserver.NATSubnetwork{{Name: subnet}}}}})
	role := func(role string) []string { return []string{name + "-k8s-io-role-" + role} }
	c.Put(gceserver.Global("firewalls", "https-api-"+name), resource{Network: network, TargetTags: role("control-plane")})
	c.Put(gceserver.Global("firewalls", "node-to-node-"+name), resource{Network: network, TargetTags: role("node")})
	properties := func(r string) gceserver.Properties {
		return gceserver.Properties{
			Labels: labels, Tags: &gceserver.Tags{Items: role(r)}, NetworkInterfaces: []gceserver.Interface{{Network: network, Subnetwork: subnet}},
			Metadata: &gceserver.Metadata{Items: []gceserver.MetadataItem{{Key: "cluster-name", Value: cluster}}},
		}
	}
	api := "api-" + name
	pool := c.Put(gceserver.Regional("targetPools", api), resource{HealthChecks: []gceserver.Link{c.Put(gceserver.Global("httpHealthChecks", api), resource{})}})
	masters, _ := c.addPool("a-master-"+name, resource{TargetPools: []gceserver.Link{pool}}, properties("control-plane"))
	_, node := c.addPool("a-nodes-"+name, resource{}, properties("node"))
	uid := string(newNode("", "").UID)
	c.AddPodRoute(name, uid, podCIDR, node)

	c.Put(gceserver.Regional("addresses", api), resource{Address: api})
	c.Put(gceserver.Regional("forwardingRules", api), resource{Labels: labels, Target: pool, IPAddress: api})
	internal := "api-us-central1-" + name
	c.Put(gceserver.Regional("addresses", internal), resource{Address: internal, AddressType: "INTERNAL", Subnetwork: subnet})
	c.Put(gceserver.Regional("forwardingRules", internal), resource{Labels: labels, Network: network, Subnetwork: subnet, IPAddress: internal,
		BackendService: c.Put(gceserver.Regional("backendServices", api), resource{
			Backends: []gceserver.Backend{{Group: masters}}, HealthChecks: []gceserver.Link{c.Put(gceserver.Regional("healthChecks", api), resource{})},
		})})

	const service = `{"kubernetes.io/service-name":"default/web"}`
	id := "a" + uid[:8]
	c.Put(gceserver.Global("firewalls", "k8s-fw-"+id), resource{Description: service, Network: network, TargetTags: role("node")})
	c.Put(gceserver.Regional("forwardingRules", id), resource{Description: service, Target: c.Put(gceserver.Regional("targetPools", id), resource{Description: service})})
	return []gceserver.Link{c.Put(gceserver.Zonal(zoneA, "disks", "a-etcd-main-"+name), resource{Labels: labels})}
}

// addClusterAPI follows cloud/scope of kubernetes-sigs/cluster-api-provider-gcp, which
// marks neither its load balancer nor its firewall rules.
func addClusterAPI(c *cloud, cluster string, network gceserver.Link) []gceserver.Link {
	key := "capg-cluster-" + cluster
	if network == "" {
		network = c.Put(gceserver.Global("networks", cluster), resource{Description: key, AutoCreateSubnetworks: true})
		c.Put(gceserver.Regional("subnetworks", cluster), resource{Network: network, PartOf: network})
		c.Put(gceserver.Regional("routers", cluster+"-router"), resource{Description: key, Network: network, NATs: []gceserver.NAT{{Ranges: "ALL_SUBNETWORKS_ALL_IP_RANGES"}}})
		c.Put(gceserver.Global("firewalls", cluster+"-ingress"), resource{Description: "Created by Cluster API GCP Provider", Network: network})
	}
	for _, rule := range []string{"healthchecks", "cluster"} {
		c.Put(gceserver.Global("firewalls", fmt.Sprintf("allow-%s-%s", cluster, rule)), resource{Network: network, TargetTags: []string{cluster + "-control-plane"}})
	}
	labels := map[string]string{key: "owned"}
	c.AddInstance(zoneA, cluster+"-control-plane", on(network), func(r *resource) {
		r.Labels, r.Tags = labels, &gceserver.Tags{Items: []string{cluster + "-control-plane", cluster}}
	})
	c.addPool(cluster+"-pool", resource{}, gceserver.Properties{Labels: labels, NetworkInterfaces: []gceserver.Interface{{Network: network}}})

	api := cluster + "-apiserver"
	service := c.Put(gceserver.Global("backendServices", api), resource{
		Backends:     []gceserver.Backend{{Group: c.Put(gceserver.Zonal(zoneA, "instanceGroups", api+"-"+zoneA), resource{Network: network})}},
		HealthChecks: []gceserver.Link{c.Put(gceserver.Global("healthChecks", api), resource{})},
	})
	c.Put(gceserver.Global("addresses", api), resource{Address: api})
	c.Put(gceserver.Global("forwardingRules", api), resource{IPAddress: api, Target: c.Put(gceserver.Global("targetTcpProxies", api), resource{Service: service})})
	return nil
}

func (c *cloud) tearDownCluster(ctx context.Context, cluster string) error {
	engine, err := teardown.New(c.provider, teardown.Options{ClusterName: cluster})
	must(c.t, err)
	_, err = engine.Run(ctx)
	return err
}

func TestAnInstallersClusterGoesWithNoFlagHoweverOftenItIsInterrupted(t *testing.T) {
	for _, tc := range []struct {
		cluster, sibling string
		add              layout
	}{{"prod.k8s.local", "eu.prod.k8s.local", addKOps}, {"prod", "prod-eu", addClusterAPI}} {
		for _, network := range []gceserver.Link{"", gceserver.DefaultNetwork} {
			row(t, tc.cluster+" "+network.Name(), func(t *testing.T, c *cloud) {
				c.anyNetwork()
				tc.add(c, tc.sibling, network)
				c.Put(gceserver.Regional("addresses", "backup-prod-k8s-local"), resource{})
				c.Put(gceserver.Global("firewalls", "ssh-prod-k8s-local"), resource{Network: gceserver.DefaultNetwork})
				others := c.Links("")
				data := tc.add(c, tc.cluster, network)

				// Each run has time for one step.
				c.Behave(gceserver.Behavior{OperationTime: 2 * time.Second})
				for runs := 1; ; runs++ {
					ctx, cancel := context.WithTimeout(c.ctx, time.Second)
					err := c.tearDownCluster(ctx, tc.cluster)
					cancel()
					if time.Sleep(5 * time.Second); err == nil {
						break
					}
					if runs == 15 {
						t.Fatal(err)
					}
				}
				c.wantLeft(others, data)
			})
		}
	}
}

func TestANetworkWithADescriptionIsNotKOpsOwn(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		c.anyNetwork()
		network := c.Put(gceserver.Global("networks", "prod-k8s-local"), resource{Description: "Ours"})
		c.Put(gceserver.Global("firewalls", "ssh-prod-k8s-local"), resource{Network: network})
		others := c.Links("")
		data := addKOps(c, "prod.k8s.local", network)
		must(t, c.tearDownCluster(c.ctx, "prod.k8s.local"))
		c.wantLeft(others, data)
	})
}

func TestAnInstallersNamesProveNothingWithoutItsMarks(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		c.Put(gceserver.Global("networks", "prod"), resource{})
		c.Put(gceserver.Global("addresses", "prod-apiserver"), resource{})
		c.Put(gceserver.Regional("addresses", "api-prod"), resource{})
		want := c.Links("")
		c.AddInstance(zoneA, "node", labelled("prod", "owned"))
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft(want)
	})
}

func TestAKOpsClusterAnswersOnlyToItsWholeName(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		addKOps(c, "prod.k8s.local", "")
		want := c.Links("")
		for _, other := range []string{"prod-k8s.local", "prod-k8s-local"} {
			must(t, c.tearDownCluster(c.ctx, other))
			c.wantLeft(want)
		}
		inventory, err := c.api.Resources.ListResources(c.ctx, cloudprovider.ListResourcesRequest{ClusterName: "prod"})
		must(t, err)
		wantSame(t, "clusters", inventory.Clusters, []string{"prod.k8s.local"})
	})
}

// The names are those of tests/integration/update_cluster/minimal_gce_longclustername.
func TestNamesThatKOpsShortenedAreRecognized(t *testing.T) {
	const cluster = "minimal-gce-with-a-very-very-very-very-very-long-name.example.com"
	inProject(t, func(t *testing.T, c *cloud) {
		c.Put(gceserver.Global("instanceTemplates", "nodes"), resource{Properties: &gceserver.Properties{
			Labels:            map[string]string{"k8s-io-cluster-name": strings.ReplaceAll(cluster, ".", "-")},
			NetworkInterfaces: []gceserver.Interface{{Network: gceserver.DefaultNetwork}},
		}})
		c.Put(gceserver.Global("firewalls", "node-to-node-minimal-gce-with-a-very-very-very-very-very-96dqvi"), resource{
			Network: gceserver.DefaultNetwork, TargetTags: []string{"minimal-gce-with-a-very-very-very-very--96dqvi-k8s-io-role-node"},
		})
		must(t, c.tearDownCluster(c.ctx, cluster))
		c.wantLeft([]gceserver.Link{gceserver.DefaultNetwork})
	})
}
