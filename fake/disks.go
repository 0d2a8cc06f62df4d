package fake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Disk is a disk that instances can hold.
type Disk struct {
	// ID is unique to the disk. The default is like "disk-000001".
	ID cloudprovider.DiskID
	// MultiAttach lets several instances hold the disk at once.
	MultiAttach bool
	// AttachTime and DetachTime are how long the disk is attaching and detaching
	// once the cloud has accepted the call. That goes on whatever becomes of the
	// caller. Zero means no time.
	AttachTime, DetachTime time.Duration
	// Attachments are the disk's holders, by provider ID. [Cloud.AddDisk] also
	// takes an instance's name, and fills in the rest as for an attached disk.
	Attachments []cloudprovider.Attachment
}

// DiskLimits are what an instance can take.
type DiskLimits struct {
	// MaxAttachments is how many disks it can hold. Zero means one for each of
	// its 26 device names, "/dev/vda" to "/dev/vdz".
	MaxAttachments int
	// MaxInProgress is how many disks may be attaching or detaching before it
	// turns further calls away as busy. Zero means no limit.
	MaxInProgress int
}

// diskStore holds a Cloud's disks. Cloud.mu guards it.
type diskStore struct {
	byID map[cloudprovider.DiskID]*disk
	// hosts are by provider ID.
	hosts   map[cloudprovider.InstanceID]*host
	created int
}

// disk is a Disk through time. Its Attachments are unused: see holders.
type disk struct {
	Disk
	holders timeline[[]cloudprovider.Attachment]
	deleted time.Time
	// pending are the timers that end an attach or detach.
	pending map[cloudprovider.InstanceID]*time.Timer
}

// host is an instance's side of its attachments.
type host struct {
	limits DiskLimits
	disks  timeline[[]cloudprovider.Attachment]
}

var deviceNames = func() (names []string) {
	for letter := 'a'; letter <= 'z'; letter++ {
		names = append(names, "/dev/vd"+string(letter))
	}
	return names
}()

// AddDisk creates a disk, and returns it with its defaults filled in. Lagging
// answers show it at once, but not its attachments.
func (c *Cloud) AddDisk(added Disk) Disk {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disks.created++
	added.ID = cmp.Or(added.ID, cloudprovider.DiskID(fmt.Sprintf("disk-%06d", c.disks.created)))
	if c.disks.live(added.ID) != nil {
		panic(fmt.Sprintf("fake: disk ID %q is taken; leave it empty to get a new one", added.ID))
	}
	if c.disks.byID == nil {
		c.disks.byID = map[cloudprovider.DiskID]*disk{}
	}
	d := &disk{Disk: added, pending: map[cloudprovider.InstanceID]*time.Timer{}}
	d.holders.set(nil, c.retention)
	c.disks.byID[d.ID] = d
	for _, at := range added.Attachments {
		at.Instance = c.mustFindInstance(string(at.Instance))
		at.State = cmp.Or(at.State, cloudprovider.AttachmentAttached)
		at.Device = cmp.Or(at.Device, c.host(at.Instance).freeDevice())
		if err := c.admit(d, at); err != nil {
			panic(fmt.Sprintf("fake: cannot add disk %q with its attachments: %v", d.ID, err))
		}
		c.setAttachment(d, at)
	}
	return d.truth()
}

// SetDiskTimes changes how long a disk's later attaches and detaches take.
func (c *Cloud) SetDiskTimes(id cloudprovider.DiskID, attach, detach time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.mustFindDisk(id)
	d.AttachTime, d.DetachTime = attach, detach
}

// SetDiskLimits limits the instance with the given name or provider ID.
func (c *Cloud) SetDiskLimits(instance string, limits DiskLimits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.host(c.mustFindInstance(instance)).limits = limits
}

// FreeDisk detaches a disk from all its holders at once, as someone else with
// access to the cloud might.
func (c *Cloud) FreeDisk(id cloudprovider.DiskID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.freeDisk(c.mustFindDisk(id))
}

// RemoveDisk frees and deletes a disk.
func (c *Cloud) RemoveDisk(id cloudprovider.DiskID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.mustFindDisk(id)
	c.freeDisk(d)
	d.deleted = time.Now()
	c.forgetLater(func() {
		if c.disks.byID[id] == d {
			delete(c.disks.byID, id)
		}
	})
}

// Disk returns the truth about a disk. One that does not exist is the zero Disk.
func (c *Cloud) Disk(id cloudprovider.DiskID) Disk {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := c.disks.live(id); d != nil {
		return d.truth()
	}
	return Disk{}
}

// Disks returns the truth about every disk, in order of ID.
func (c *Cloud) Disks() []Disk {
	c.mu.Lock()
	defer c.mu.Unlock()
	var disks []Disk
	for _, id := range slices.Sorted(maps.Keys(c.disks.byID)) {
		if d := c.disks.live(id); d != nil {
			disks = append(disks, d.truth())
		}
	}
	return disks
}

func (d *disk) truth() Disk {
	truth := d.Disk
	truth.Attachments = slices.Clone(d.holders.current())
	return truth
}

func (d *disk) heldBy(instance cloudprovider.InstanceID) (cloudprovider.Attachment, bool) {
	for _, at := range d.holders.current() {
		if at.Instance == instance {
			return at, true
		}
	}
	return cloudprovider.Attachment{}, false
}

func (s *diskStore) live(id cloudprovider.DiskID) *disk {
	if d := s.byID[id]; d != nil && d.deleted.IsZero() {
		return d
	}
	return nil
}

func (h *host) uses(device string) bool {
	return slices.ContainsFunc(h.disks.current(), func(at cloudprovider.Attachment) bool { return at.Device == device })
}

func (h *host) freeDevice() string {
	if i := slices.IndexFunc(deviceNames, func(name string) bool { return !h.uses(name) }); i >= 0 {
		return deviceNames[i]
	}
	return ""
}

func (h *host) capacity() int {
	return min(cmp.Or(h.limits.MaxAttachments, len(deviceNames)), len(deviceNames))
}

// The methods below need c.mu held.

func (c *Cloud) mustFindDisk(id cloudprovider.DiskID) *disk {
	d := c.disks.live(id)
	if d == nil {
		panic(fmt.Sprintf("fake: no disk has the ID %q; add it with AddDisk", id))
	}
	return d
}

func (c *Cloud) mustFindInstance(ref string) cloudprovider.InstanceID {
	m := c.instances.find(ref)
	if m == nil {
		panic(fmt.Sprintf("fake: no instance has the name or provider ID %q; add it with AddInstance", ref))
	}
	return cloudprovider.InstanceID(m.current().ProviderID)
}

func (c *Cloud) host(id cloudprovider.InstanceID) *host {
	if c.disks.hosts == nil {
		c.disks.hosts = map[cloudprovider.InstanceID]*host{}
	}
	if c.disks.hosts[id] == nil {
		c.disks.hosts[id] = &host{}
		c.disks.hosts[id].disks.set(nil, c.retention)
	}
	return c.disks.hosts[id]
}

func (c *Cloud) setAttachment(d *disk, at cloudprovider.Attachment) {
	at.Disk = d.ID
	at.DevicePath = cmp.Or(at.DevicePath, at.Device)
	c.replaceAttachment(d, at.Instance, at)
}

// replaceAttachment is the one place where attachments change. With nothing to
// put in its place, the attachment ends.
func (c *Cloud) replaceAttachment(d *disk, instance cloudprovider.InstanceID, with ...cloudprovider.Attachment) {
	if timer := d.pending[instance]; timer != nil {
		timer.Stop()
		delete(d.pending, instance)
	}
	for _, side := range []*timeline[[]cloudprovider.Attachment]{&d.holders, &c.host(instance).disks} {
		others := slices.DeleteFunc(slices.Clone(side.current()), func(at cloudprovider.Attachment) bool {
			return at.Disk == d.ID && at.Instance == instance
		})
		all := append(others, with...)
		slices.SortFunc(all, func(a, b cloudprovider.Attachment) int {
			return cmp.Or(cmp.Compare(a.Instance, b.Instance), strings.Compare(a.Device, b.Device))
		})
		side.set(all, c.retention)
	}
}

func (c *Cloud) freeDisk(d *disk) {
	for _, at := range d.holders.current() {
		c.replaceAttachment(d, at.Instance)
	}
}

// freeDisksOf ends the attachments of a machine that has ended.
func (c *Cloud) freeDisksOf(instance Instance) {
	id := cloudprovider.InstanceID(instance.ProviderID)
	h := c.disks.hosts[id]
	if h == nil || !instance.State.ended() {
		return
	}
	for _, at := range h.disks.current() {
		c.replaceAttachment(c.disks.byID[at.Disk], id)
	}
	c.forgetLater(func() {
		if m := c.instances.byID[instance.ProviderID]; m == nil || m.current().State.ended() {
			delete(c.disks.hosts, id)
		}
	})
}
