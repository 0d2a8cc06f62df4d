package volumes_test

import (
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestADiskDetachedBySomeoneElseIsReportedAndAttachedAgain(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		cure := r.Cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrDenied})
		r.Cloud.FreeDisk("d")
		r.Pass(15 * time.Second)
		r.wantAttachError("pv-a", "no longer attached to instance a")
		r.Pass(time.Minute)
		r.wantAttachError("pv-a", "denied")
		cure()
		r.Pass(2 * time.Minute)
		r.wantAttached("pv-a", "a")
		if events, n := r.events(r.Cluster, "VolumeLost"), r.Metric("ccmkit_volume_attachments_lost_total"); len(events) != 1 || n != 1 {
			r.Errorf("got %d Events and a count of %v, want one", len(events), n)
		}
	})
}

func TestDoubtfulAnswersAreNoLoss(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"one stale answer":                        {Lag: time.Hour, Times: 1},
		"failing lookups":                         {Err: errLost},
		"the wrong region":                        {KnowsNobody: true},
		"a missing disk that its instance claims": {KnowsNobody: true, Target: "d"},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.attached()
				r.Client.ResetRequests()
				r.Cloud.Inject(fault)
				r.Pass(10 * time.Minute)
				if writes := r.Client.Requests(fake.Writes()...); len(writes) > 0 {
					r.Errorf("got the writes %v", writes)
				}
			})
		})
	}
}

func TestAnswersFromBeforeAnAttachAreNoLoss(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.Pass(time.Minute - maxLag - 5*time.Second) // Just before a resync.
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(4 * time.Second)
		r.Cloud.Inject(fake.Fault{Lag: maxLag})
		r.Pass(5 * time.Second)
		r.wantAttached("pv-a", "a")
	})
}

func TestAnswersFromBeforeALossDoNotUndoIt(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cloud.FreeDisk("d")
		r.Cloud.Inject(fake.Fault{Lag: maxLag, When: func(fake.Call) bool { return r.attachment("pv-a").Status.AttachError != nil }})
		r.Pass(time.Minute + 5*time.Second)
		r.wantAttached("pv-a", "a")
	})
}
