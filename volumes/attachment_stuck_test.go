package volumes_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestANewVolumeDoesNotWaitForAPredecessor(t *testing.T) {
	inWorld(t, func(base *world) {
		w := newAttachWorld(base)
		w.cluster.Add(newAttachment("pv", "a"))
		w.start(w.Context(), w.client, volumes.AttachmentOptions{})
		pass(4 * time.Second)
		w.wantAttached("pv-a", "a")
	})
}

func TestAnAnswerFromBeforeAPredecessorsDetachIsNotAttached(t *testing.T) {
	inWorld(t, func(base *world) {
		w := newAttachWorld(base)
		w.hold()
		w.ok(w.detach("d", "a"))
		w.afterWrite(fake.Fault{Lag: maxLag, Times: 1})
		used := newVolume("used", "d")
		used.Finalizers = []string{finalizer}
		w.cluster.Add(used, newAttachment("used", "a"))
		w.start(w.Context(), w.client, volumes.AttachmentOptions{})
		for start := time.Now(); !w.attachment("used-a").Status.Attached && time.Since(start) < time.Minute; {
			pass(100 * time.Millisecond)
		}
		w.wantAttached("used-a", "a")
	})
}

func TestAnExclusiveVolumeHasOneHolderWhateverItsDiskAllows(t *testing.T) {
	for mode, want := range map[v1.PersistentVolumeAccessMode]string{v1.ReadWriteOnce: "a:Attached", v1.ReadWriteMany: "a:Attached b:Attached"} {
		withAttacher(t, func(w *attachWorld) {
			w.cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true})
			w.ok(w.attach("shared", "a"))
			w.cluster.Add(newVolume("shared", "shared", mode), newAttachment("shared", "b"))
			pass(10 * time.Minute)
			w.wantTruth("shared", want)
		})
	}
}

func TestAMistypedIDKeepsNoFinalizer(t *testing.T) {
	for name, remedy := range map[string]func(*attachWorld){
		"deleted": func(w *attachWorld) {
			w.deleteAttachment("pv-a")
			pass(5 * time.Second)
			w.wantGone()
		},
		"corrected": func(w *attachWorld) {
			w.replaceNode("a")
			pass(5 * time.Second)
			w.wantAttached("pv-a", "a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(w *attachWorld) {
				w.replaceNode("fkae:///a")
				w.cluster.Add(newAttachment("pv", "a"))
				pass(time.Hour)
				w.wantAttachError("pv-a", "invalid")
				remedy(w)
			})
		})
	}
}

func TestAnAttachedDiskIsNotGivenUpForAnIDThatTurnsInvalid(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		w.cloud.Inject(fake.Fault{Operations: lookups, Target: "d", Err: cp.ErrInvalid})
		w.deleteAttachment("pv-a")
		pass(time.Hour)
		w.wantAttached("pv-a", "a")
	})
}

func TestADiskIsNotGivenUpOnTheWordOfACloudThatKnowsNobody(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"the wrong region": {KnowsNobody: true, For: time.Hour},
		"one wrong answer": {KnowsNobody: true, Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(w *attachWorld) {
				w.addDisk("e")
				w.cluster.Add(newVolume("other", "e"), newAttachment("other", "b"))
				w.attached()
				w.cloud.Inject(fault)
				w.deleteAttachment("pv-a")
				pass(2 * time.Hour)
				w.wantGone()
				w.wantTruth("d", "")
			})
		})
	}
}

func TestADeletedDiskOnAVanishedInstanceIsDetached(t *testing.T) {
	for _, alone := range []bool{false, true} {
		withAttacher(t, func(w *attachWorld) {
			if w.addDisk("e"); !alone {
				w.cluster.Add(newVolume("other", "e"), newAttachment("other", "b"))
			}
			w.attached()
			w.cloud.SetState("a", fake.Vanished)
			w.cloud.RemoveDisk("d")
			w.deleteAttachment("pv-a")
			pass(time.Second)
			w.wantGone()
		})
	}
}

func TestAFailedAttachGoesOnOnceItsWayIsFree(t *testing.T) {
	for name, tc := range map[string]struct {
		disk cp.DiskID
		node string
	}{"the disk was held": {"d", "b"}, "the instance was full": {"e", "a"}} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(w *attachWorld) {
				w.attached()
				w.addDisk("e")
				w.cloud.SetDiskLimits("a", fake.DiskLimits{MaxAttachments: 1})
				w.cluster.Add(newVolume("next", string(tc.disk)), newAttachment("next", tc.node))
				pass(time.Hour)
				w.deleteAttachment("pv-a")
				pass(10 * time.Second)
				w.wantTruth(tc.disk, tc.node+":Attached")
			})
		})
	}
}
