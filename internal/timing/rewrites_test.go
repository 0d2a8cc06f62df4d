package timing_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

func TestARevertedWriteSlowsDownAndRecovers(t *testing.T) {
	var r timing.Rewrites
	began := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	writes, now := 0, began
	for ; now.Sub(began) < 5*time.Minute; now = timing.Later(now, r.NotBefore()) {
		r = r.After(now)
		writes++
	}
	if writes != 35 {
		t.Errorf("a write that is reverted at once was made %d times in 5 minutes, want 35", writes)
	}
	if now = now.Add(time.Minute); !r.Settled(now) || r.After(now).NotBefore().After(now) {
		t.Error("a write that stood for a minute still slows the next")
	}
}
