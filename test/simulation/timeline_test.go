package simulation

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// timeline is the story of one world. It is safe for concurrent use.
type timeline struct {
	start time.Time

	mu      sync.Mutex
	entries []entry
	// lastWrite is the controllers' latest write, attempt at one, or Event.
	lastWrite entry
	// closed keeps the broken rule as the last line.
	closed bool
}

type entry struct {
	at        time.Time
	who, what string
}

func (t *timeline) add(e entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.entries = append(t.entries, e)
	}
}

func (t *timeline) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}

func (t *timeline) setLastWrite(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastWrite = entry{at: time.Now(), what: what}
}

func (t *timeline) getLastWrite() entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lastWrite
}

func (t *timeline) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var b strings.Builder
	for _, e := range t.entries {
		b.WriteString(t.line(e))
	}
	return b.String()
}

func (t *timeline) line(e entry) string {
	since := max(e.at.Sub(t.start), 0)
	return fmt.Sprintf("%2d:%06.3f  %-7s %s\n", since/time.Minute, (since % time.Minute).Seconds(), e.who, e.what)
}

func (w *world) note(who, format string, args ...any) {
	w.timeline.add(entry{time.Now(), who, fmt.Sprintf(format, args...)})
}
