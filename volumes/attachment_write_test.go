package volumes_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/fake"
)

func TestALostReplyDoesNotUndoAStatus(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		// loseNext loses the reply to the next status, and stops at the report of that.
		loseNext := func() {
			isStatus := func(req fake.Request) bool { return req.Subresource == "status" }
			r.Client.ResetRequests()
			r.Client.Inject(fake.APIFault{When: isStatus, Times: 1, Err: errors.New("connection reset"), AfterEffect: true})
			for lost := false; !lost; {
				r.Pass(100 * time.Millisecond)
				for _, req := range r.Client.Requests(fake.Patch) {
					lost = lost || req.Err != nil
				}
			}
		}
		r.Cluster.Add(newAttachment("pv", "a"))
		if loseNext(); !r.attachment("pv-a").Status.Attached {
			r.Error("an attached disk is called detached again")
		}
		r.Pass(30 * time.Second)
		r.wantAttached("pv-a", "a")

		r.deleteAttachment("pv-a")
		if loseNext(); r.attachment("pv-a").Status.Attached {
			r.Error("a detached disk is called attached again")
		}
		r.Pass(30 * time.Second)
		r.wantGone()
	})
}
