package loop

import "time"

const (
	// Low work may hold one slot in lowShare, so that retries which hang leave room.
	lowShare = 4
	// One slot in reservedShare is kept for work that arrives when no other slot
	// has changed hands for stalledAfter, because their calls hang.
	reservedShare = 20
	stalledAfter  = time.Second
)

// slots counts the work that runs.
type slots struct {
	// limit is zero for no limit.
	limit int
	used  [Low + 1]int
	// lastTurn is when a slot outside the reserve was last taken.
	lastTurn time.Time
}

func (s *slots) inUse() int { return s.used[Normal] + s.used[Low] }

func (s *slots) hasRoom() bool {
	return s.limit == 0 || s.inUse() < s.limit-s.limit/reservedShare
}

func (s *slots) hasReserve(now time.Time) bool {
	return s.inUse() < s.limit && now.Sub(s.lastTurn) >= stalledAfter
}

func (s *slots) lowestAdmitted() Priority {
	if s.limit == 0 || s.used[Low] < max(s.limit/lowShare, 1) {
		return Low
	}
	return Normal
}
