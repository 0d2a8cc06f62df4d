package volumes

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// slots hands out the room and the device names of instances. What is attached
// it learns from the cloud, so a restart loses nothing; it remembers only what
// answers may not show yet, and which names were in use lately.
type slots struct {
	mu sync.Mutex
	// heldUntil is zero while the slot's operation runs.
	heldUntil map[cloudprovider.InstanceID]map[slot]time.Time
}

type slot struct {
	disk   cloudprovider.DiskID
	device string
}

// reserve returns a slot for the pair, to be released when its attach has ended.
func (s *slots) reserve(p pair, a answer) (*slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others, taken, lastUsed := sets.New[cloudprovider.DiskID](), sets.New[string](), map[string]time.Time{}
	for _, at := range a.instance.Attachments {
		others.Insert(at.Disk)
		taken.Insert(at.Device)
	}
	for held, until := range s.heldUntil[p.instance] {
		if until.IsZero() || a.asked.Before(until) {
			others.Insert(held.disk)
			taken.Insert(held.device)
		}
		lastUsed[held.device] = timing.Later(lastUsed[held.device], until)
	}
	if limit := a.instance.MaxAttachments; limit > 0 && others.Delete(p.disk).Len() >= limit {
		return nil, fmt.Errorf("%w: the instance holds its limit of %d disks; detach one, or use another instance",
			cloudprovider.ErrQuota, limit)
	}
	reserved := &slot{disk: p.disk}
	if names := a.instance.DeviceNames; len(names) > 0 {
		free := slices.DeleteFunc(slices.Clone(names), taken.Has)
		if len(free) == 0 {
			return nil, fmt.Errorf("%w: all %d device names of the instance are taken; "+
				"detach a disk, or use another instance",
				cloudprovider.ErrQuota, len(names))
		}
		// The guest may not have let go of a name that was just freed.
		reserved.device = slices.MinFunc(free, func(a, b string) int { return lastUsed[a].Compare(lastUsed[b]) })
	}
	s.hold(p.instance, *reserved, time.Time{})
	return reserved, nil
}

// release keeps a slot taken for the answers asked before until, and its name at
// the back of the line for a while longer.
func (s *slots) release(instance cloudprovider.InstanceID, held *slot, until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hold(instance, *held, until)
	time.AfterFunc(time.Until(until)+memory, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.heldUntil[instance][*held].Equal(until) {
			delete(s.heldUntil[instance], *held)
		}
		if len(s.heldUntil[instance]) == 0 {
			delete(s.heldUntil, instance)
		}
	})
}

func (s *slots) hold(instance cloudprovider.InstanceID, held slot, until time.Time) {
	if s.heldUntil[instance] == nil {
		s.heldUntil[instance] = map[slot]time.Time{}
	}
	s.heldUntil[instance][held] = until
}
