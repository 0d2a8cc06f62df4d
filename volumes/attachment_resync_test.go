package volumes_test

import (
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestADiskDetachedBySomeoneElseIsReportedAndAttachedAgain(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		cure := w.cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrDenied})
		w.cloud.FreeDisk("d")
		pass(15 * time.Second)
		w.wantAttachError("pv-a", "no longer attached to instance a")
		pass(time.Minute)
		w.wantAttachError("pv-a", "denied")
		cure()
		pass(2 * time.Minute)
		w.wantAttached("pv-a", "a")
		if events, n := w.events(w.cluster, "VolumeLost"), metric(w.T, w.registry, "ccmkit_volume_attachments_lost_total"); len(events) != 1 || n != 1 {
			w.Errorf("got %d Events and a count of %v, want one", len(events), n)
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
			withAttacher(t, func(w *attachWorld) {
				w.attached()
				w.client.ResetRequests()
				w.cloud.Inject(fault)
				pass(10 * time.Minute)
				if writes := w.client.Requests(fake.Writes()...); len(writes) > 0 {
					w.Errorf("got the writes %v", writes)
				}
			})
		})
	}
}

func TestAnswersFromBeforeAnAttachAreNoLoss(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		pass(time.Minute - maxLag - 5*time.Second) // Just before a resync.
		w.cluster.Add(newAttachment("pv", "a"))
		pass(4 * time.Second)
		w.cloud.Inject(fake.Fault{Lag: maxLag})
		pass(5 * time.Second)
		w.wantAttached("pv-a", "a")
	})
}

func TestAnswersFromBeforeALossDoNotUndoIt(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		w.cloud.FreeDisk("d")
		w.cloud.Inject(fake.Fault{Lag: maxLag, When: func(fake.Call) bool { return w.attachment("pv-a").Status.AttachError != nil }})
		pass(time.Minute + 5*time.Second)
		w.wantAttached("pv-a", "a")
	})
}
