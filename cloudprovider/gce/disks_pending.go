package gce

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"
	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	// pendingTimeout keeps a zone that is down from using up a caller's whole deadline.
	pendingTimeout = 10 * time.Second
	// relistInterval spaces the listings of a zone in which a write is unsettled.
	relistInterval = 5 * time.Second
	// lateArrival is how long a request whose reply was lost may take to become an operation.
	lateArrival = time.Minute

	listOperations = "compute.zoneOperations.list"
)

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

// diskWrite is an attach or a detach.
type diskWrite struct {
	instance ref
	attach   bool
}

// pendingWrites are writes that are not done, by their request IDs.
type pendingWrites map[uuid.UUID]diskWrite

// pendingTracker knows the writes that are under way. Listing operations needs a
// filter, whose quota cannot be raised. So it lists a zone only while that may have
// a write that nobody here awaits: after a start, or after an unknown outcome.
type pendingTracker struct {
	mu      sync.Mutex
	awaited pendingWrites
	zones   map[ref]*pendingZone
}

// pendingZone is guarded by the tracker's mutex.
type pendingZone struct {
	// turn lets one lookup at a time list the zone.
	turn *semaphore.Weighted
	// orphans are the writes that nobody here awaits, as of listedAt.
	orphans  pendingWrites
	listedAt time.Time
	// doubts counts the reasons to list at once, of which a listing has met resolved.
	doubts, resolved int
	// Until arrivalsEnd, a listing may find a write that no earlier one did.
	arrivalsEnd time.Time
}

func newPendingTracker() *pendingTracker {
	return &pendingTracker{awaited: pendingWrites{}, zones: map[ref]*pendingZone{}}
}

func zoneOf(instance ref) ref { return ref{project: instance.project, location: instance.location} }

// zone is called with t.mu held.
func (t *pendingTracker) zone(at ref) *pendingZone {
	if t.zones[at] == nil {
		t.zones[at] = &pendingZone{turn: semaphore.NewWeighted(1), doubts: 1}
	}
	return t.zones[at]
}

// restart doubts every zone, since another process may have written meanwhile.
func (t *pendingTracker) restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, z := range t.zones {
		z.doubts++
	}
}

// track runs send, which returns once the write is done or its outcome unknown.
func (t *pendingTracker) track(id uuid.UUID, w diskWrite, send func() error) error {
	t.mu.Lock()
	t.awaited[id] = w
	t.mu.Unlock()
	err := send()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.awaited, id)
	z := t.zone(zoneOf(w.instance))
	if err != nil && cloudprovider.KindOf(err) == nil {
		z.doubts++
		z.arrivalsEnd = time.Now().Add(lateArrival)
	} else {
		delete(z.orphans, id)
	}
	return err
}

// in returns the writes of a zone, and calls list if it cannot know them.
func (t *pendingTracker) in(ctx context.Context, at ref, list func() (pendingWrites, error)) (pendingWrites, error) {
	t.mu.Lock()
	z := t.zone(at)
	t.mu.Unlock()
	if err := z.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer z.turn.Release(1)

	t.mu.Lock()
	// A write that ends during the listing is in this copy, whatever its outcome.
	pending, doubts, began := maps.Clone(t.awaited), z.doubts, time.Now()
	doubted, arriving := doubts > z.resolved, z.listedAt.Before(z.arrivalsEnd)
	due := doubted || (arriving || len(z.orphans) > 0) && began.Sub(z.listedAt) >= relistInterval
	if !due {
		defer t.mu.Unlock()
		maps.Copy(pending, z.orphans)
		return pending, nil
	}
	t.mu.Unlock()

	listed, err := list()
	if err != nil {
		return nil, err
	}
	maps.Copy(pending, listed)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !doubted && !arriving {
		// Otherwise other clusters' writes would keep a busy zone unsettled for ever.
		maps.DeleteFunc(listed, func(id uuid.UUID, _ diskWrite) bool { _, known := z.orphans[id]; return !known })
	}
	z.orphans, z.listedAt, z.resolved = listed, began, doubts
	return pending, nil
}

// listPending covers the zones of the instances, and returns an error for each
// instance whose zone did not answer.
func (p diskAPI) listPending(ctx context.Context, h *home, instances []cloudprovider.InstanceID) (pendingWrites, []error) {
	byZone := map[ref][]int{}
	for i, id := range instances {
		if r, err := parseInstanceID(id); err == nil {
			zone := zoneOf(p.withProjectID(h, r))
			byZone[zone] = append(byZone[zone], i)
		}
	}
	zones := slices.Collect(maps.Keys(byZone))
	found, errs := make([]pendingWrites, len(zones)), make([]error, len(instances))
	inParallel(ctx, len(zones), func(ctx context.Context, z int) (err error) {
		limited, cancel := context.WithTimeout(ctx, pendingTimeout)
		defer cancel()
		found[z], err = p.pending.in(limited, zones[z], func() (pendingWrites, error) { return p.listWrites(limited, zones[z]) })
		for _, i := range byZone[zones[z]] {
			errs[i] = blame(ctx, err)
		}
		return err
	})
	pending := pendingWrites{}
	for _, writes := range found {
		maps.Copy(pending, writes)
	}
	return pending, errs
}

func (p diskAPI) listWrites(ctx context.Context, zone ref) (pendingWrites, error) {
	unfinished := p.api.ZoneOperations.List(zone.project, zone.location).Filter(`status eq "PENDING|RUNNING"`)
	ops, _, err := collect[compute.Operation](ctx, unfinished)
	if err != nil {
		return nil, fmt.Errorf("list operations in zone %s: %w", zone.location, classifyListing(err, listOperations))
	}
	writes := pendingWrites{}
	for _, op := range ops {
		id, err := uuid.Parse(op.ClientOperationId)
		if err == nil && (op.OperationType == "attachDisk" || op.OperationType == "detachDisk") {
			writes[id] = diskWrite{instance: linkTo(op.TargetLink), attach: op.OperationType == "attachDisk"}
		}
	}
	return writes, nil
}

// checkAccess fails unless operations can be listed. Without that, a detach that an
// earlier process began could take a disk from under its Pod.
func (p diskAPI) checkAccess(ctx context.Context, h *home) error {
	p.pending.restart()
	zone := p.opts.Zone
	if zone == "" {
		// The permission is the project's, so any zone will do.
		instances, missed, err := p.listInstances(ctx, h.project, "")
		if err != nil {
			return err
		}
		for r := range instances {
			zone = max(zone, r.location)
		}
		if zone == "" {
			return missed.err()
		}
	}
	if _, err := p.api.ZoneOperations.List(h.project, zone).MaxResults(1).Context(ctx).Do(); err != nil {
		return fmt.Errorf("list operations, which alone show an attach or detach that is under way: %w",
			classifyListing(err, listOperations))
	}
	return nil
}

// show adds a disk's attaches and detaches to what it says of itself.
func (w pendingWrites) show(disk *cloudprovider.DiskStatus) {
	if disk.NotFound || disk.Err != nil {
		return
	}
	for _, readOnly := range []bool{false, true} {
		mark := markOf(linkTo(string(disk.ID)), readOnly)
		for id, write := range w {
			if diskMark(id[:]) != mark {
				continue
			}
			instance := cloudprovider.InstanceID(write.instance.String())
			onInstance := func(a cloudprovider.Attachment) bool { return a.Instance == instance }
			switch i := slices.IndexFunc(disk.Attachments, onInstance); {
			case !write.attach && i >= 0:
				disk.Attachments[i].State = cloudprovider.AttachmentDetaching
			case write.attach && i < 0:
				disk.Attachments = append(disk.Attachments, cloudprovider.Attachment{
					Disk: disk.ID, Instance: instance, State: cloudprovider.AttachmentAttaching, ReadOnly: readOnly,
				})
			}
		}
	}
}
