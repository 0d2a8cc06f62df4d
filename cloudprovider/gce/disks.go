package gce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	readOnly  = "READ_ONLY"
	readWrite = "READ_WRITE"
	// unspecified stands for a project or zone in the handles of migrated in-tree volumes.
	unspecified = "UNSPECIFIED"
)

// diskAPI implements Disks. Its writes await their operations, which is where
// most refusals show.
type diskAPI struct{ *Provider }

// parseDiskID reads a volume handle. The result is vague if the handle names no zone.
func parseDiskID(id cloudprovider.DiskID, project string) (ref, error) {
	const anywhere = "anywhere"
	r, ok := parseLink(strings.NewReplacer(
		"projects/"+unspecified+"/", "projects/"+project+"/", "/"+unspecified+"/disks/", "/"+anywhere+"/disks/",
	).Replace(string(id)))
	if r.location == anywhere {
		r.location = ""
	}
	if !ok || r.collection != "disks" || r.scope == global || r.scope == zonal && !r.isVague() && !isZone(r.location) {
		return ref{}, invalidf("the disk ID %q is not projects/PROJECT/zones/ZONE/disks/NAME, "+
			"or the same with regions/REGION", id)
	}
	return r, nil
}

func parseInstanceID(id cloudprovider.InstanceID) (ref, error) {
	if r, ok := parseProviderID(string(id)); ok {
		return r, nil
	}
	if r, ok := parseLink(string(id)); ok && r.scope == zonal && r.collection == "instances" {
		return r, nil
	}
	return ref{}, invalidf("the instance ID %q is not projects/PROJECT/zones/ZONE/instances/NAME, or a provider ID", id)
}

// parsePair completes a disk's ID with the place of the instance.
func (p diskAPI) parsePair(
	ctx context.Context, diskID cloudprovider.DiskID, instanceID cloudprovider.InstanceID,
) (disk, instance ref, err error) {
	h, err := p.home(ctx)
	if err != nil {
		return disk, instance, err
	}
	if instance, err = parseInstanceID(instanceID); err != nil {
		return disk, instance, err
	}
	if disk, err = parseDiskID(diskID, h.project); err != nil {
		return disk, instance, err
	}
	if disk.isVague() {
		disk.location = instance.location
		if disk.scope == regional {
			disk.location = regionOf(instance.location)
		}
	}
	// Both are compared with links, which name a project by its ID.
	disk.project, err = p.projectID(ctx, disk.project)
	return disk, p.withProjectID(h, instance), err
}

// withProjectID spells the cluster's project as links do.
func (p diskAPI) withProjectID(h *home, r ref) ref {
	if r.project == p.opts.Project {
		r.project = h.project
	}
	return r
}

func (p diskAPI) AttachDisk(ctx context.Context, req cloudprovider.AttachDiskRequest) error {
	disk, instance, err := p.parsePair(ctx, req.Disk, req.Instance)
	if err != nil {
		return err
	}
	// The CSI plugin on the Node looks for the device under this name.
	attached := &compute.AttachedDisk{Source: disk.String(), DeviceName: disk.name, Mode: readWrite}
	if disk.scope == regional {
		attached.DeviceName += "_regional"
	}
	if req.ReadOnly {
		attached.Mode = readOnly
	}
	call := p.api.Instances.AttachDisk(instance.project, instance.location, instance.name, attached)
	id := markOf(disk, req.ReadOnly).newRequestID()
	err = p.pending.track(id, diskWrite{instance: instance, attach: true}, func() error {
		return writeAs(ctx, p.api, call, id, instance, "compute.instances.attachDisk")
	})
	if err != nil {
		return fmt.Errorf("attach disk %s to instance %s: %w", disk.name, instance.name, err)
	}
	return nil
}

func (p diskAPI) DetachDisk(ctx context.Context, req cloudprovider.DetachDiskRequest) error {
	disk, instance, err := p.parsePair(ctx, req.Disk, req.Instance)
	if err != nil {
		return err
	}
	device, err := p.deviceOf(ctx, disk, instance)
	if err != nil {
		return err
	}
	call := p.api.Instances.DetachDisk(instance.project, instance.location, instance.name, device)
	id := markOf(disk, false).newRequestID()
	err = p.pending.track(id, diskWrite{instance: instance}, func() error {
		return writeAs(ctx, p.api, call, id, instance, "compute.instances.detachDisk")
	})
	if errors.Is(err, cloudprovider.ErrInvalid) {
		// So the API answers if an earlier detach took the device first.
		if _, gone := p.deviceOf(ctx, disk, instance); errors.Is(gone, cloudprovider.ErrNotFound) {
			return gone
		}
	}
	if err != nil {
		return fmt.Errorf("detach disk %s from instance %s: %w", disk.name, instance.name, err)
	}
	return nil
}

// deviceOf asks the instance, since whoever attached the disk chose the name, and
// another disk may have the name that we would choose.
func (p diskAPI) deviceOf(ctx context.Context, disk, instance ref) (string, error) {
	found, err := p.getInstance(ctx, instance)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(found.Disks, func(d *compute.AttachedDisk) bool { return linkTo(d.Source) == disk })
	if i < 0 {
		return "", notFoundf("disk %s is not attached to instance %s", disk.name, instance.name)
	}
	return found.Disks[i].DeviceName, nil
}
