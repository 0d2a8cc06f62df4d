package providertest_test

import (
	"context"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

func TestNoSoundProviderRaisesAnAlarm(t *testing.T) {
	balancing := upstream.Options{LoadBalancers: true}
	cachingIn := func(method fake.Operation) vendor {
		return vendor{base: intercepted{method: method, newInterceptor: caching}, opts: balancing}
	}
	slow := intercepted{fault: fake.Fault{Latency: 300 * time.Millisecond}}
	lags := intercepted{fault: fake.Fault{Latency: time.Second, Lag: 5 * time.Second}}
	for name, provider := range map[string]subject{
		"slow":                          slow,
		"lags":                          lags,
		"upstream, slow and trusted":    vendor{base: slow, opts: upstream.Options{TrustShutdown: true}},
		"upstream, lags":                vendor{base: lags, opts: balancing},
		"upstream, caches machines":     vendor{exists: caching, shutdown: caching},
		"upstream, caches metadata":     cachingIn(fake.LookupMetadata),
		"upstream, caches routes":       cachingIn(fake.ListRoutes),
		"upstream, caches balancers":    cachingIn(fake.GetLoadBalancer),
		"upstream, the older interface": elder{},
	} {
		for harness, edits := range map[string][]harnessEdit{
			"whole": nil, "uncounted": {uncounted}, "no refusals": {withoutRefuse}, "bare": {bare},
		} {
			t.Run(name+"/"+harness, func(t *testing.T) {
				if _, err := check(t, provider, edits...); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

// elder has only upstream's older interface to machines, on a slow cloud. The adapter asks
// it again by name when a call by provider ID fails, which is not the provider's retry.
type elder struct {
	k8scloud.Interface
	cloud cp.Capabilities
}

func (elder) on(cloud *fake.Cloud) cp.CloudProvider {
	cloud.Inject(fake.Fault{Latency: time.Second})
	return upstream.From(elder{upstream.To(cloud), cloud.Capabilities()}, upstream.Options{})
}

func (elder) InstancesV2() (k8scloud.InstancesV2, bool) { return nil, false }
func (e elder) Instances() (k8scloud.Instances, bool)   { return elderInstances{cloud: e.cloud}, true }

type elderInstances struct {
	k8scloud.Instances
	cloud cp.Capabilities
}

func nodeWith(id string, name types.NodeName) []*v1.Node {
	return []*v1.Node{fake.Instance{Name: string(name), ProviderID: id}.Node()}
}

func (e elderInstances) describe(ctx context.Context, id string, name types.NodeName) (cp.InstanceMetadata, error) {
	found, err := e.cloud.Metadata.LookupMetadata(ctx, cp.LookupMetadataRequest{Nodes: nodeWith(id, name)})
	if err != nil {
		return cp.InstanceMetadata{}, err
	}
	if found[0].Foreign {
		return cp.InstanceMetadata{}, k8scloud.InstanceNotFound
	}
	return found[0], found[0].Err
}

func (e elderInstances) state(ctx context.Context, id string) (cp.InstanceState, error) {
	found, err := e.cloud.Instances.LookupInstances(ctx, cp.LookupInstancesRequest{Nodes: nodeWith(id, "")})
	if err != nil {
		return cp.InstanceUnknown, err
	}
	return found[0].State, nil
}

func (e elderInstances) InstanceID(ctx context.Context, name types.NodeName) (string, error) {
	found, err := e.describe(ctx, "", name)
	return strings.TrimPrefix(found.ProviderID, "fake://"), err
}

func (e elderInstances) NodeAddresses(ctx context.Context, name types.NodeName) ([]v1.NodeAddress, error) {
	found, err := e.describe(ctx, "", name)
	return found.Addresses, err
}

func (e elderInstances) NodeAddressesByProviderID(ctx context.Context, id string) ([]v1.NodeAddress, error) {
	found, err := e.describe(ctx, id, "")
	return found.Addresses, err
}

func (elderInstances) InstanceTypeByProviderID(context.Context, string) (string, error) {
	return "small", nil
}

func (e elderInstances) InstanceExistsByProviderID(ctx context.Context, id string) (bool, error) {
	state, err := e.state(ctx, id)
	return state == cp.InstancePresent || state == cp.InstanceStopped, err
}

func (e elderInstances) InstanceShutdownByProviderID(ctx context.Context, id string) (bool, error) {
	state, err := e.state(ctx, id)
	return state == cp.InstanceStopped, err
}
