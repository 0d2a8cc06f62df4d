package gce

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	diskFields = "selfLink,accessMode,users"
	// maxUsers is how many of its holders a disk shows.
	maxUsers = 50
)

func (p diskAPI) LookupDisks(ctx context.Context, req cloudprovider.LookupDisksRequest) (cloudprovider.DiskReport, error) {
	h, err := p.home(ctx)
	if err != nil {
		return cloudprovider.DiskReport{}, err
	}
	if len(req.Disks) == 0 && len(req.Instances) == 0 {
		return cloudprovider.DiskReport{}, p.checkAccess(ctx, h)
	}
	// Operations come first, so that one which ends meanwhile shows in its disk.
	pending, unseen := p.listPending(ctx, h, req.Instances)
	report := cloudprovider.DiskReport{Disks: p.describeDisks(ctx, h, req.Disks)}

	// Only its holders know whether a disk is read-only, so they are asked too.
	asked := slices.Clone(req.Instances)
	for _, disk := range report.Disks {
		for _, a := range disk.Attachments {
			asked = append(asked, a.Instance)
		}
	}
	instances := p.describeInstances(ctx, asked)
	report.Instances, instances = slices.Clip(instances[:len(req.Instances)]), instances[len(req.Instances):]
	for i := range report.Disks {
		disk := &report.Disks[i]
		holders := instances[:len(disk.Attachments)]
		instances = instances[len(holders):]
		if len(holders) >= maxUsers {
			holders = slices.Concat(holders, report.Instances)
		}
		completeDisk(disk, holders, pending)
	}
	for i, err := range unseen {
		if err != nil {
			report.Instances[i].Status = cloudprovider.InstanceStatus{Err: err}
		}
	}
	return report, nil
}

// completeDisk adds what holders and operations know. Any disk may be shared among readers.
func completeDisk(disk *cloudprovider.DiskStatus, holders []cloudprovider.InstanceDisks, pending pendingWrites) {
	for _, holder := range holders {
		j := slices.IndexFunc(holder.Attachments, func(a cloudprovider.Attachment) bool { return a.Disk == disk.ID })
		if j < 0 {
			continue
		}
		onHolder := func(a cloudprovider.Attachment) bool { return a.Instance == holder.ID }
		if i := slices.IndexFunc(disk.Attachments, onHolder); i >= 0 {
			disk.Attachments[i] = holder.Attachments[j]
		} else {
			disk.Attachments = append(disk.Attachments, holder.Attachments[j])
		}
	}
	pending.show(disk)
	writes := slices.ContainsFunc(disk.Attachments, func(a cloudprovider.Attachment) bool { return !a.ReadOnly })
	disk.MultiAttach = disk.MultiAttach || len(disk.Attachments) > 0 && !writes
	// The v1 API does not show whether a disk is multi-writer.
	disk.MayMultiAttach = !disk.MultiAttach && !disk.NotFound && disk.Err == nil
}

func (p diskAPI) describeDisks(ctx context.Context, h *home, ids []cloudprovider.DiskID) []cloudprovider.DiskStatus {
	refs, answers := findParsed(ctx, catalog[compute.Disk]{list: p.listDisks, get: p.getDisk}, ids,
		func(id cloudprovider.DiskID) (ref, error) { return parseDiskID(id, h.project) })
	statuses := make([]cloudprovider.DiskStatus, len(ids))
	for i, answer := range answers {
		status := &statuses[i]
		status.ID = ids[i]
		if refs[i] != (ref{}) && !refs[i].isVague() {
			status.ID = cloudprovider.DiskID(refs[i].String())
		}
		switch r, disk := answer.only(); {
		case answer.err != nil:
			status.Err = answer.err
		case len(answer.matches) > 1:
			status.Err = invalidf("%d places have a disk named %s; name the zone in the volume's handle",
				len(answer.matches), refs[i].name)
		case disk == nil:
			status.NotFound = true
		default:
			*status = describeDisk(r, disk)
		}
	}
	return statuses
}

func describeDisk(r ref, disk *compute.Disk) cloudprovider.DiskStatus {
	status := cloudprovider.DiskStatus{
		ID:          cloudprovider.DiskID(r.String()),
		MultiAttach: strings.HasSuffix(disk.AccessMode, "_MANY"),
	}
	for _, user := range disk.Users {
		status.Attachments = append(status.Attachments, cloudprovider.Attachment{
			Disk: status.ID, Instance: cloudprovider.InstanceID(linkTo(user).String()), State: cloudprovider.AttachmentAttached,
		})
	}
	return status
}

func (p diskAPI) describeInstances(ctx context.Context, ids []cloudprovider.InstanceID) []cloudprovider.InstanceDisks {
	refs, answers := findParsed(ctx, p.instanceCatalog(), ids, parseInstanceID)
	described := make([]cloudprovider.InstanceDisks, len(ids))
	for i, answer := range answers {
		r, instance := answer.only()
		described[i] = cloudprovider.InstanceDisks{ID: ids[i], Status: machine{instance: instance, err: answer.err}.status()}
		if instance != nil {
			described[i].ID, described[i].Attachments = cloudprovider.InstanceID(r.String()), attachments(r, instance)
		} else if refs[i] != (ref{}) {
			described[i].ID = cloudprovider.InstanceID(refs[i].String())
		}
	}
	return described
}

func attachments(r ref, instance *compute.Instance) []cloudprovider.Attachment {
	var all []cloudprovider.Attachment
	for _, attached := range instance.Disks {
		// A local SSD has no source.
		if disk, ok := parseLink(attached.Source); ok {
			all = append(all, cloudprovider.Attachment{
				Disk:       cloudprovider.DiskID(disk.String()),
				Instance:   cloudprovider.InstanceID(r.String()),
				State:      cloudprovider.AttachmentAttached,
				Device:     attached.DeviceName,
				DevicePath: "/dev/disk/by-id/google-" + attached.DeviceName,
				ReadOnly:   attached.Mode == readOnly,
			})
		}
	}
	return all
}

func (p diskAPI) listDisks(ctx context.Context, project, filter string) (map[ref]*compute.Disk, gaps, error) {
	call := p.api.Disks.AggregatedList(project).IncludeAllScopes(true).Filter(filter).
		Fields(pageFields + ",items/*/disks(" + diskFields + ")")
	disks, missed, err := collect[compute.Disk](ctx, call)
	if err != nil {
		return nil, nil, fmt.Errorf("list disks: %w", classifyListing(err, "compute.disks.list"))
	}
	return disks, missed, nil
}

func (p diskAPI) getDisk(ctx context.Context, r ref) (disk *compute.Disk, err error) {
	if r.scope == regional {
		disk, err = p.api.RegionDisks.Get(r.project, r.location, r.name).Fields(diskFields).Context(ctx).Do()
	} else {
		disk, err = p.api.Disks.Get(r.project, r.location, r.name).Fields(diskFields).Context(ctx).Do()
	}
	if err != nil {
		return nil, fmt.Errorf("get disk %s: %w", r.name, classify(err, "compute.disks.get"))
	}
	return disk, nil
}
