package volumes_test

import (
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestAnAttachBesideAnOutsidersIsTakenBack(t *testing.T) {
	// With a wait, answers show the outsider's attach for a while before they show ours.
	for _, wait := range []time.Duration{0, 12 * time.Second} {
		withAttacher(t, func(r *diskRig) {
			r.hideMultiAttach()
			r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true})
			r.Pass(time.Minute)
			r.Check(r.attach("shared", "a"))
			r.Cloud.Inject(fake.Fault{Lag: 15 * time.Second})
			r.Pass(wait)
			r.Cluster.Add(newVolume("shared", "shared"), newAttachment("shared", "b"))
			r.Pass(2 * time.Minute)
			r.WantCalls(1, fake.DetachDisk)
			r.wantTruth("shared", "a:Attached")
			r.wantAttachError("shared-b", "by instance fake:///a")
		})
	}
}

func TestASecondHolderThatMayBeInUseStays(t *testing.T) {
	for name, arrange := range map[string]func(*diskRig){
		"another attached it": func(r *diskRig) {
			r.Check(r.attach("shared", "a"))
			r.Check(r.attach("shared", "b"))
			r.Cluster.Add(newAttachment("pv2", "b"))
		},
		"it was reported": func(r *diskRig) {
			r.Cluster.Add(newAttachment("pv2", "b"))
			r.Pass(time.Minute)
			r.Check(r.attach("shared", "a"))
			va := r.attachment("pv2-b")
			va.Status.AttachError = &storagev1.VolumeError{Message: "it seemed lost"}
			rig.Must(r.Cluster.StorageV1().VolumeAttachments().UpdateStatus(r.Context(), va, metav1.UpdateOptions{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.hideMultiAttach()
				r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true})
				r.Cluster.Add(newVolume("pv2", "shared"))
				arrange(r)
				r.Pass(2 * time.Minute)
				r.WantCalls(0, fake.DetachDisk)
				r.wantAttachError("pv2-b", "by instance fake:///a")
			})
		})
	}
}

func TestARenamedNodeKeepsItsDiskWhileTheWatchStalls(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cluster.Add(newCSINode("renamed", "a"))
		// The detach is slow to start, and the cache misses the record of the new attachment.
		r.Client.Inject(fake.APIFault{Err: errLost, For: 40 * time.Second, When: func(req fake.Request) bool {
			return req.Verb == fake.Get && req.Name == "pv-a"
		}})
		r.deleteAttachment("pv-a")
		r.Before(fake.Patch, "volumeattachments", func() { r.StallWatch("volumeattachments", 2*time.Minute) })
		r.Cluster.Add(newAttachment("pv", "renamed"))
		r.Cloud.Inject(fake.Fault{Operations: detaches, When: func(fake.Call) bool {
			if r.attachment("pv-renamed").Status.Attached {
				r.Error("the disk is detached from under pv-renamed")
			}
			return false
		}})
		r.Pass(5 * time.Minute)
		r.wantGone()
		r.wantAttached("pv-renamed", "a")
	})
}

func TestADetachWaitsForACacheThatHasMissedTheDeletion(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.hold()
		r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Err: errLost, For: 10 * time.Second})
		r.Cluster.Add(newCSINode("renamed", "a"), inherited("a"))
		r.patchAttachment(`{"status":{"attached":false}}`, "status")
		r.Pass(time.Second)
		r.StallWatch("volumeattachments", 2*time.Minute)
		r.Cluster.Add(inherited("renamed"))
		r.deleteAttachment("pv-a")
		r.Pass(5 * time.Minute)
		r.wantGone()
		r.WantCalls(0, fake.DetachDisk)
	})
}

func TestARenamedNodeKeepsADiskThatIsNotOnRecordYet(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.addCluster()
		r.Cluster.Add(newCSINode("renamed", "a"), inherited("a"), inherited("renamed"))
		r.deleteAttachment("pv-a")
		r.Client.Inject(fake.APIFault{Err: errLost, When: func(req fake.Request) bool { return req.Name == "pv-renamed" }})
		r.start(r.Client, volumes.AttachmentOptions{})
		r.Pass(time.Minute)
		r.wantGone()
		r.WantCalls(0, fake.DetachDisk)
	})
}

func TestADiskStaysForASecondVolumeOnItsNode(t *testing.T) {
	for _, spelling := range []string{"d", "zones/z/d"} {
		withEngine(t, func(r *diskRig) {
			r.Provider = aliased{r.Cloud.Capabilities().Disks}
			r.addCluster()
			r.start(r.Client, volumes.AttachmentOptions{})
			r.Cluster.Add(newVolume("twin", spelling), newAttachment("twin", "a"), newAttachment("pv", "a"))
			r.Pass(time.Minute)
			r.deleteAttachment("pv-a")
			r.Pass(time.Minute)
			r.wantGone()
			r.WantCalls(0, fake.DetachDisk)
			r.wantAttached("twin-a", "a")
			r.deleteAttachment("twin-a")
			r.Pass(time.Minute)
			r.wantTruth("d", "")
		})
	}
}

func TestADiskWhoseNameOnlyEndsAlikeIsDetached(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.addDisk("regions/r/d")
		r.Cluster.Add(newVolume("other", "regions/r/d"), newAttachment("other", "a"))
		r.attached()
		r.deleteAttachment("pv-a")
		r.Pass(time.Minute)
		r.wantTruth("d", "")
		r.wantTruth("regions/r/d", "a:Attached")
	})
}
