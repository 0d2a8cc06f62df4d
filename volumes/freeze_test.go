package volumes_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

// freezeAtEachCall runs a story once for each call that it makes, of the cloud or
// about a VolumeAttachment. From arm on, the process freezes just after that call.
func freezeAtEachCall(t *testing.T, play func(*testing.T, func(*diskRig)), story func(r *diskRig, arm func())) {
	for n, reached := int32(1), true; reached; n++ {
		reached = false // A story that fails ends the series.
		t.Run(fmt.Sprint("frozen at call ", n), func(t *testing.T) {
			play(t, func(r *diskRig) {
				var calls atomic.Int32
				count := func() bool {
					if calls.Add(1) == n {
						r.Freeze()
					}
					return false
				}
				story(r, func() {
					isOurs := func(req fake.Request) bool { return req.Name == "pv-a" && count() }
					r.Client.Inject(fake.APIFault{When: isOurs, For: 5 * time.Second})
					r.Cloud.Inject(fake.Fault{When: func(fake.Call) bool { return count() }, For: 5 * time.Second})
					r.Pass(5 * time.Second)
				})
				if reached = calls.Load() >= n; !reached && n < 4 {
					r.Errorf("the story made only %d calls", calls.Load())
				}
			})
		})
	}
}

// wakeAndWantNoWrite lets a frozen process go on, with caches that stay stale.
func (r *diskRig) wakeAndWantNoWrite() {
	r.Helper()
	r.Cloud.ResetCalls()
	r.Wake(time.Hour)
	r.Pass(10 * time.Minute)
	r.WantCalls(0, fake.AttachDisk, fake.DetachDisk)
}

func TestAWokenAttacherDetachesNothing(t *testing.T) {
	freezeAtEachCall(t, withAttacher, func(r *diskRig, arm func()) {
		r.attached()
		time.AfterFunc(time.Millisecond, func() { r.deleteAttachment("pv-a") })
		arm()
		r.Freeze()
		next := r.successor()
		next.start(next.Client, volumes.AttachmentOptions{})
		r.Pass(30 * time.Second)
		r.wantGone()
		r.attached()
		r.wakeAndWantNoWrite()
		r.wantAttached("pv-a", "a")
	})
}

func TestAWokenAttacherAttachesNothing(t *testing.T) {
	freezeAtEachCall(t, withAttacher, func(r *diskRig, arm func()) {
		time.AfterFunc(time.Millisecond, func() { r.Cluster.Add(newAttachment("pv", "a")) })
		arm()
		r.Freeze()
		next := r.successor()
		next.start(next.Client, volumes.AttachmentOptions{})
		r.deleteAttachment("pv-a")
		r.Pass(30 * time.Second)
		r.wantGone()
		r.wakeAndWantNoWrite()
		r.wantTruth("d", "")
	})
}

func TestAWokenEngineDetachesNothing(t *testing.T) {
	freezeAtEachCall(t, withEngine, func(r *diskRig, arm func()) {
		r.hold()
		for range 2 { // One of them waits for its turn.
			time.AfterFunc(time.Millisecond, func() { _ = r.detach("d", "a") })
		}
		arm()
		r.Freeze()
		next := r.successor()
		next.restart(volumes.EngineOptions{})
		r.Check(next.detach("d", "a"))
		r.Check(next.attach("d", "a"))
		r.wakeAndWantNoWrite()
		r.wantTruth("d", "a:Attached")
	})
}

func TestAWokenEngineAttachesNothing(t *testing.T) {
	freezeAtEachCall(t, withEngine, func(r *diskRig, arm func()) {
		for range 2 {
			time.AfterFunc(time.Millisecond, func() { _ = r.attach("d", "a") })
		}
		arm()
		r.Freeze()
		next := r.successor()
		next.restart(volumes.EngineOptions{WaitForPredecessor: true})
		r.Check(next.attach("d", "a"))
		r.Check(next.detach("d", "a"))
		r.wakeAndWantNoWrite()
		r.wantTruth("d", "")
	})
}

func TestAnEngineThatLostContactSaysToAskAgain(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.Inject(fake.Fault{Operations: lookups, Hang: true, Times: 1})
		r.WantError(r.detach("d", "a"), nil, "lost contact", "ask again", "MaxLag")
		r.Check(r.detach("d", "a"))
	})
}

func TestASlowOrThrottledCloudIsNoFreeze(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"slow lookups":      {Operations: lookups, Latency: 15 * time.Second},
		"a pause in writes": {Operations: detaches, Err: cp.Throttled(errLost, time.Minute), Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				r.hold()
				r.Cloud.Inject(fault)
				r.Check(r.detach("d", "a"))
			})
		})
	}
}

func TestTheAttacherOutlastsAVerySlowCloud(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cloud.Inject(fake.Fault{Latency: 25 * time.Second})
		r.deleteAttachment("pv-a")
		r.Pass(2 * time.Minute)
		r.wantGone()
	})
}

func TestADetachIsNotRepeatedWhileTheAPIServerIsDown(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cloud.Inject(fake.Fault{Operations: detaches, Err: errLost, Times: 1, When: func(fake.Call) bool {
			r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Err: errLost, For: time.Minute})
			return true
		}})
		r.deleteAttachment("pv-a")
		r.Pass(time.Minute)
		r.WantCalls(1, fake.DetachDisk)
		r.Pass(2 * time.Minute)
		r.wantGone()
	})
}

func TestAWokenAttacherLeavesItsSuccessorsStatusAlone(t *testing.T) {
	freezeAtEachCall(t, withAttacher, func(r *diskRig, arm func()) {
		time.AfterFunc(time.Millisecond, func() { r.Cluster.Add(newAttachment("pv", "a")) })
		arm()
		r.Freeze()
		r.Cloud.SetState("a", fake.Terminated)
		r.replaceNode("b")
		next := r.successor()
		next.start(next.Client, volumes.AttachmentOptions{})
		r.Pass(2 * time.Minute)
		r.wantAttached("pv-a", "b")
		next.Stop()
		r.Wake(time.Hour)
		r.Pass(30 * time.Second)
		r.wantAttached("pv-a", "b")
	})
}

func TestAStaleCSINodeGetsNoDisk(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		grant := r.Cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrDenied})
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(10 * time.Second)
		r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true, For: time.Hour})
		r.replaceNode("b")
		r.dropFinalizers("pv-a")
		r.deleteAttachment("pv-a")
		r.Cluster.Add(newAttachment("pv", "a"))
		grant()
		r.Pass(time.Minute)
		r.wantAttached("pv-a", "b")
	})
}

func TestAnAnswerFromBeforeAnothersDetachIsNoAttachment(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.addDisk("shown", "a")
		r.Cluster.Add(newVolume("other", "shown"))
		r.Pass(time.Minute)
		r.Cloud.FreeDisk("shown")
		r.Cloud.Inject(fake.Fault{Lag: maxLag / 2})
		r.Cluster.Add(newAttachment("other", "a"))
		r.Pass(maxLag / 4)
		if r.attachment("other-a").Status.Attached {
			t.Error("the VolumeAttachment says attached, and the disk is free")
		}
		r.Pass(3 * maxLag)
		r.wantTruth("shown", "a:Attached")
	})
}

// The first answer is current, so the attach is sent. Only the later ones are old.
func TestAnAnswerThatGoesBackToBeforeASuccessorsDetachIsNoAttachment(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.hold() // So the attacher has no reason to choose another device name.
		r.attached()
		r.Freeze()
		r.deleteAttachment("pv-a")
		r.Cloud.FreeDisk("d")
		r.dropFinalizers("pv-a")
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(time.Second)

		var answers atomic.Int32
		r.Cloud.SetDiskTimes("d", 10*time.Second, 0)
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag / 2, When: func(fake.Call) bool {
			return answers.Add(1) > 1
		}})
		r.Wake(0)
		r.Await(time.Minute, "pv-a says attached", func() bool { return r.attachment("pv-a").Status.Attached })
		r.wantAttached("pv-a", "a")
	})
}

// The test's engine stands for the other process, be it a former leader or its successor.
func TestAnAnswerFromBeforeAnothersAttachIsNoDetachment(t *testing.T) {
	for name, tc := range map[string]struct {
		wasAttached, reported bool
		// showsOnce makes the first answer current, and only later ones old.
		showsOnce bool
	}{
		"unreported":                 {},
		"reported":                   {reported: true},
		"after a loss":               {wasAttached: true},
		"answers go back in time":    {showsOnce: true},
		"reported, and they go back": {reported: true, showsOnce: true},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				if tc.wasAttached {
					r.attached()
				}
				allow := r.Cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrDenied})
				if r.Cloud.FreeDisk("d"); !tc.wasAttached {
					r.Cluster.Add(newAttachment("pv", "a"))
				}
				r.Pass(5 * time.Minute)
				allow()
				r.Check(r.attach("d", "a"))
				if tc.reported {
					r.patchAttachment(`{"status":{"attached":true,"attachError":null}}`, "status")
				}
				var answers atomic.Int32
				r.Cloud.SetDiskTimes("d", 0, 10*time.Second)
				r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag / 2, When: func(fake.Call) bool {
					return answers.Add(1) > 1 || !tc.showsOnce
				}})
				r.deleteAttachment("pv-a")
				r.Await(time.Minute, "pv-a is gone", func() bool { return r.attachment("pv-a") == nil })
				r.wantTruth("d", "")
			})
		})
	}
}
