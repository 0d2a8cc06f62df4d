package cloudprovider

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
)

// maxBatchesInFlight bounds the goroutines of one large lookup.
const maxBatchesInFlight = 64

func (w *wrapped) ListRoutes(ctx context.Context, req ListRoutesRequest) ([]Route, error) {
	return operation[[]Route]{name: "ListRoutes", lane: laneRead,
		do: func(ctx context.Context) ([]Route, error) { return w.inner.Routes.ListRoutes(ctx, req) },
	}.run(ctx, w.guard)
}

func (w *wrapped) CreateRoute(ctx context.Context, req CreateRouteRequest) (Route, error) {
	return operation[Route]{name: "CreateRoute", lane: laneRoute, subject: "route " + req.Destination.String(),
		do: func(ctx context.Context) (Route, error) { return w.inner.Routes.CreateRoute(ctx, req) },
	}.run(ctx, w.guard)
}

func (w *wrapped) DeleteRoute(ctx context.Context, req DeleteRouteRequest) error {
	return w.send(ctx, "DeleteRoute", laneRoute, "route "+req.Route.Destination.String(),
		func(ctx context.Context) error { return w.inner.Routes.DeleteRoute(ctx, req) })
}

func (w *wrapped) LookupInstances(ctx context.Context, req LookupInstancesRequest) ([]InstanceStatus, error) {
	return nodeLookup[InstanceStatus]{
		name: "LookupInstances",
		do: func(ctx context.Context, nodes []*v1.Node) ([]InstanceStatus, error) {
			part := req
			part.Nodes = nodes
			return w.inner.Instances.LookupInstances(ctx, part)
		},
		fault:  func(s InstanceStatus) error { return s.Err },
		failed: func(err error) InstanceStatus { return InstanceStatus{Err: err} },
	}.run(ctx, w, req.Nodes)
}

func (w *wrapped) LookupMetadata(ctx context.Context, req LookupMetadataRequest) ([]InstanceMetadata, error) {
	return nodeLookup[InstanceMetadata]{
		name: "LookupMetadata",
		do: func(ctx context.Context, nodes []*v1.Node) ([]InstanceMetadata, error) {
			part := req
			part.Nodes = nodes
			return w.inner.Metadata.LookupMetadata(ctx, part)
		},
		fault:  func(m InstanceMetadata) error { return m.Err },
		failed: func(err error) InstanceMetadata { return InstanceMetadata{Err: err} },
	}.run(ctx, w, req.Nodes)
}

func (w *wrapped) AttachDisk(ctx context.Context, req AttachDiskRequest) error {
	return w.send(ctx, "AttachDisk", laneDisk, "disk "+string(req.Disk),
		func(ctx context.Context) error { return w.inner.Disks.AttachDisk(ctx, req) })
}

func (w *wrapped) DetachDisk(ctx context.Context, req DetachDiskRequest) error {
	return w.send(ctx, "DetachDisk", laneDisk, "disk "+string(req.Disk),
		func(ctx context.Context) error { return w.inner.Disks.DetachDisk(ctx, req) })
}

func (w *wrapped) LookupDisks(ctx context.Context, req LookupDisksRequest) (DiskReport, error) {
	return operation[DiskReport]{name: "LookupDisks", lane: laneRead,
		do: func(ctx context.Context) (DiskReport, error) {
			report, err := w.inner.Disks.LookupDisks(ctx, req)
			if report.Disks, err = complete(report.Disks, len(req.Disks), err); err != nil {
				return DiskReport{}, err
			}
			if report.Instances, err = complete(report.Instances, len(req.Instances), nil); err != nil {
				return DiskReport{}, err
			}
			return report, nil
		},
		faults: func(r DiskReport) []error {
			return append(each(r.Disks, func(d DiskStatus) error { return d.Err }),
				each(r.Instances, func(i InstanceDisks) error { return i.Status.Err })...)
		},
	}.run(ctx, w.guard)
}

func (w *wrapped) ListResources(ctx context.Context, req ListResourcesRequest) (Inventory, error) {
	return operation[Inventory]{name: "ListResources", lane: laneRead,
		do: func(ctx context.Context) (Inventory, error) { return w.inner.Resources.ListResources(ctx, req) },
	}.run(ctx, w.guard)
}

func (w *wrapped) DeleteResources(ctx context.Context, req DeleteResourcesRequest) ([]DeleteResult, error) {
	return operation[[]DeleteResult]{name: "DeleteResources", lane: laneResource,
		do: func(ctx context.Context) ([]DeleteResult, error) {
			results, err := w.inner.Resources.DeleteResources(ctx, req)
			return complete(results, len(req.Resources), err)
		},
		faults: func(results []DeleteResult) []error {
			return each(results, func(r DeleteResult) error { return r.Err })
		},
	}.run(ctx, w.guard)
}

func (w *wrapped) LookupResources(ctx context.Context, req LookupResourcesRequest) ([]ResourceStatus, error) {
	return operation[[]ResourceStatus]{name: "LookupResources", lane: laneRead,
		do: func(ctx context.Context) ([]ResourceStatus, error) {
			statuses, err := w.inner.Resources.LookupResources(ctx, req)
			return complete(statuses, len(req.Resources), err)
		},
		faults: func(statuses []ResourceStatus) []error {
			return each(statuses, func(s ResourceStatus) error { return s.Err })
		},
	}.run(ctx, w.guard)
}

func (w *wrapped) CheckStop(ctx context.Context, req StopInstanceRequest) error {
	return w.send(ctx, "CheckStop", laneRead, "node "+req.Node.Name,
		func(ctx context.Context) error { return w.inner.Power.CheckStop(ctx, req) })
}

func (w *wrapped) StopInstance(ctx context.Context, req StopInstanceRequest) error {
	return w.send(ctx, "StopInstance", lanePower, "node "+req.Node.Name,
		func(ctx context.Context) error { return w.inner.Power.StopInstance(ctx, req) })
}

// send makes a call that has no result.
func (w *wrapped) send(ctx context.Context, name string, l lane, subject string, do func(context.Context) error) error {
	_, err := operation[struct{}]{name: name, lane: l, subject: subject,
		do: func(ctx context.Context) (struct{}, error) { return struct{}{}, do(ctx) },
	}.run(ctx, w.guard)
	return err
}

// nodeLookup asks about any number of Nodes, in batches that fail alone.
type nodeLookup[A any] struct {
	name   string
	do     func(context.Context, []*v1.Node) ([]A, error)
	fault  func(A) error
	failed func(error) A
}

// run returns an error only if every batch failed.
func (l nodeLookup[A]) run(ctx context.Context, w *wrapped, nodes []*v1.Node) ([]A, error) {
	batches := slices.Collect(slices.Chunk(nodes, w.inner.MaxBatch))
	answers, errs := make([]A, len(nodes)), make([]error, len(batches))
	if len(batches) == 1 {
		// A backlog of single lookups need not have two goroutines for each.
		if err := l.fill(ctx, w.guard, nodes, answers); err != nil {
			return nil, err
		}
		return answers, nil
	}
	var group errgroup.Group
	group.SetLimit(maxBatchesInFlight)
	for i, batch := range batches {
		group.Go(func() error {
			errs[i] = l.fill(ctx, w.guard, batch, answers[i*w.inner.MaxBatch:][:len(batch)])
			return errs[i]
		})
	}
	if err := group.Wait(); err != nil && !slices.Contains(errs, nil) {
		return nil, err
	}
	return answers, nil
}

func (l nodeLookup[A]) fill(ctx context.Context, g *guard, batch []*v1.Node, answers []A) error {
	got, err := operation[[]A]{name: l.name, lane: laneRead, subject: "node " + batch[0].Name,
		do: func(ctx context.Context) ([]A, error) {
			got, err := l.do(ctx, batch)
			return complete(got, len(batch), err)
		},
		faults: func(got []A) []error { return each(got, l.fault) },
	}.run(ctx, g)
	for i := range answers {
		// An error is never an answer, whatever came with it.
		switch {
		case err != nil:
			answers[i] = l.failed(err)
		case l.fault(got[i]) != nil:
			answers[i] = l.failed(withPause(l.fault(got[i])))
		default:
			answers[i] = got[i]
		}
	}
	return err
}

// complete refuses answers that cannot be paired with their questions.
func complete[A any](answers []A, questions int, err error) ([]A, error) {
	if err != nil {
		return nil, err
	}
	if len(answers) != questions {
		return nil, fmt.Errorf("the provider gave %d answers to %d questions; it must give one for each, in order",
			len(answers), questions)
	}
	return answers, nil
}

func each[A any](answers []A, fault func(A) error) []error {
	faults := make([]error, len(answers))
	for i, answer := range answers {
		faults[i] = fault(answer)
	}
	return faults
}
