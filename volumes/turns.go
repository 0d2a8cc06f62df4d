package volumes

import (
	"context"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// turns is a lock for each disk. A disk that nobody holds or awaits has no entry.
type turns struct {
	mu    sync.Mutex
	lines map[cloudprovider.DiskID]*line
}

type line struct {
	// held has room for one, and serves those who wait in order.
	held  chan struct{}
	users int
	// contact is that of the last operation to end its turn. Only the holder uses it.
	contact contact
}

// take waits for the disk's turn, and returns the function that ends it. An
// operation that waits makes no polls, so it is in contact if the one before it was.
func (t *turns) take(ctx context.Context, disk cloudprovider.DiskID, c *contact) (release func(), err error) {
	l, joined := t.join(disk), time.Now()
	select {
	case l.held <- struct{}{}:
		if c.last = timing.Later(c.last, l.contact.last); !l.contact.lost.Before(joined) {
			c.lost = l.contact.lost
		}
		return func() {
			l.contact = *c
			<-l.held
			t.leave(disk, l)
		}, nil
	case <-ctx.Done():
		t.leave(disk, l)
		return nil, context.Cause(ctx)
	}
}

func (t *turns) join(disk cloudprovider.DiskID) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lines == nil {
		t.lines = map[cloudprovider.DiskID]*line{}
	}
	l := t.lines[disk]
	if l == nil {
		l = &line{held: make(chan struct{}, 1)}
		t.lines[disk] = l
	}
	l.users++
	return l
}

func (t *turns) leave(disk cloudprovider.DiskID, l *line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(t.lines, disk)
	}
	if len(t.lines) == 0 {
		t.lines = nil // A map keeps the room of its largest size.
	}
}
