package gce

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// pendingTimeout keeps a zone that is down from using up a caller's whole deadline.
const pendingTimeout = 10 * time.Second

// Neither disks nor instances show an attach or detach that is under way, and its
// operation names only the instance. So the operation's request ID starts with a
// diskMark, by which any later process can tell what it is about.
type diskMark [6]byte

func markOf(disk ref, readOnly bool) diskMark {
	// The project is left out, since it has two spellings.
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%t", disk.location, disk.name, readOnly))
	return diskMark(sum[:])
}

func (m diskMark) newRequestID() uuid.UUID {
	id := uuid.New()
	copy(id[:], m[:])
	return id
}

// pendingWrites are the operations that are not done, by their marks.
type pendingWrites map[diskMark][]*compute.Operation

// listPending covers the zones of the instances, and returns an error for each
// instance whose zone did not answer.
func (p diskAPI) listPending(ctx context.Context, instances []cloudprovider.InstanceID) (pendingWrites, []error) {
	byZone := map[ref][]int{}
	for i, id := range instances {
		if r, err := parseInstanceID(id); err == nil {
			zone := ref{project: r.project, location: r.location}
			byZone[zone] = append(byZone[zone], i)
		}
	}
	zones := slices.Collect(maps.Keys(byZone))
	found, errs := make([][]*compute.Operation, len(zones)), make([]error, len(instances))
	inParallel(ctx, len(zones), func(ctx context.Context, z int) (err error) {
		found[z], err = p.pendingIn(ctx, zones[z])
		for _, i := range byZone[zones[z]] {
			errs[i] = blame(ctx, err)
		}
		return err
	})
	pending := pendingWrites{}
	for _, op := range slices.Concat(found...) {
		if id, err := uuid.Parse(op.ClientOperationId); err == nil {
			pending[diskMark(id[:])] = append(pending[diskMark(id[:])], op)
		}
	}
	return pending, errs
}

func (p diskAPI) pendingIn(ctx context.Context, zone ref) ([]*compute.Operation, error) {
	ctx, cancel := context.WithTimeout(ctx, pendingTimeout)
	defer cancel()
	ops, _, err := collect[compute.Operation](ctx, p.api.ZoneOperations.List(zone.project, zone.location).Filter(`status eq "PENDING|RUNNING"`))
	switch err = classifyListing(err, "compute.zoneOperations.list"); {
	case errors.Is(err, cloudprovider.ErrDenied):
		klog.FromContext(ctx).V(2).Info("Cannot see attaches and detaches that are under way", "zone", zone.location, "err", err)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("list operations in zone %s: %w", zone.location, err)
	}
	return slices.Collect(maps.Values(ops)), nil
}

// show adds a disk's attaches and detaches to what it says of itself.
func (w pendingWrites) show(disk *cloudprovider.DiskStatus) {
	if disk.NotFound || disk.Err != nil {
		return
	}
	for _, readOnly := range []bool{false, true} {
		for _, op := range w[markOf(linkTo(string(disk.ID)), readOnly)] {
			instance := cloudprovider.InstanceID(linkTo(op.TargetLink).String())
			switch i := slices.IndexFunc(disk.Attachments, func(a cloudprovider.Attachment) bool { return a.Instance == instance }); {
			case op.OperationType == "detachDisk" && i >= 0:
				disk.Attachments[i].State = cloudprovider.AttachmentDetaching
			case op.OperationType == "attachDisk" && i < 0:
				disk.Attachments = append(disk.Attachments, cloudprovider.Attachment{
					Disk: disk.ID, Instance: instance, State: cloudprovider.AttachmentAttaching, ReadOnly: readOnly,
				})
			}
		}
	}
}
