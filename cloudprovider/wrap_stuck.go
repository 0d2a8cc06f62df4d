package cloudprovider

import (
	"fmt"
	"sync"
)

// A provider that ignores its context keeps a goroutine, and often a connection,
// for each call that hangs. A lookup is still worth repeating, since the next may
// be answered, so these bound the repeats.
const (
	maxStuckPerSubject = 4
	maxRepeats         = 32
	// maxStuck also holds while Nodes come and go.
	maxStuck = 5000
)

// subject is what calls of one lane are about, such as a Node or a disk.
type subject struct {
	lane lane
	name string
}

// stuckCalls counts the calls that outlived their context.
type stuckCalls struct {
	mu        sync.Mutex
	bySubject map[subject]int
	total     int
	// repeats counts the calls, stuck or not, that began beside a stuck one of their subject.
	repeats int
}

// ticket is one call that was admitted.
type ticket struct {
	calls   *stuckCalls
	subject subject
	repeat  bool
	// calls.mu guards these.
	abandoned, ended bool
}

// admit lets a call start. An exclusive call never overlaps one that is stuck.
func (c *stuckCalls) admit(s subject, exclusive bool) (*ticket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stuck := c.bySubject[s]
	if stuck > 0 && exclusive {
		return nil, fmt.Errorf("an earlier write to %s is still running in the provider, which ignores its context", s.name)
	}
	if c.total >= maxStuck || stuck >= maxStuckPerSubject || stuck > 0 && c.repeats >= maxRepeats {
		return nil, fmt.Errorf("%d earlier calls are still running in the provider, which ignores its context; "+
			"restart the manager if they never return", c.total)
	}
	if stuck > 0 {
		c.repeats++
	}
	return &ticket{calls: c, subject: s, repeat: stuck > 0}, nil
}

// abandon counts the call as stuck, unless it has just returned.
func (t *ticket) abandon() {
	c := t.calls
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.ended {
		return
	}
	if c.bySubject == nil {
		c.bySubject = map[subject]int{}
	}
	t.abandoned = true
	c.bySubject[t.subject]++
	c.total++
}

// returned notes that the provider has returned, however late.
func (t *ticket) returned() {
	c := t.calls
	c.mu.Lock()
	defer c.mu.Unlock()
	t.ended = true
	if t.repeat {
		c.repeats--
	}
	if !t.abandoned {
		return
	}
	c.total--
	if c.bySubject[t.subject]--; c.bySubject[t.subject] == 0 {
		delete(c.bySubject, t.subject)
	}
}
