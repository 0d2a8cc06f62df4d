// Package provider is written for k8s.io/cloud-provider, and knows nothing of ccmkit.
package provider

import (
	"errors"
	"io"
	"strings"

	cloudprovider "k8s.io/cloud-provider"

	"example.com/nimbus/sdk"
)

func init() {
	// The cloud config holds the path of the account.
	cloudprovider.RegisterCloudProvider("nimbus", func(config io.Reader) (cloudprovider.Interface, error) {
		if config == nil {
			return nil, errors.New("nimbus needs --cloud-config")
		}
		path, err := io.ReadAll(config)
		return Cloud{API: &sdk.Client{Path: strings.TrimSpace(string(path))}}, err
	})
}

// Cloud has instances, routes and load balancers.
type Cloud struct{ API *sdk.Client }

func (Cloud) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

func (Cloud) ProviderName() string { return "nimbus" }
func (Cloud) HasClusterID() bool   { return true }

func (c Cloud) InstancesV2() (cloudprovider.InstancesV2, bool)   { return c, true }
func (c Cloud) Routes() (cloudprovider.Routes, bool)             { return c, true }
func (c Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c, true }

func (Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }
func (Cloud) Zones() (cloudprovider.Zones, bool)         { return nil, false }
func (Cloud) Clusters() (cloudprovider.Clusters, bool)   { return nil, false }
