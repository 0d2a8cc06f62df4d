package rig

import (
	"context"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
)

// Freezable returns a provider whose calls about routes, instances, metadata, disks and
// power freeze with the process.
func (f *Freezer) Freezable(provider cp.CloudProvider) cp.CloudProvider {
	return &freezable{provider, provider.Capabilities(), f}
}

type freezable struct {
	cp.CloudProvider
	inner   cp.Capabilities
	freezer *Freezer
}

func (p *freezable) Capabilities() cp.Capabilities {
	offered := p.inner
	if offered.Routes != nil {
		offered.Routes = p
	}
	if offered.Instances != nil {
		offered.Instances = p
	}
	if offered.Metadata != nil {
		offered.Metadata = p
	}
	if offered.Disks != nil {
		offered.Disks = p
	}
	if offered.Power != nil {
		offered.Power = p
	}
	if offered.LoadBalancers != nil {
		offered.LoadBalancers = p
	}
	return offered
}

func read[Request, Reply any](
	ctx context.Context, f *Freezer, call func(context.Context, Request) (Reply, error), req Request,
) (Reply, error) {
	f.wait()
	defer f.wait()
	return call(ctx, req)
}

func write[Request any](ctx context.Context, f *Freezer, call func(context.Context, Request) error, req Request) error {
	if f.wait() {
		return errNeverSent
	}
	defer f.wait()
	return call(ctx, req)
}

func (p *freezable) ListRoutes(ctx context.Context, req cp.ListRoutesRequest) ([]cp.Route, error) {
	return read(ctx, p.freezer, p.inner.Routes.ListRoutes, req)
}

func (p *freezable) CreateRoute(ctx context.Context, req cp.CreateRouteRequest) (cp.Route, error) {
	if p.freezer.wait() {
		return cp.Route{}, errNeverSent
	}
	defer p.freezer.wait()
	return p.inner.Routes.CreateRoute(ctx, req)
}

func (p *freezable) DeleteRoute(ctx context.Context, req cp.DeleteRouteRequest) error {
	return write(ctx, p.freezer, p.inner.Routes.DeleteRoute, req)
}

func (p *freezable) LookupInstances(ctx context.Context, req cp.LookupInstancesRequest) ([]cp.InstanceStatus, error) {
	return read(ctx, p.freezer, p.inner.Instances.LookupInstances, req)
}

func (p *freezable) LookupMetadata(ctx context.Context, req cp.LookupMetadataRequest) ([]cp.InstanceMetadata, error) {
	return read(ctx, p.freezer, p.inner.Metadata.LookupMetadata, req)
}

func (p *freezable) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	return read(ctx, p.freezer, p.inner.Disks.LookupDisks, req)
}

func (p *freezable) AttachDisk(ctx context.Context, req cp.AttachDiskRequest) error {
	return write(ctx, p.freezer, p.inner.Disks.AttachDisk, req)
}

func (p *freezable) DetachDisk(ctx context.Context, req cp.DetachDiskRequest) error {
	return write(ctx, p.freezer, p.inner.Disks.DetachDisk, req)
}

func (p *freezable) CheckStop(ctx context.Context, req cp.StopInstanceRequest) error {
	p.freezer.wait()
	defer p.freezer.wait()
	return p.inner.Power.CheckStop(ctx, req)
}

func (p *freezable) StopInstance(ctx context.Context, req cp.StopInstanceRequest) error {
	return write(ctx, p.freezer, p.inner.Power.StopInstance, req)
}
