package clouds

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// OpenPopulated is [Open], except that the fake cloud has a machine for each Node that it is asked about.
func OpenPopulated(ctx context.Context, opts Options) (cloudprovider.CloudProvider, error) {
	provider, err := Open(ctx, opts)
	if cloud, ok := provider.(*fake.Cloud); ok {
		return populated{cloud}, nil
	}
	return provider, err
}

type populated struct{ cloud *fake.Cloud }

func (p populated) Name() string { return p.cloud.Name() }

func (p populated) Capabilities() cloudprovider.Capabilities {
	can := p.cloud.Capabilities()
	can.Instances = p
	return can
}

func (p populated) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	Populate(p.cloud, req.Nodes)
	return p.cloud.Capabilities().Instances.LookupInstances(ctx, req)
}

// Populate gives the fake cloud, which starts with no machines, one for each Node
// that has none and is not another cloud's.
func Populate(cloud *fake.Cloud, nodes []*v1.Node) {
	for _, node := range nodes {
		id := cmp.Or(node.Spec.ProviderID, "fake:///"+node.Name)
		if strings.HasPrefix(id, "fake://") && cloud.Instance(id).State == fake.Vanished {
			cloud.AddInstance(fake.Instance{Name: node.Name, ProviderID: id, Addresses: node.Status.Addresses})
		}
	}
}

// sampleCloud holds a small cluster, things that it shares, and a neighbour with
// a similar name. A teardown of it takes a few seconds.
func sampleCloud(cluster string) *fake.Cloud {
	const network, tick = "net-1", 300 * time.Millisecond
	owned := []fake.Resource{
		{Type: "network", ID: network, Name: cluster, DeleteTakes: tick},
		{Type: "subnet", ID: "subnet-1", Name: "private", Network: network, DeleteTakes: tick},
		{Type: "subnet", ID: "subnet-2", Name: "public", Network: network, DeleteTakes: tick},
		{Type: "firewall", ID: "fw-1", Name: "nodes", Network: network, DeleteTakes: tick},
		{Type: "address", ID: "ip-1", Name: "203.0.113.10"},
		{Type: "nat-gateway", ID: "nat-1", Name: "egress", Blocks: []string{"subnet-2", "ip-1"}, DeleteTakes: 9 * tick},
		{Type: "load-balancer", ID: "lb-1", Name: "ingress", Blocks: []string{"subnet-2", "fw-1"}, DeleteTakes: 5 * tick},
		{
			Type:        "instance-group",
			ID:          "group-1",
			Name:        "workers",
			RunsCode:    true,
			Blocks:      []string{"vm-1", "vm-2", "vm-3"},
			DeleteTakes: 3 * tick,
		},
		{Type: "disk", ID: "disk-1", Name: "postgres", HoldsData: true, DeleteTakes: tick},
		{Type: "dns-zone", ID: "zone-1", Name: "example.com", Shared: true},
	}
	for i := 1; i <= 3; i++ {
		owned = append(owned, fake.Resource{
			Type: "instance", ID: fmt.Sprint("vm-", i), Name: fmt.Sprint("worker-", i), RunsCode: true, Group: "instances",
			Blocks: []string{"subnet-1", "fw-1"}, DeleteTakes: time.Duration(4+2*i) * tick,
		})
	}
	for i := range owned {
		owned[i].Cluster = cluster
	}
	cloud := fake.NewCloud(fake.CloudOptions{})
	cloud.AddResources(owned...)
	cloud.AddResources(fake.Resource{Type: "network", ID: "net-2", Name: cluster + "-eu", Cluster: cluster + "-eu"})
	return cloud
}
