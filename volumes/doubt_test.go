package volumes_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestTheOnlyVolumeOutlastsACloudThatKnowsNobody(t *testing.T) {
	for _, nodes := range [][]string{nil, {"b"}, {"a", "b"}} {
		t.Run(fmt.Sprint("without the CSINodes ", nodes), func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.attached()
				for _, name := range nodes {
					r.remove(r.Cluster.StorageV1().CSINodes().Delete, name)
				}
				r.Cloud.Inject(fake.Fault{KnowsNobody: true, For: time.Hour})
				r.deleteAttachment("pv-a")
				r.Pass(2 * time.Hour)
				r.wantGone()
				r.wantTruth("d", "")
			})
		})
	}
}

func TestADeletedDiskOfTheLastMachineGoesOnceAnotherIsFound(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.remove(r.Cluster.StorageV1().CSINodes().Delete, "b")
		r.Cloud.SetState("a", fake.Vanished)
		r.Cloud.RemoveDisk("d")
		r.deleteAttachment("pv-a")
		r.Pass(time.Hour)
		wantPhrases(r.TB, r.attachment("pv-a").Status.DetachError.Message, "account and region", finalizer)
		r.Cluster.Add(newCSINode("b", "b"))
		r.Pass(5 * time.Minute)
		r.wantGone()
	})
}

func TestTheEngineOutlastsAMinuteInWhichTheCloudKnowsNobody(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.Inject(fake.Fault{KnowsNobody: true, For: time.Minute})
		r.Check(r.detach("d", "a"))
		r.wantTruth("d", "")
		r.Takes(timeout/2, timeout, func() { r.Check(r.detach("deleted", "vanished")) })
	})
}

func TestAStaleAnswerGivesAnExclusiveVolumeNoSecondHolder(t *testing.T) {
	for _, holder := range []string{"ourselves", "someone else"} {
		for fresh := range int32(3) {
			t.Run(fmt.Sprintf("held by %s, stale after %d answers", holder, fresh), func(t *testing.T) {
				withAttacher(t, func(r *diskRig) {
					r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true})
					r.Cluster.Add(newVolume("shared", "shared"))
					if r.Pass(time.Minute); holder == "ourselves" {
						r.Cluster.Add(newAttachment("shared", "a"))
						r.Await(time.Minute, "a has the disk", func() bool { return r.attachment("shared-a").Status.Attached })
					} else {
						r.Check(r.attach("shared", "a"))
					}
					var polls atomic.Int32
					r.Cloud.Inject(fake.Fault{Lag: maxLag, When: func(fake.Call) bool { return polls.Add(1) > fresh }})
					r.Cluster.Add(newAttachment("shared", "b"))
					r.Pass(10 * time.Minute)
					r.wantTruth("shared", "a:Attached")
				})
			})
		}
	}
}

// hideMultiAttach makes the cloud one that does not say which disks take several holders.
func (r *diskRig) hideMultiAttach() {
	r.edit = func(report *cp.DiskReport) {
		for i := range report.Disks {
			report.Disks[i].MultiAttach, report.Disks[i].MayMultiAttach = false, true
		}
	}
}

func TestACloudThatDoesNotSayIsAskedForASecondHolder(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hideMultiAttach()
		r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true, Attachments: []cp.Attachment{{Instance: "a"}}})
		r.Check(r.attach("shared", "b"))
		r.hold()
		r.WantError(r.attach("d", "b"), cp.ErrInUse, "by instance fake:///a")
		r.WantCalls(1, fake.AttachDisk)
	})
}

func TestACloudThatDoesNotSayGetsNoSecondHolderOfAnExclusiveVolume(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hideMultiAttach()
		r.addCluster()
		r.start(r.Client, volumes.AttachmentOptions{})
		r.Pass(maxLag)
		r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true})
		r.Cluster.Add(newVolume("shared", "shared"), newAttachment("shared", "a"))
		r.Await(2*time.Second, "a has the disk", func() bool { return r.attachment("shared-a").Status.Attached })
		r.Pass(time.Second)
		r.Cloud.Inject(fake.Fault{Lag: 10 * time.Second})
		r.Cluster.Add(newAttachment("shared", "b"))
		r.Pass(10 * time.Minute)
		r.wantTruth("shared", "a:Attached")
	})
}

func (r *diskRig) patchAttachment(patch string, subresource ...string) {
	_, err := r.Cluster.StorageV1().VolumeAttachments().Patch(
		r.Context(), "pv-a", types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	r.Check(err)
}

func TestAnInheritedAttachmentNeedsNeitherCSINodeNorVolume(t *testing.T) {
	for _, annotations := range []map[string]string{{nodeIDKey: "a"}, nil} {
		withAttacher(t, func(r *diskRig) {
			r.hold()
			va := newAttachment("pv", "a")
			va.Finalizers, va.Annotations, va.Status.Attached = []string{finalizer}, annotations, true
			r.Cluster.Add(va)
			r.Pass(time.Hour)
			r.WantWrites(1)
			r.Stop()
			r.remove(r.Cluster.CoreV1().PersistentVolumes().Delete, "pv")
			r.remove(r.Cluster.StorageV1().CSINodes().Delete, "a")
			r.deleteAttachment("pv-a")
			r.start(r.Client, volumes.AttachmentOptions{})
			r.Pass(time.Minute)
			r.wantGone()
			r.wantTruth("d", "")
		})
	}
}

func TestADetachWithNoRecordOfItsDiskNamesARemedyThatWorks(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.hold()
		va := newAttachment("removed", "a")
		va.Name, va.Finalizers, va.Status.Attached = "pv-a", []string{finalizer}, true
		r.Cluster.Add(va)
		r.deleteAttachment("pv-a")
		r.Pass(time.Hour)
		wantPhrases(r.TB, r.attachment("pv-a").Status.DetachError.Message, "ccmkit.io/disk")
		r.patchAttachment(`{"metadata":{"annotations":{"ccmkit.io/disk":"d"}}}`)
		r.Pass(6 * time.Minute)
		r.wantGone()
		r.wantTruth("d", "")
	})
}

func TestARevertedWriteDoesNotStorm(t *testing.T) {
	for name, revert := range map[string]func(*diskRig){
		"status":     func(r *diskRig) { r.patchAttachment(`{"status":{"attached":false}}`, "status") },
		"annotation": func(r *diskRig) { r.patchAttachment(`{"metadata":{"annotations":{"ccmkit.io/disk":null}}}`) },
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.attached()
				r.Client.ResetRequests()
				stop := r.Every(100*time.Millisecond, func() { revert(r) })
				r.Pass(2 * time.Minute)
				r.AtMost("writes", r.Writes(), 20)
				stop()
				r.Pass(15 * time.Second)
				r.wantAttached("pv-a", "a")
			})
		})
	}
}

func isAccessCheck(call fake.Call) bool { return len(call.Targets) == 0 }

var errNoPermission = fmt.Errorf("%w: grant operations.list", cp.ErrDenied)

func TestTheAttacherRefusesAProviderThatLacksAPermission(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.Inject(fake.Fault{When: isAccessCheck, Err: errNoPermission})
		err := r.newAttacher(r.Client, volumes.AttachmentOptions{}).Run(r.within(time.Second))
		r.WantError(err, cp.ErrDenied, "operations.list")
	})
}

func TestNothingMovesUntilTheAccessCheckHasPassed(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.Cloud.Inject(fake.Fault{When: isAccessCheck, Err: errLost, Times: 1})
		grant := r.Cloud.Inject(fake.Fault{When: isAccessCheck, Err: errNoPermission})
		r.start(r.Client, volumes.AttachmentOptions{})
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(time.Minute)
		r.wantAttachError("pv-a", "operations.list")
		r.wantTruth("d", "")
		grant()
		r.Pass(time.Minute)
		r.wantAttached("pv-a", "a")
	})
}

func TestALongPauseIsReportedAtOnceAndCapped(t *testing.T) {
	for name, operations := range map[string][]fake.Operation{"lookup": lookups, "write": attaches} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.Cloud.Inject(fake.Fault{Operations: operations, Err: cp.Throttled(errLost, 18*time.Hour), Times: 1})
				r.Cluster.Add(newAttachment("pv", "a"))
				r.Pass(time.Second)
				r.Want("Events", len(r.events(r.Cluster, "VolumeThrottled")), 1)
				r.Pass(6 * time.Minute)
				r.wantAttached("pv-a", "a")
			})
		})
	}
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cloud.Inject(fake.Fault{Err: cp.Throttled(errLost, 18*time.Hour), Times: 1})
		r.Pass(time.Minute)
		r.Want("Events of a resync", len(r.events(r.Cluster, "VolumeThrottled")), 1)
	})
}

// unanswering is a client whose first read and first write of pv-a last until
// their contexts end. The fake's own requests ignore a context.
type unanswering struct {
	*fake.Client
	read, written *atomic.Bool
}

type unansweringStorage struct {
	storageclient.StorageV1Interface
	client unanswering
}

type unansweringAttachments struct {
	storageclient.VolumeAttachmentInterface
	client unanswering
}

func (u unanswering) StorageV1() storageclient.StorageV1Interface {
	return unansweringStorage{u.Client.StorageV1(), u}
}

func (u unansweringStorage) VolumeAttachments() storageclient.VolumeAttachmentInterface {
	return unansweringAttachments{u.StorageV1Interface.VolumeAttachments(), u.client}
}

func (u unansweringAttachments) Get(
	ctx context.Context, name string, opts metav1.GetOptions,
) (*storagev1.VolumeAttachment, error) {
	if name == "pv-a" && !u.client.read.Swap(true) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return u.VolumeAttachmentInterface.Get(ctx, name, opts)
}

func (u unansweringAttachments) Patch(
	ctx context.Context, name string, kind types.PatchType, data []byte, opts metav1.PatchOptions, sub ...string,
) (*storagev1.VolumeAttachment, error) {
	if name == "pv-a" && !u.client.written.Swap(true) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return u.VolumeAttachmentInterface.Patch(ctx, name, kind, data, opts, sub...)
}

func TestAnUnansweredRequestIsRepeated(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.start(unanswering{r.Client, new(atomic.Bool), new(atomic.Bool)}, volumes.AttachmentOptions{})
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(90 * time.Second)
		r.wantAttached("pv-a", "a")
	})
}

func TestTheControllersOfAManagerWatchEachKindOnce(t *testing.T) {
	for _, attacherFirst := range []bool{false, true} {
		withEngine(t, func(r *diskRig) {
			r.Cluster.Add(objectsOf(blocked())...)
			r.addDisk("e")
			r.Cluster.Add(newCSINode("a", "a"), newCSINode("renamed", "a"), newVolume("other", "e"))
			builds := []rig.Build{
				func(nodes rig.Nodes) (rig.Controller, error) {
					return volumes.NewMultiAttachController(r.Client, nodes, volumes.MultiAttachOptions{})
				},
				func(rig.Nodes) (rig.Controller, error) {
					return r.newAttacher(r.Client, volumes.AttachmentOptions{}), nil
				},
			}
			if attacherFirst {
				builds[0], builds[1] = builds[1], builds[0]
			}
			ctx := informer.WithSet(r.Context(), &informer.Set{})
			for _, build := range builds {
				defer rig.Run(ctx, r.TB, r.Client, build)()
				r.Pass(time.Second)
			}
			// Each controller needs an index of its own for this.
			r.Cluster.Add(newAttachment("other", "a"), newAttachment("other", "renamed"))
			r.Pass(time.Minute)
			r.deleteAttachment("other-a")
			r.Pass(time.Minute)
			r.WantCalls(0, fake.DetachDisk)
			r.wantTold(r.Cluster, "Pod old")

			watches := map[string]int{}
			for _, req := range r.Client.Requests(fake.Watch) {
				if !strings.Contains(fmt.Sprint(req.Action), "ccmkit-access-check") {
					watches[req.Resource]++
				}
			}
			r.Want("watches of volumes", watches["persistentvolumes"], 1)
			r.Want("watches of attachments", watches["volumeattachments"], 1)
		})
	}
}
