package volumes_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/fake"
)

func TestALostReplyDoesNotUndoAStatus(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		// loseNext loses the reply to the next status, and stops at the report of that.
		loseNext := func() {
			isStatus := func(r fake.Request) bool { return r.Subresource == "status" }
			w.client.ResetRequests()
			w.client.Inject(fake.APIFault{When: isStatus, Times: 1, Err: errors.New("connection reset"), AfterEffect: true})
			for lost := false; !lost; {
				pass(100 * time.Millisecond)
				for _, r := range w.client.Requests(fake.Patch) {
					lost = lost || r.Err != nil
				}
			}
		}
		w.cluster.Add(newAttachment("pv", "a"))
		if loseNext(); !w.attachment("pv-a").Status.Attached {
			w.Error("an attached disk is called detached again")
		}
		pass(30 * time.Second)
		w.wantAttached("pv-a", "a")

		w.deleteAttachment("pv-a")
		if loseNext(); w.attachment("pv-a").Status.Attached {
			w.Error("a detached disk is called attached again")
		}
		pass(30 * time.Second)
		w.wantGone()
	})
}
