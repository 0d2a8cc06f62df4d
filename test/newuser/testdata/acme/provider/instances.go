package provider

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"

	"example.com/acme/sdk"
)

// serverKey returns the server's ID, or its name until the Node has a provider ID.
func serverKey(node cloudprovider.RouteTarget) string {
	return cmp.Or(strings.TrimPrefix(node.ProviderID, scheme), node.NodeName)
}

func isForeign(node *v1.Node) bool {
	return node.Spec.ProviderID != "" && !strings.HasPrefix(node.Spec.ProviderID, scheme)
}

// serversOf returns each Node's server, or nil, from one request.
func (p Provider) serversOf(ctx context.Context, nodes []*v1.Node) ([]*sdk.Server, error) {
	keys := make([]string, len(nodes))
	for i, node := range nodes {
		keys[i] = serverKey(cloudprovider.TargetOf(node))
	}
	found, err := p.API.Servers(ctx, keys...)
	if err != nil {
		return nil, withKind(err)
	}
	byKey := map[string]*sdk.Server{}
	for _, server := range found {
		byKey[server.ID], byKey[server.Name] = &server, &server
	}
	servers := make([]*sdk.Server, len(nodes))
	for i, key := range keys {
		servers[i] = byKey[key]
	}
	return servers, nil
}

func (p Provider) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	servers, err := p.serversOf(ctx, req.Nodes)
	if err != nil {
		return nil, err
	}
	statuses := make([]cloudprovider.InstanceStatus, len(servers))
	for i, server := range servers {
		switch {
		case isForeign(req.Nodes[i]):
			statuses[i].State = cloudprovider.InstanceForeign
		case server == nil:
			statuses[i].State = cloudprovider.InstanceGone
		case server.Status == sdk.Off:
			statuses[i].State = cloudprovider.InstanceStopped
		default:
			statuses[i].State = cloudprovider.InstancePresent
		}
	}
	return statuses, nil
}

func (p Provider) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	servers, err := p.serversOf(ctx, req.Nodes)
	if err != nil {
		return nil, err
	}
	metadata := make([]cloudprovider.InstanceMetadata, len(servers))
	for i, server := range servers {
		switch {
		case isForeign(req.Nodes[i]):
			metadata[i].Foreign = true
		case server == nil:
			metadata[i].Err = fmt.Errorf("the server of node %s: %w", req.Nodes[i].Name, cloudprovider.ErrNotFound)
		default:
			metadata[i] = cloudprovider.InstanceMetadata{
				ProviderID:   scheme + server.ID,
				Addresses:    []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.IP}},
				InstanceType: server.Plan,
				Zone:         server.Zone,
			}
		}
	}
	return metadata, nil
}
