package volumes

import (
	"context"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// maxAnswerAge is more than a poll can take, unless the process was frozen.
	maxAnswerAge = pollTimeout + 5*time.Second
	// minGap keeps a small MaxLag from making an ordinary delay look like a freeze.
	minGap = 5 * time.Second
)

// contact says whether an operation has followed its disk without a gap.
//
// A process can be frozen or cut off at any point. Meanwhile another may finish its
// operation and then do the opposite, after which the cloud looks as it did before.
// So after a gap, no answer can show that a write is still wanted.
type contact struct {
	// last is when the latest answer came, plus the time slept on purpose since.
	last time.Time
	// lost is when the latest gap ended, or zero.
	lost time.Time
}

// maxGap is how long the operation may go without an answer, and how old the answer
// behind a write may be. Another engine leaves MaxLag between two opposite moves.
func (o *operation) maxGap() time.Duration {
	if o.confirm != nil || o.direction == attach && !o.calls.mayLand {
		// Less rests on these, so they can outlast a poll that hangs.
		return max(o.opts.MaxLag, maxAnswerAge)
	}
	return max(o.opts.MaxLag, minGap)
}

func (o *operation) noteContact() {
	now := time.Now()
	if now.Sub(o.contact.last) > o.maxGap() {
		o.contact.lost = now
	}
	o.contact.last = now
}

func (o *operation) sleep(ctx context.Context, d time.Duration) bool {
	o.contact.last = o.contact.last.Add(max(d, 0))
	return timing.Sleep(ctx, d)
}

// send makes a write if it is still wanted, and the answer behind it is still fresh,
// once the limiter has let it through. If it is not sent, the error may be nil.
func (o *operation) send(ctx context.Context, a answer, write func(context.Context) error) (sent bool, err error) {
	if o.confirm == nil && !o.contact.lost.IsZero() {
		return false, fmt.Errorf("the engine lost contact with the cloud for over %v, in which another may have "+
			"moved the disk; ask again if this is still wanted, and raise MaxLag if the cloud is always so slow",
			o.maxGap())
	}
	// A long wait for the limiter would be a gap, so leave the line and poll again.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting := time.AfterFunc(o.maxGap()/2, cancel)
	defer waiting.Stop()

	var refusal error
	opts := call.From(ctx)
	opts.Wanted = func() bool {
		if !waiting.Stop() {
			return false
		}
		// Guard: a disk write follows a fresh read of its VolumeAttachment.
		if o.confirm != nil {
			refusal = o.confirm(ctx)
		}
		sent = refusal == nil && time.Since(a.asked) <= o.maxGap()
		return sent
	}
	if err := write(call.With(ctx, opts)); sent {
		o.onError(err)
		return true, err
	}
	return false, refusal
}
