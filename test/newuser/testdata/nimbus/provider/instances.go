package provider

import (
	"cmp"
	"context"
	"errors"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"example.com/nimbus/sdk"
)

// idPrefix is not the provider's name, which the conformance suite has to notice.
const idPrefix = "nb://"

func (c Cloud) server(node *v1.Node) (name string, _ sdk.Server, _ error) {
	account, err := c.API.Get()
	if err != nil {
		return "", sdk.Server{}, err
	}
	name = cmp.Or(strings.TrimPrefix(node.Spec.ProviderID, idPrefix), node.Name)
	server, found := account.Servers[name]
	if !found {
		return "", sdk.Server{}, cloudprovider.InstanceNotFound
	}
	return name, server, nil
}

func (c Cloud) InstanceExists(_ context.Context, node *v1.Node) (bool, error) {
	_, _, err := c.server(node)
	if errors.Is(err, cloudprovider.InstanceNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (c Cloud) InstanceShutdown(_ context.Context, node *v1.Node) (bool, error) {
	_, server, err := c.server(node)
	return server.Off, err
}

func (c Cloud) InstanceMetadata(_ context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	name, server, err := c.server(node)
	if err != nil {
		return nil, err
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:    idPrefix + name,
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.Address}},
		InstanceType:  "small",
		Region:        "north",
		Zone:          "north-1",
	}, nil
}
