package providertest_test

import (
	"context"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// interceptor stands between a provider and the cloud, as an SDK does.
type interceptor func(ctx context.Context, request any, send func() (any, error)) (any, error)

// intercepted is the whole fake, with an interceptor ahead of one method.
type intercepted struct {
	method         fake.Operation
	newInterceptor func() interceptor
	// fault strikes the cloud throughout.
	fault fake.Fault

	cloud     cp.Capabilities
	intercept interceptor
}

func (i intercepted) on(cloud *fake.Cloud) cp.CloudProvider {
	cloud.Inject(i.fault)
	i.cloud = cloud.Capabilities()
	if i.newInterceptor != nil {
		i.intercept = i.newInterceptor()
	}
	return i
}

func (intercepted) Name() string { return "intercepted" }

func (i intercepted) Capabilities() cp.Capabilities {
	return cp.Capabilities{Routes: i, Instances: i, Metadata: i, Disks: i, Power: i, LoadBalancers: i, Resources: i}
}

func via[Req, Res any](
	ctx context.Context, i intercepted, method fake.Operation, req Req, call func(context.Context, Req) (Res, error),
) (Res, error) {
	if method != i.method {
		return call(ctx, req)
	}
	reply, err := i.intercept(ctx, req, func() (any, error) { return call(ctx, req) })
	result, _ := reply.(Res)
	return result, err
}

func viaWrite[Req any](
	ctx context.Context, i intercepted, method fake.Operation, req Req, call func(context.Context, Req) error,
) error {
	_, err := via(ctx, i, method, req, func(ctx context.Context, req Req) (struct{}, error) {
		return struct{}{}, call(ctx, req)
	})
	return err
}

func (i intercepted) ListRoutes(ctx context.Context, req cp.ListRoutesRequest) ([]cp.Route, error) {
	return via(ctx, i, fake.ListRoutes, req, i.cloud.Routes.ListRoutes)
}

func (i intercepted) CreateRoute(ctx context.Context, req cp.CreateRouteRequest) (cp.Route, error) {
	return via(ctx, i, fake.CreateRoute, req, i.cloud.Routes.CreateRoute)
}

func (i intercepted) DeleteRoute(ctx context.Context, req cp.DeleteRouteRequest) error {
	return viaWrite(ctx, i, fake.DeleteRoute, req, i.cloud.Routes.DeleteRoute)
}

func (i intercepted) LookupInstances(ctx context.Context, req cp.LookupInstancesRequest) ([]cp.InstanceStatus, error) {
	return via(ctx, i, fake.LookupInstances, req, i.cloud.Instances.LookupInstances)
}

func (i intercepted) LookupMetadata(ctx context.Context, req cp.LookupMetadataRequest) ([]cp.InstanceMetadata, error) {
	return via(ctx, i, fake.LookupMetadata, req, i.cloud.Metadata.LookupMetadata)
}

func (i intercepted) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	return via(ctx, i, fake.LookupDisks, req, i.cloud.Disks.LookupDisks)
}

func (i intercepted) AttachDisk(ctx context.Context, req cp.AttachDiskRequest) error {
	return viaWrite(ctx, i, fake.AttachDisk, req, i.cloud.Disks.AttachDisk)
}

func (i intercepted) DetachDisk(ctx context.Context, req cp.DetachDiskRequest) error {
	return viaWrite(ctx, i, fake.DetachDisk, req, i.cloud.Disks.DetachDisk)
}

func (i intercepted) CheckStop(ctx context.Context, req cp.StopInstanceRequest) error {
	return viaWrite(ctx, i, fake.CheckStop, req, i.cloud.Power.CheckStop)
}

func (i intercepted) StopInstance(ctx context.Context, req cp.StopInstanceRequest) error {
	return viaWrite(ctx, i, fake.StopInstance, req, i.cloud.Power.StopInstance)
}

func (i intercepted) GetLoadBalancer(ctx context.Context, req cp.GetLoadBalancerRequest) (cp.LoadBalancer, error) {
	return via(ctx, i, fake.GetLoadBalancer, req, i.cloud.LoadBalancers.GetLoadBalancer)
}

func (i intercepted) EnsureLoadBalancer(
	ctx context.Context, req cp.EnsureLoadBalancerRequest,
) (cp.LoadBalancer, error) {
	return via(ctx, i, fake.EnsureLoadBalancer, req, i.cloud.LoadBalancers.EnsureLoadBalancer)
}

func (i intercepted) UpdateLoadBalancer(ctx context.Context, req cp.UpdateLoadBalancerRequest) error {
	return viaWrite(ctx, i, fake.UpdateLoadBalancer, req, i.cloud.LoadBalancers.UpdateLoadBalancer)
}

func (i intercepted) DeleteLoadBalancer(ctx context.Context, req cp.DeleteLoadBalancerRequest) error {
	return viaWrite(ctx, i, fake.DeleteLoadBalancer, req, i.cloud.LoadBalancers.DeleteLoadBalancer)
}

func (i intercepted) ListResources(ctx context.Context, req cp.ListResourcesRequest) (cp.Inventory, error) {
	return via(ctx, i, fake.ListResources, req, i.cloud.Resources.ListResources)
}

func (i intercepted) LookupResources(ctx context.Context, req cp.LookupResourcesRequest) ([]cp.ResourceStatus, error) {
	return via(ctx, i, fake.LookupResources, req, i.cloud.Resources.LookupResources)
}

func (i intercepted) DeleteResources(ctx context.Context, req cp.DeleteResourcesRequest) ([]cp.DeleteResult, error) {
	return via(ctx, i, fake.DeleteResources, req, i.cloud.Resources.DeleteResources)
}
