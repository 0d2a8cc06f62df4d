package fake

import (
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"
)

// faultSet holds the faults of a cloud or a client, and ends each in its time.
type faultSet[F any] struct {
	mu       sync.Mutex
	active   []*injected[F]
	injected int
}

type injected[F any] struct {
	fault  F
	serial int
	// ended is closed once the fault is removed or has expired. Using up its
	// strikes does not end it, so that the calls that it hung stay hung.
	ended   chan struct{}
	expires time.Time
	// left counts down the strikes of a fault that has a limit.
	left int
}

// add injects a fault for a number of strikes and a while, where zero is no limit.
func (s *faultSet[F]) add(fault F, times int, while time.Duration) (remove func()) {
	if times < 0 || while < 0 {
		panic(fmt.Sprintf("fake: a fault has Times %d and For %v; use positive values, or zero for no limit", times, while))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.injected++
	f := &injected[F]{fault: fault, serial: s.injected, ended: make(chan struct{}), left: times}
	s.active = append(s.active, f)
	remove = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(f)
		close(f.ended)
	})
	if while > 0 {
		f.expires = time.Now().Add(while)
		time.AfterFunc(while, remove)
	}
	return remove
}

func (s *faultSet[F]) drop(f *injected[F]) {
	s.active = slices.DeleteFunc(s.active, func(other *injected[F]) bool { return other == f })
}

// all yields the faults in order of injection, including those that arrive
// meanwhile. No lock is held in the loop's body.
func (s *faultSet[F]) all() iter.Seq[*injected[F]] {
	return func(yield func(*injected[F]) bool) {
		for f := s.after(0); f != nil && yield(f); {
			f = s.after(f.serial)
		}
	}
}

func (s *faultSet[F]) after(serial int) *injected[F] {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearchFunc(s.active, serial+1, func(f *injected[F], serial int) int { return f.serial - serial })
	for _, f := range s.active[i:] {
		// The timer that removes a fault may lose a race with a call at the same instant.
		if f.expires.IsZero() || time.Now().Before(f.expires) {
			return f
		}
	}
	return nil
}

// strike uses up one of a fault's strikes, and reports whether it had one.
func (s *faultSet[F]) strike(f *injected[F]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case f.left < 0:
		return false
	case f.left == 1:
		f.left = -1
		s.drop(f)
	case f.left > 1:
		f.left--
	}
	return true
}

// covers reports whether a filter, where empty means anything, lets value through.
func covers[T comparable](filter []T, value T) bool {
	return len(filter) == 0 || slices.Contains(filter, value)
}
