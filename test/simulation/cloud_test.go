package simulation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// cloud is the fake as one process reaches it: through the spells, and with
// every effect taking place in the world's goroutine, between its checks.
type cloud struct {
	*world
	caller *process
	truth  cloudprovider.Capabilities
}

type provider struct{ capabilities cloudprovider.Capabilities }

func (provider) Name() string                               { return "fake" }
func (p provider) Capabilities() cloudprovider.Capabilities { return p.capabilities }

func (w *world) provider(p *process) provider {
	c := cloud{w, p, w.cloud.Capabilities()}
	direct := cloudprovider.Capabilities{Routes: c, Instances: c, Metadata: c, Disks: c, Power: c, LoadBalancers: c}
	direct = p.Freezable(provider{direct}).Capabilities()
	if !w.adapter {
		direct.Routes = controllersRoutes{direct.Routes, c}
		return provider{direct}
	}
	adapted := throughAdapter(direct, w.setting)
	adapted.Routes = controllersRoutes{adapted.Routes, c}
	adapted.Disks, adapted.Power = direct.Disks, direct.Power // Upstream has no interface for them.
	adapted.LoadBalancers = direct.LoadBalancers
	return provider{adapted}
}

// knowsNobody reports whether the caller's questions go to the wrong place.
func (c cloud) knowsNobody() bool { return c.caller.wrongAccount || c.during(wrongRegion) }

// distort has the fake lag or know nobody in its next call.
func (c cloud) distort(lag time.Duration, knowsNobody bool) {
	c.cloud.Inject(fake.Fault{Lag: lag, KnowsNobody: knowsNobody, Times: 1})
}

func (c cloud) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	return call(ctx, c, fake.ListRoutes, "", func(lag time.Duration) ([]cloudprovider.Route, error) {
		c.distort(lag, c.knowsNobody())
		routes, err := c.truth.Routes.ListRoutes(background, req)
		c.routesListed(c.caller, routes, lag)
		c.note("cloud", "lists, as of %v ago: %s", lag.Round(time.Millisecond), describeRoutes(filter(routes, isOurs)...))
		return routes, err
	})
}

func (c cloud) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	about := fmt.Sprint(req.Destination, " to ", req.Target.NodeName)
	ended := c.checkSettled(c.caller, fake.CreateRoute, req.Destination)
	route, err := call(ctx, c, fake.CreateRoute, about, func(late time.Duration) (cloudprovider.Route, error) {
		before := c.cloud.Routes(req.Destination)
		c.distort(0, c.knowsNobody())
		route, err := c.truth.Routes.CreateRoute(background, req)
		if err == nil {
			c.routeWritten(req.Destination, late)
			c.routeCreated(req, route, before)
		}
		return route, err
	})
	if ended(err); err == nil {
		c.do(func() { c.createAnswered(route) })
	}
	return route, err
}

func (c cloud) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	var wasRoutable bool
	c.do(func() {
		owner := c.ownerOf(req.Route.Destination)
		wasRoutable = owner != nil && isRoutable(owner)
	})
	called, ended := time.Now(), c.checkSettled(c.caller, fake.DeleteRoute, req.Route.Destination)
	_, err := call(ctx, c, fake.DeleteRoute, describeRoutes(req.Route), func(late time.Duration) (none struct{}, _ error) {
		before := c.cloud.Routes(req.Route.Destination)
		c.distort(0, c.knowsNobody())
		err := c.truth.Routes.DeleteRoute(background, req)
		if err == nil {
			c.routeWritten(req.Route.Destination, late)
			c.routeDeleted(req.Route, called, wasRoutable, before)
		}
		return none, err
	})
	ended(err)
	return err
}

func describeRoutes(routes ...cloudprovider.Route) string {
	words := make([]string, len(routes))
	for i, r := range routes {
		words[i] = fmt.Sprint(r.Destination, " to ", label(r.Target.NodeName, r.Target.ProviderID))
		if r.Blackhole {
			words[i] += " (blackhole)"
		}
	}
	return cmp.Or(strings.Join(words, ", "), "no route")
}

func (c cloud) AttachDisk(ctx context.Context, req cloudprovider.AttachDiskRequest) error {
	return c.moveDisk(ctx, fake.AttachDisk, req.Disk, req.Instance, c.diskAttached, func() error {
		return c.truth.Disks.AttachDisk(background, req)
	})
}

func (c cloud) DetachDisk(ctx context.Context, req cloudprovider.DetachDiskRequest) error {
	return c.moveDisk(ctx, fake.DetachDisk, req.Disk, req.Instance, c.diskDetached, func() error {
		return c.truth.Disks.DetachDisk(background, req)
	})
}

func (c cloud) moveDisk(
	ctx context.Context, op fake.Operation, disk cloudprovider.DiskID, instance cloudprovider.InstanceID,
	check func(cloudprovider.DiskID, *machine), move func() error,
) error {
	about := fmt.Sprint(disk, " at ", label("", string(instance)))
	_, err := call(ctx, c, op, about, func(time.Duration) (none struct{}, _ error) {
		c.distort(0, c.knowsNobody())
		err := move()
		if err == nil {
			check(disk, c.machineWithID(string(instance)))
		}
		if err == nil && op == fake.AttachDisk && c.crashAtAttach && c.caller == c.process && time.Now().Before(c.calmAt) {
			c.crashAtAttach = false
			c.kill("just after AttachDisk")
			c.deletePodsOf(c.workloadWith(string(disk)))
		}
		return none, err
	})
	return err
}

func (c cloud) LookupDisks(ctx context.Context, req cloudprovider.LookupDisksRequest) (cloudprovider.DiskReport, error) {
	if len(req.Disks)+len(req.Instances) == 0 {
		return cloudprovider.DiskReport{}, nil // A denied access check would rightly end the attacher.
	}
	return call(ctx, c, fake.LookupDisks, "", func(lag time.Duration) (cloudprovider.DiskReport, error) {
		c.distort(lag, c.knowsNobody())
		report, err := c.truth.Disks.LookupDisks(background, req)
		for i, disk := range report.Disks {
			if slices.ContainsFunc(disk.Attachments, c.workloadWith(string(req.Disks[i])).isStrangers) {
				c.counts[heldDisk]++
			}
			report.Disks[i].MultiAttach = disk.MultiAttach && c.multiAttach
		}
		return report, err
	})
}
