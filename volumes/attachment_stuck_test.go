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
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.Cluster.Add(newAttachment("pv", "a"))
		r.start(r.Client, volumes.AttachmentOptions{})
		r.Pass(4 * time.Second)
		r.wantAttached("pv-a", "a")
	})
}

func TestAnAnswerFromBeforeAPredecessorsDetachIsNotAttached(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.hold()
		r.Check(r.detach("d", "a"))
		r.afterWrite(fake.Fault{Lag: maxLag, Times: 1})
		used := newVolume("used", "d")
		used.Finalizers = []string{finalizer}
		r.Cluster.Add(used, newAttachment("used", "a"))
		r.start(r.Client, volumes.AttachmentOptions{})
		for start := time.Now(); !r.attachment("used-a").Status.Attached && time.Since(start) < time.Minute; {
			r.Pass(100 * time.Millisecond)
		}
		r.wantAttached("used-a", "a")
	})
}

func TestAnExclusiveVolumeHasOneHolderWhateverItsDiskAllows(t *testing.T) {
	for mode, want := range map[v1.PersistentVolumeAccessMode]string{v1.ReadWriteOnce: "a:Attached", v1.ReadWriteMany: "a:Attached b:Attached"} {
		withAttacher(t, func(r *diskRig) {
			r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true})
			r.Check(r.attach("shared", "a"))
			r.Cluster.Add(newVolume("shared", "shared", mode), newAttachment("shared", "b"))
			r.Pass(10 * time.Minute)
			r.wantTruth("shared", want)
		})
	}
}

func TestAMistypedIDKeepsNoFinalizer(t *testing.T) {
	for name, remedy := range map[string]func(*diskRig){
		"deleted": func(r *diskRig) {
			r.deleteAttachment("pv-a")
			r.Pass(5 * time.Second)
			r.wantGone()
		},
		"corrected": func(r *diskRig) {
			r.replaceNode("a")
			r.Pass(5 * time.Second)
			r.wantAttached("pv-a", "a")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.replaceNode("fkae:///a")
				r.Cluster.Add(newAttachment("pv", "a"))
				r.Pass(time.Hour)
				r.wantAttachError("pv-a", "invalid")
				remedy(r)
			})
		})
	}
}

func TestAnAttachedDiskIsNotGivenUpForAnIDThatTurnsInvalid(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cloud.Inject(fake.Fault{Operations: lookups, Target: "d", Err: cp.ErrInvalid})
		r.deleteAttachment("pv-a")
		r.Pass(time.Hour)
		r.wantAttached("pv-a", "a")
	})
}

func TestADiskIsNotGivenUpOnTheWordOfACloudThatKnowsNobody(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"the wrong region": {KnowsNobody: true, For: time.Hour},
		"one wrong answer": {KnowsNobody: true, Times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.addDisk("e")
				r.Cluster.Add(newVolume("other", "e"), newAttachment("other", "b"))
				r.attached()
				r.Cloud.Inject(fault)
				r.deleteAttachment("pv-a")
				r.Pass(2 * time.Hour)
				r.wantGone()
				r.wantTruth("d", "")
			})
		})
	}
}

func TestADeletedDiskOnAVanishedInstanceIsDetached(t *testing.T) {
	for _, alone := range []bool{false, true} {
		withAttacher(t, func(r *diskRig) {
			if r.addDisk("e"); !alone {
				r.Cluster.Add(newVolume("other", "e"), newAttachment("other", "b"))
			}
			r.attached()
			r.Cloud.SetState("a", fake.Vanished)
			r.Cloud.RemoveDisk("d")
			r.deleteAttachment("pv-a")
			r.Pass(time.Second)
			r.wantGone()
		})
	}
}

func TestAFailedAttachGoesOnOnceItsWayIsFree(t *testing.T) {
	for name, tc := range map[string]struct {
		disk cp.DiskID
		node string
	}{"the disk was held": {"d", "b"}, "the instance was full": {"e", "a"}} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.attached()
				r.addDisk("e")
				r.Cloud.SetDiskLimits("a", fake.DiskLimits{MaxAttachments: 1})
				r.Cluster.Add(newVolume("next", string(tc.disk)), newAttachment("next", tc.node))
				r.Pass(time.Hour)
				r.deleteAttachment("pv-a")
				r.Pass(10 * time.Second)
				r.wantTruth(tc.disk, tc.node+":Attached")
			})
		})
	}
}
