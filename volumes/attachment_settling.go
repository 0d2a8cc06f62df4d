package volumes

import (
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// settling knows since when each VolumeAttachment has asked for no attach.
//
// The engine knows only its own writes. But while a VolumeAttachment asks for an attach, a
// former leader or its successor may make one, and answers can miss that for MaxLag.
type settling struct {
	mu    sync.Mutex
	byUID map[types.UID]time.Time
}

// note takes a change that the watch has brought.
func (s *settling) note(before, after *storagev1.VolumeAttachment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before != nil && (after == nil || after.UID != before.UID || stateOf(after) == stateNeedsAttach) {
		delete(s.byUID, before.UID)
	}
	if after != nil && stateOf(after) != stateNeedsAttach && s.byUID[after.UID].IsZero() {
		s.byUID[after.UID] = time.Now()
	}
}

// since returns the time from which va is known to have asked for no attach.
func (s *settling) since(va *storagev1.VolumeAttachment) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if since, known := s.byUID[va.UID]; known {
		return since
	}
	return time.Now()
}
