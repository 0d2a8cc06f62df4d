package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	lookEvery = 100 * time.Millisecond
	// A step may take basePatience, and patiencePerNode more for each Node.
	basePatience    = 30 * time.Second
	patiencePerNode = 100 * time.Millisecond
)

var errInterrupted = errors.New("interrupted")

// look returns the present view, and shows what has happened since the last.
func (s *story) look() view {
	now := s.world.look(s.nodes)
	for _, event := range s.events.read() {
		about := event.InvolvedObject
		if about.Kind != "Node" || slices.ContainsFunc(s.shown(), func(m *machine) bool { return m.Name == about.Name }) {
			s.screen.log("%s: Event %s: %s", about.Name, event.Reason, event.Message)
		}
	}
	for _, m := range s.shown() {
		if changes := now[m].changesSince(s.last[m]); changes != "" {
			s.screen.log("%s: %s", m.Name, changes)
		}
	}
	s.last = now
	s.screen.setTable(s.table(now))
	return now
}

// await watches until something is true.
func (s *story) await(ctx context.Context, what string, isTrue func(view) bool) error {
	patience := basePatience + patiencePerNode*time.Duration(len(s.machines))
	if seen, err := s.watch(ctx, patience, isTrue); seen || err != nil {
		return err
	}
	return fmt.Errorf("waited %v for %s", patience, what)
}

// watch looks until it sees something, or for a while.
func (s *story) watch(ctx context.Context, while time.Duration, isTrue func(view) bool) (seen bool, err error) {
	for end := time.Now().Add(while); !isTrue(s.look()); {
		if time.Now().After(end) {
			return false, nil
		}
		if !timing.Sleep(ctx, lookEvery) {
			return false, errInterrupted
		}
	}
	return true, nil
}

// since is the time from a start, to the tenth of a second at which the story looks.
func since(start time.Time) time.Duration { return time.Since(start).Round(lookEvery) }
