package volumes

import (
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

// memory is how long the engine keeps a fact after answers have caught up with
// it. That covers the polls still in flight, and rests a freed device name.
const memory = 10 * time.Minute

// history knows which attachments were written to so recently that an answer
// may not show it.
type history struct {
	maxLag time.Duration

	mu     sync.Mutex
	writes map[write]written
}

type write struct {
	direction
	pair
}

type written struct {
	running bool
	showsBy time.Time
}

// begin notes that an operation is about to write.
func (h *history) begin(d direction, p pair) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := write{d, p}
	h.writes[key] = written{running: true, showsBy: h.writes[key].showsBy}
}

// end notes the time by which answers show an operation's writes.
func (h *history) end(d direction, p pair, showsBy time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.remember(write{d, p}, showsBy)
}

// suspect notes that another process may have just written, unless a write of our own
// is being waited out already.
func (h *history) suspect(d direction, p pair) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if key, now := (write{d, p}), time.Now(); !h.writes[key].running && !h.writes[key].showsBy.After(now) {
		h.remember(key, now.Add(h.maxLag))
	}
}

// remember needs h.mu.
func (h *history) remember(key write, showsBy time.Time) {
	ended := written{showsBy: timing.Later(showsBy, h.writes[key].showsBy)}
	h.writes[key] = ended
	time.AfterFunc(time.Until(ended.showsBy.Add(memory)), func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.writes[key] == ended {
			delete(h.writes, key)
		}
	})
}

// horizon returns the time from which answers show all writes in one direction.
func (h *history) horizon(d direction, p pair) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.writes[write{d, p}]
	if w.running {
		return time.Now().Add(h.maxLag)
	}
	return w.showsBy
}
