package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// longCall is the delay from which the timeline shows the start of a call.
const longCall = 2 * time.Second

var (
	errInternal = errors.New("internal error")
	errLost     = errors.New("the reply was lost")
)

// cloud is the fake as the controllers reach it: through the spells, and with
// every effect taking place in the world's goroutine, between its checks.
type cloud struct {
	*world
	truth cloudprovider.Capabilities
}

type provider struct{ capabilities cloudprovider.Capabilities }

func (provider) Name() string                               { return "fake" }
func (p provider) Capabilities() cloudprovider.Capabilities { return p.capabilities }

func (w *world) provider() provider {
	c := cloud{w, w.cloud.Capabilities()}
	capabilities := cloudprovider.Capabilities{Routes: c, Instances: c, Metadata: c}
	if w.adapter {
		capabilities = throughAdapter(c)
	}
	capabilities.Disks = c // Upstream has no interface for them.
	return provider{capabilities}
}

// fate is what becomes of one call.
type fate struct {
	// there and back are the delays before and after its effect.
	there, back time.Duration
	// refusal takes the place of the effect, and loss that of the reply.
	refusal, loss error
	// lag is how old a read's answer is.
	lag time.Duration
	// late, unless zero, is when a write lands after its caller has given up.
	late time.Duration
	// dropped means that the caller loses its connection, and the write goes on.
	dropped bool
}

func writes(op fake.Operation) bool {
	return op == fake.CreateRoute || op == fake.DeleteRoute || op == fake.AttachDisk || op == fake.DetachDisk
}

func (w *world) fateOf(op fake.Operation, what string) fate {
	luck := w.luck(what)
	f := fate{there: luck.between(20*time.Millisecond, 200*time.Millisecond)}
	if writes(op) {
		f.there *= 5
	}
	leg := pick(luck, &f.there, &f.back)
	if w.during(cloudSlow) {
		*leg += w.untilCalm(luck.between(0, 25*time.Second))
	}
	if w.during(cloudHangs) && luck.oneIn(2) {
		*leg += w.untilCalm(pick(luck, luck.between(30*time.Second, 2*time.Minute), time.Hour))
	}
	switch {
	case w.during(cloudThrottles) && !luck.oneIn(4):
		f.refusal = cloudprovider.Throttled(errors.New("too many requests"), pick(luck, 0, time.Second, 5*time.Second))
	case w.during(cloudDown):
		f.refusal = errInternal
	case w.during(cloudFlaky) && luck.oneIn(2):
		f.refusal = pick(luck, errInternal, cloudprovider.ErrConflict, cloudprovider.ErrDenied, cloudprovider.ErrQuota)
	case w.during(cloudLosesReplies) && writes(op) && !luck.oneIn(3):
		f.loss = errLost
	}
	lag, late := w.limitsOf(op)
	if w.during(cloudLags) && !luck.oneIn(4) {
		f.lag = pick(luck, lag, luck.between(0, lag))
	}
	if !luck.oneIn(3) {
		f.late = luck.between(0, late)
	}
	f.dropped = f.loss != nil && f.late > 0 && luck.oneIn(2)
	return f
}

// limitsOf returns how far the fault model lets an operation lag, or land late.
func (w *world) limitsOf(op fake.Operation) (lag, late time.Duration) {
	switch {
	case op == fake.LookupInstances:
		return maxInstanceLag, 0
	case op == fake.LookupDisks:
		return w.diskLag, 0
	case op == fake.AttachDisk, op == fake.DetachDisk:
		return 0, maxDiskLag - w.diskLag
	case op == fake.ListRoutes && w.lateRoutes:
		return maxListingLag, 0
	case op == fake.ListRoutes:
		return min(maxListingLag, time.Since(w.process.started)), 0
	case writes(op) && w.lateRoutes:
		return 0, 30 * time.Second
	}
	return 0, 0
}

// call takes one call through its fate. Effect runs in the world, and is told how
// old a read's answer is, or how late a write lands.
func call[T any](ctx context.Context, w *world, op fake.Operation, about string, effect func(lag time.Duration) (T, error)) (none T, _ error) {
	what := strings.TrimSpace(string(op) + " " + about)
	var f fate
	w.do(func() {
		if f = w.fateOf(op, what); f.there > longCall {
			w.note("cloud", "%s is called, and will take %v", what, f.there.Round(time.Millisecond))
		}
	})
	if !timing.Sleep(ctx, f.there) || f.dropped {
		if f.late > 0 && f.refusal == nil {
			w.do(func() {
				w.note("cloud", "%s goes on without its caller", what)
				w.after(f.late, func() {
					w.counts[lateWrite]++
					w.note("cloud", "%s lands late", what)
					if _, err := effect(f.late); err != nil {
						w.note("cloud", "that has no effect: %v", err)
					}
				})
			})
		}
		return none, cmp.Or(ctx.Err(), errLost)
	}

	var result T
	err := f.refusal
	w.do(func() {
		if w.process.ctx.Err() != nil || writes(op) && !w.mayWrite(what) {
			err = context.Canceled
		}
		if err != nil {
			w.counts[refusedCall]++
			w.note("cloud", "%s: %v%s", what, err, f)
			return
		}
		if f.loss != nil {
			w.counts[lostCloudReply]++
		}
		if writes(op) {
			w.note("cloud", "%s%s", what, f) // First, since its check may end the timeline.
		}
		if result, err = effect(f.lag); err != nil {
			w.note("cloud", "that has no effect: %v", err)
		}
	})
	if !timing.Sleep(ctx, f.back) {
		return none, ctx.Err()
	}
	if err = cmp.Or(f.loss, err); err != nil {
		return none, err
	}
	return result, nil
}

// String says what the timeline's reader cannot see.
func (f fate) String() (s string) {
	if f.there > longCall {
		s += fmt.Sprintf(" (called %v ago)", f.there.Round(time.Millisecond))
	}
	if f.back > 0 {
		s += fmt.Sprintf(" (the reply takes %v)", f.back.Round(time.Millisecond))
	}
	if f.loss != nil {
		s += " (the reply is lost)"
	}
	return s
}

// distort has the fake lag or know nobody in its next call.
func (c cloud) distort(lag time.Duration, knowsNobody bool) {
	c.cloud.Inject(fake.Fault{Lag: lag, KnowsNobody: knowsNobody, Times: 1})
}

func (c cloud) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	return call(ctx, c.world, fake.ListRoutes, "", func(lag time.Duration) ([]cloudprovider.Route, error) {
		c.distort(lag, c.during(wrongRegion))
		routes, err := c.truth.Routes.ListRoutes(background, req)
		c.routesListed(routes, lag)
		c.note("cloud", "lists, as of %v ago: %s", lag.Round(time.Millisecond), describeRoutes(filter(routes, isOurs)...))
		return routes, err
	})
}

func (c cloud) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	about := fmt.Sprint(req.Destination, " to ", req.Target.NodeName)
	ended := c.checkSettled(req.Destination)
	route, err := call(ctx, c.world, fake.CreateRoute, about, func(late time.Duration) (cloudprovider.Route, error) {
		before := c.cloud.Routes(req.Destination)
		c.distort(0, c.during(wrongRegion))
		route, err := c.truth.Routes.CreateRoute(background, req)
		if err == nil {
			c.routeWritten(req.Destination, late)
			c.routeCreated(req, route, before)
		}
		return route, err
	})
	ended(err)
	return route, err
}

func (c cloud) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	called, ended := time.Now(), c.checkSettled(req.Route.Destination)
	_, err := call(ctx, c.world, fake.DeleteRoute, describeRoutes(req.Route), func(late time.Duration) (none struct{}, _ error) {
		before := c.cloud.Routes(req.Route.Destination)
		c.distort(0, c.during(wrongRegion))
		err := c.truth.Routes.DeleteRoute(background, req)
		if err == nil {
			c.routeWritten(req.Route.Destination, late)
			c.routeDeleted(req.Route, called, before)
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

// askAbout makes one call that answers for each of several Nodes.
func askAbout[A any](ctx context.Context, w *world, op fake.Operation, nodes []*v1.Node, answer func(*v1.Node, time.Duration) A) ([]A, error) {
	about := fmt.Sprintf("%d Nodes", len(nodes)) // Their order is the scheduler's.
	if len(nodes) == 1 {
		about = nodes[0].Name
	}
	return call(ctx, w, op, about, func(lag time.Duration) ([]A, error) {
		answers, order := make([]A, len(nodes)), make([]int, len(nodes))
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(i, j int) int { return strings.Compare(nodes[i].Name, nodes[j].Name) })
		for _, i := range order {
			answers[i] = answer(nodes[i], lag)
		}
		return answers, nil
	})
}

func (c cloud) LookupInstances(ctx context.Context, req cloudprovider.LookupInstancesRequest) ([]cloudprovider.InstanceStatus, error) {
	return askAbout(ctx, c.world, fake.LookupInstances, req.Nodes, func(node *v1.Node, lag time.Duration) cloudprovider.InstanceStatus {
		m := c.machineOf(node)
		if node.Spec.ProviderID == "" {
			lag = min(lag, time.Since(m.launched))
		}
		c.distort(lag, c.hides(m))
		status := must(c.truth.Instances.LookupInstances(background, cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}}))[0]
		if m.lie.applies(m) {
			status = m.lie.status
			c.counts[m.lie.kind()]++
		}
		if c.hides(m) && !m.ended() {
			c.counts[missedMachine]++
		}
		if c.adapter {
			status = c.asUpstreamSees(m, status)
		}
		c.answered(m, status)
		return status
	})
}

func (c cloud) LookupMetadata(ctx context.Context, req cloudprovider.LookupMetadataRequest) ([]cloudprovider.InstanceMetadata, error) {
	return askAbout(ctx, c.world, fake.LookupMetadata, req.Nodes, func(node *v1.Node, _ time.Duration) cloudprovider.InstanceMetadata {
		c.distort(0, c.hides(c.machineOf(node)))
		return must(c.truth.Metadata.LookupMetadata(background, cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}}))[0]
	})
}

func (c cloud) hides(m *machine) bool {
	return c.during(wrongRegion) || time.Now().Before(m.unlistedUntil)
}

// answered keeps what the rules need to know of an answer.
func (w *world) answered(m *machine, status cloudprovider.InstanceStatus) {
	switch {
	case status.State == cloudprovider.InstanceForeign:
	case status.State == cloudprovider.InstanceGone && !status.Terminated:
		m.saidMissing = cmp.Or(m.saidMissing, time.Now())
	case status.State == cloudprovider.InstancePresent:
		w.foundAt = time.Now()
	default:
		w.foundAt, m.saidOff = time.Now(), time.Now()
	}
	if said := status.Detail; said != m.said || status.State == cloudprovider.InstanceGone {
		m.said = said
		w.note("cloud", "says of %v, which is %v: %v, %s", m, m.state, status.State, said)
	}
}

func (c cloud) AttachDisk(ctx context.Context, req cloudprovider.AttachDiskRequest) error {
	return c.moveDisk(ctx, fake.AttachDisk, req.Disk, req.Instance, c.diskAttached, func() error { return c.truth.Disks.AttachDisk(background, req) })
}

func (c cloud) DetachDisk(ctx context.Context, req cloudprovider.DetachDiskRequest) error {
	return c.moveDisk(ctx, fake.DetachDisk, req.Disk, req.Instance, c.diskDetached, func() error { return c.truth.Disks.DetachDisk(background, req) })
}

func (c cloud) moveDisk(ctx context.Context, op fake.Operation, disk cloudprovider.DiskID, instance cloudprovider.InstanceID,
	check func(cloudprovider.DiskID, *machine), move func() error,
) error {
	_, err := call(ctx, c.world, op, fmt.Sprint(disk, " at ", label("", string(instance))), func(time.Duration) (none struct{}, _ error) {
		err := move()
		if err == nil {
			check(disk, c.machineWithID(string(instance)))
		}
		if err == nil && op == fake.AttachDisk && c.crashAtAttach && time.Now().Before(c.calmAt) {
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
	return call(ctx, c.world, fake.LookupDisks, "", func(lag time.Duration) (cloudprovider.DiskReport, error) {
		c.distort(lag, false)
		report, err := c.truth.Disks.LookupDisks(background, req)
		for i, disk := range report.Disks {
			if slices.ContainsFunc(disk.Attachments, c.workloadWith(string(req.Disks[i])).isStrangers) {
				c.counts[heldDisk]++
			}
			report.Disks[i].MultiAttach = false // A lax cloud only fails to enforce it.
		}
		return report, err
	})
}
