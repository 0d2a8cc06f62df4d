// Package metrics registers collectors so that registering twice is harmless.
package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

// Set is the collectors of one component. Add each, then check Err once.
type Set struct {
	registerer prometheus.Registerer
	err        error
}

// NewSet returns a set that registers with r. If r is nil, the collectors work
// but are published nowhere.
func NewSet(r prometheus.Registerer) *Set { return &Set{registerer: r} }

// Err returns what went wrong in Add.
func (s *Set) Err() error { return s.err }

// Add registers c and returns it, or returns its twin if one was there before.
func Add[C prometheus.Collector](s *Set, c C) C {
	if s.registerer == nil {
		return c
	}
	err := s.registerer.Register(c)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if twin, ok := taken.ExistingCollector.(C); ok {
			return twin
		}
	}
	if err != nil {
		s.err = errors.Join(s.err,
			fmt.Errorf("register a metric: %w; pass a Registerer that has no other metric of that name", err))
	}
	return c
}
