package volumes_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/volumes"
)

// addCluster adds the CSINodes a and b, and the volume pv on disk d.
func (r *diskRig) addCluster() {
	r.Cluster.Add(newCSINode("a", "a"), newCSINode("b", "b"), newVolume("pv", "d"))
}

func (r *diskRig) newAttacher(client kubernetes.Interface, opts volumes.AttachmentOptions) rig.Controller {
	opts.Registerer, opts.AttacherName = r.Registry, cmp.Or(opts.AttacherName, driver)
	return rig.Must(volumes.NewAttachmentController(client, r.edited(), opts))
}

func (r *diskRig) start(client kubernetes.Interface, opts volumes.AttachmentOptions) {
	r.Start(func(rig.Nodes) (rig.Controller, error) { return r.newAttacher(client, opts), nil })
}

// successor returns the rig of a second process.
func (r *diskRig) successor() *diskRig { return &diskRig{Rig: r.Successor()} }

// withAttacher runs a test against a controller that is past its first MaxLag.
func withAttacher(t *testing.T, test func(*diskRig)) {
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.start(r.Client, volumes.AttachmentOptions{})
		r.Pass(maxLag)
		r.Client.ResetRequests()
		test(r)
	})
}

// attached has the controller attach pv to a, and lets MaxLag pass.
func (r *diskRig) attached() {
	r.Helper()
	r.Cluster.Add(newAttachment("pv", "a"))
	r.Pass(30 * time.Second)
	r.wantAttached("pv-a", "a")
}

// attachment returns a VolumeAttachment, or nil if it is gone.
func (r *diskRig) attachment(name string) *storagev1.VolumeAttachment {
	va, err := r.Cluster.StorageV1().VolumeAttachments().Get(r.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	r.Check(err)
	return va
}

func (r *diskRig) volumeFinalizers() []string {
	pv, err := r.Cluster.CoreV1().PersistentVolumes().Get(r.Context(), "pv", metav1.GetOptions{})
	r.Check(err)
	return pv.Finalizers
}

func (r *diskRig) remove(del func(context.Context, string, metav1.DeleteOptions) error, name string) {
	r.Helper()
	r.Check(del(r.Context(), name, metav1.DeleteOptions{}))
}

func (r *diskRig) deleteAttachment(name string) {
	r.Helper()
	r.remove(r.Cluster.StorageV1().VolumeAttachments().Delete, name)
}

// dropFinalizers does to a VolumeAttachment what an impatient administrator might.
func (r *diskRig) dropFinalizers(name string) {
	_, err := r.Cluster.StorageV1().VolumeAttachments().Patch(r.Context(), name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	r.Check(err)
}

func (r *diskRig) wantAttached(name, instance string) {
	r.Helper()
	if r.wantTruth("d", instance+":Attached"); r.Failed() {
		r.FailNow()
	}
	va := r.attachment(name)
	if !va.Status.Attached || va.Status.AttachError != nil || va.Annotations[nodeIDKey] != instance || !slices.Contains(va.Finalizers, finalizer) {
		r.Fatalf("%s is not attached to %s: %v", name, instance, va)
	}
	if got, want := va.Status.AttachmentMetadata["devicePath"], r.Cloud.Disk("d").Attachments[0].DevicePath; got != want {
		r.Errorf("the device path is %q, want %q", got, want)
	}
}

// wantGone wants pv-a gone.
func (r *diskRig) wantGone() {
	r.Helper()
	if va := r.attachment("pv-a"); va != nil {
		r.Errorf("it is still there: %v", va)
	}
}

func (r *diskRig) wantAttachError(name string, phrases ...string) *storagev1.VolumeError {
	r.Helper()
	failure := r.attachment(name).Status.AttachError
	if failure == nil {
		r.Fatalf("%s has no attach error", name)
		return nil
	}
	wantPhrases(r.TB, failure.Message, phrases...)
	return failure
}

func TestADiskFollowsItsVolumeAttachments(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.Cloud.Inject(fake.Fault{Operations: attaches, When: func(call fake.Call) bool {
			if va := r.attachment("pv-" + call.Targets[1]); len(va.Finalizers) == 0 || va.Annotations[nodeIDKey] == "" || len(r.volumeFinalizers()) == 0 {
				r.Error("the cloud was called before the finalizers and the node ID were saved")
			}
			return false
		}})
		r.attached()
		r.Cloud.SetDiskTimes("d", 0, 0)
		r.deleteAttachment("pv-a")
		r.Pass(time.Second)
		r.wantGone()
		r.Cluster.Add(newAttachment("pv", "b"))
		r.Pass(time.Second)
		r.wantAttached("pv-b", "b")
	})
}

func TestAnIdleHourWritesNothing(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		theirs := newAttachment("pv", "b")
		theirs.Spec.Attacher = "other.example.com"
		r.Client.ResetRequests()
		r.Cloud.ResetCalls()
		r.Cluster.Add(theirs)
		r.Pass(time.Hour)
		if requests := r.Client.Requests(append(fake.Writes(), fake.Get)...); len(requests) > 0 {
			r.Errorf("got the requests %v", requests)
		}
		if got := r.Cloud.CallCount(); got != 60 || r.Cloud.CallCount(fake.LookupDisks) != 60 {
			r.Errorf("got %d cloud calls, want a lookup a minute", got)
		}
	})
}

func TestADetachNeedsNeitherCSINodeNorVolume(t *testing.T) {
	for _, state := range []fake.State{fake.Running, fake.Stopped, fake.Terminated, fake.Vanished} {
		t.Run(state.String(), func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.attached()
				r.Cloud.SetState("a", state)
				r.remove(r.Cluster.StorageV1().CSINodes().Delete, "a")
				_, err := r.Cluster.CoreV1().PersistentVolumes().Patch(r.Context(), "pv", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
				r.Check(err)
				r.remove(r.Cluster.CoreV1().PersistentVolumes().Delete, "pv")
				r.Pass(time.Second)
				r.deleteAttachment("pv-a")
				r.Pass(5 * time.Second)
				r.wantGone()
				r.wantTruth("d", "")
			})
		})
	}
}

func TestTakingOverFromTheExternalAttacher(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.hold()
		va := newAttachment("pv", "gone")
		va.Finalizers, va.Annotations, va.Status.Attached = []string{"theirs/keep", finalizer}, map[string]string{nodeIDKey: "a"}, true
		r.Cluster.Add(va)
		r.deleteAttachment(va.Name)
		r.Pass(maxLag + 5*time.Second) // For all that the attacher knows, the attach was just now.
		r.wantTruth("d", "")
		if va = r.attachment(va.Name); va.Status.Attached || !slices.Equal(va.Finalizers, []string{"theirs/keep"}) {
			r.Errorf("got %v", va)
		}
	})
}

// replaceNode makes the Node a another instance.
func (r *diskRig) replaceNode(instance string) {
	r.remove(r.Cluster.StorageV1().CSINodes().Delete, "a")
	r.Cluster.Add(newCSINode("a", instance))
	r.Pass(time.Second)
}

func TestANamesakeNodeDoesNotStrandTheDisk(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.replaceNode("b")
		r.Pass(10 * time.Minute)
		r.wantAttachError("pv-a", "the Node is now instance b", "attached to fake:///a")
		r.wantTruth("d", "a:Attached")
		r.deleteAttachment("pv-a")
		r.Pass(30 * time.Second)
		r.wantGone()
		r.wantTruth("d", "")
	})
}

func TestADiskFollowsItsNodeToANewMachine(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cloud.SetState("a", fake.Terminated)
		r.replaceNode("b")
		r.Pass(2 * time.Minute)
		r.wantAttached("pv-a", "b")
	})
}

func TestAMachineWithANewNameKeepsItsDisk(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.Cluster.Add(newCSINode("renamed", "a"), newAttachment("pv", "renamed"))
		r.Pass(5 * time.Second)
		r.deleteAttachment("pv-a")
		r.Pass(5 * time.Second)
		r.wantGone()
		r.wantAttached("pv-renamed", "a")
	})
}

func TestAStaleCacheDetachesNothing(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		denied := r.Cloud.Inject(fake.Fault{Operations: detaches, Err: cp.ErrDenied})
		r.deleteAttachment("pv-a")
		r.Pass(time.Hour)
		// While the controller backs off and sees nothing, the attachment is wanted anew.
		defer r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true})()
		for n := r.Cloud.CallCount(fake.LookupDisks); ; n = r.Cloud.CallCount(fake.LookupDisks) {
			if r.Pass(10 * time.Second); n == r.Cloud.CallCount(fake.LookupDisks) {
				break
			}
		}
		r.dropFinalizers("pv-a")
		r.Cluster.Add(newAttachment("pv", "a"))
		denied()
		r.Pass(time.Hour)
		r.wantAttached("pv-a", "a")
	})
}

func TestDeletionEndsAnAttachButNotItsCall(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"turned away for ever":    {Operations: attaches, Err: cp.ErrConflict},
		"invisible until its end": {Operations: attaches, Latency: 2 * maxLag, GoesOn: true},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(r *diskRig) {
				r.Cloud.Inject(fault)
				r.Cluster.Add(newAttachment("pv", "a"))
				r.Pass(time.Second)
				r.deleteAttachment("pv-a")
				r.Pass(3*maxLag + 5*time.Second)
				r.wantGone()
				r.wantTruth("d", "")
				if events := r.events(r.Cluster, "VolumeAttachFailed"); len(events) > 0 {
					r.Errorf("got the Events %v", events)
				}
			})
		})
	}
}

func TestAnAttachErrorIsWrittenOnceAndBacksOff(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		cure := r.Cloud.Inject(fake.Fault{Operations: attaches, Err: fmt.Errorf("%w: \x1b[2J%s", cp.ErrQuota, strings.Repeat("é", 2000))})
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(time.Hour)
		failure := r.wantAttachError("pv-a", "attach disk d to instance a", `\x1b[2J`)
		if len(failure.Message) > 1024 || failure.ErrorCode == nil || *failure.ErrorCode != 8 || failure.Time.IsZero() {
			r.Errorf("got %v", failure)
		}
		if calls, patches := r.Cloud.CallCount(fake.AttachDisk), r.Client.RequestCount(fake.Patch); calls > 20 || patches != 3 {
			r.Errorf("got %d attaches and %d patches, want at most 20, and two finalizers and an error", calls, patches)
		}
		if events := r.events(r.Cluster, "VolumeAttachFailed"); len(events) != 1 {
			r.Errorf("got the Events %v", events)
		}
		cure()
		r.Pass(6 * time.Minute)
		r.wantAttached("pv-a", "a")
	})
}

func TestMissingInputsAreNamedAndAwaited(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.Cluster.Add(newAttachment("late", "new"))
		r.Pass(time.Hour)
		r.wantAttachError("late-new", "PersistentVolume late does not exist")
		r.Cluster.Add(newVolume("late", "d"))
		r.Pass(time.Second)
		r.wantAttachError("late-new", "CSINode new has no node ID for driver "+driver)
		r.Pass(time.Hour)
		r.Cluster.Add(newCSINode("new", "b"))
		r.Pass(5 * time.Second)
		r.wantAttached("late-new", "b")
	})
}

func TestAStuckDetachShowsInStatusAndMetrics(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		cure := r.Cloud.Inject(fake.Fault{Operations: detaches, Err: cp.ErrDenied})
		r.deleteAttachment("pv-a")
		r.Pass(15 * time.Minute)
		if status := r.attachment("pv-a").Status; !status.Attached || status.DetachError == nil || !strings.Contains(status.DetachError.Message, "denied") {
			r.Errorf("got %v", status)
		}
		gauges := func() (pending, oldest float64) {
			return r.Metric("ccmkit_volume_attachments_pending", "detach"), r.Metric("ccmkit_volume_attachment_oldest_pending_seconds", "detach")
		}
		if pending, oldest := gauges(); pending != 1 || oldest < 890 || oldest > 900 {
			r.Errorf("got %v pending for %v s", pending, oldest)
		}
		cure()
		r.Pass(6 * time.Minute)
		r.wantGone()
		if pending, oldest := gauges(); pending != 0 || oldest != 0 {
			r.Errorf("got %v pending for %v s", pending, oldest)
		}
	})
}

func TestAVolumeIsHeldUntilItsAttachmentsAreGone(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.attached()
		r.deleteAttachment("pv-a")
		r.Pass(time.Minute)
		if got := r.volumeFinalizers(); !slices.Equal(got, []string{finalizer}) {
			r.Fatalf("after an ordinary detach the finalizers are %q", got)
		}
		r.attached()
		r.remove(r.Cluster.CoreV1().PersistentVolumes().Delete, "pv")
		r.Pass(time.Second)
		r.Cluster.Add(newAttachment("pv", "b"))
		r.Pass(time.Minute)
		r.wantAttachError("pv-b", "is being deleted")
		r.deleteAttachment("pv-b")
		r.deleteAttachment("pv-a")
		r.Pass(time.Minute)
		if _, err := r.Cluster.CoreV1().PersistentVolumes().Get(r.Context(), "pv", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			r.Errorf("the volume is still there: %v", err)
		}
	})
}

func TestInlineAndInTreeVolumes(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		const ebs = "ebs.csi.aws.com"
		r.addCluster()
		r.addDisk("vol-0123")
		node, inline, inTree, pv := newCSINode("n", "a"), newAttachment("inline", "n"), newAttachment("old", "n"), newVolume("old", "")
		node.Spec.Drivers[1].Name, inline.Spec.Attacher, inTree.Spec.Attacher = ebs, ebs, ebs
		inline.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: &newVolume("", "d", v1.ReadOnlyMany).Spec}
		inline.Spec.Source.InlineVolumeSpec.CSI.ReadOnly = true
		pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/vol-0123"}}
		r.Cluster.Add(node, inline, inTree, pv)
		r.start(r.Client, volumes.AttachmentOptions{AttacherName: ebs})
		r.Pass(time.Minute)
		r.wantTruth("vol-0123", "a:Attached")
		if got := r.Cloud.Disk("d").Attachments; len(got) != 1 || !got[0].ReadOnly {
			r.Errorf("the inline volume has %+v, want it attached read-only", got)
		}

		// The volume is not marked as migrated, so nothing else would free it.
		r.deleteAttachment("old-n")
		r.Pass(time.Minute)
		if pv, err := r.Cluster.CoreV1().PersistentVolumes().Get(r.Context(), "old", metav1.GetOptions{}); err != nil || len(pv.Finalizers) > 0 {
			r.Errorf("got %v and %v, want no finalizer", pv, err)
		}
	})
}

func TestAStatusNeverLandsOnANamesake(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Times: 1, When: func(req fake.Request) bool {
			if req.Subresource != "status" {
				return false
			}
			r.dropFinalizers(req.Name)
			r.deleteAttachment(req.Name)
			r.Cluster.Add(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: req.Name}})
			return true
		}})
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(time.Minute)
		if va := r.attachment("pv-a"); va.Spec.Attacher != "" || va.Status.Attached {
			r.Errorf("got %v", va)
		}
	})
}

func TestKilledBetweenAnyTwoCalls(t *testing.T) {
	for _, deleteAt := range []time.Duration{time.Second, 2 * time.Minute} {
		for limit, killed := int32(1), true; killed; limit++ {
			t.Run(fmt.Sprintf("deleted after %v, killed at call %d", deleteAt, limit), func(t *testing.T) {
				withEngine(t, func(r *diskRig) { killed = killAt(r, limit, deleteAt) })
			})
		}
	}
}

// killAt attaches and detaches a disk with a controller that dies once its nth
// call has taken effect. A successor starts at once.
func killAt(r *diskRig, n int32, deleteAt time.Duration) (killed bool) {
	r.addCluster()
	life, kill := context.WithCancel(r.Context())
	defer kill()
	var calls atomic.Int32
	dead := func() bool {
		count := calls.Add(1)
		if count == n {
			kill()
		}
		return count > n
	}
	r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get, fake.Patch}, Err: errLost, When: func(req fake.Request) bool {
		return strings.HasPrefix(req.Name, "pv") && dead()
	}})
	r.Cloud.Inject(fake.Fault{Lag: 5 * time.Second, When: func(fake.Call) bool { dead(); return true }})
	r.Cluster.Add(newAttachment("pv", "a"))
	first, next := r.newAttacher(r.Client, volumes.AttachmentOptions{}), r.newAttacher(r.Cluster, volumes.AttachmentOptions{})
	r.Start(func(rig.Nodes) (rig.Controller, error) {
		return rig.RunFunc(func(ctx context.Context) error {
			defer context.AfterFunc(ctx, kill)()
			return errors.Join(first.Run(life), next.Run(ctx))
		}), nil
	})

	for start := time.Now(); time.Since(start) < deleteAt+2*time.Minute; r.Pass(250 * time.Millisecond) {
		va := r.attachment("pv-a")
		switch {
		case va == nil:
			r.wantTruth("d", "")
		case time.Since(start) == deleteAt:
			if deleteAt > time.Minute {
				r.wantAttached("pv-a", "a")
			}
			r.deleteAttachment("pv-a")
		case va.Status.Attached && va.DeletionTimestamp == nil:
			r.wantTruth("d", "a:Attached")
		}
	}
	r.wantGone()
	return life.Err() != nil
}

func TestADryRunChangesNothing(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.addDisk("held", "a")
		r.addDisk("lost")
		leaving, lost := newAttachment("held", "a"), newAttachment("lost", "a")
		leaving.Finalizers, leaving.DeletionTimestamp, lost.Status.Attached = []string{finalizer}, new(metav1.Now()), true
		doomed := newVolume("doomed", "x")
		doomed.Finalizers, doomed.DeletionTimestamp = leaving.Finalizers, leaving.DeletionTimestamp
		r.Cluster.Add(newVolume("held", "held"), newVolume("lost", "lost"), doomed, leaving, lost, newAttachment("pv", "b"), newAttachment("missing", "b"))
		r.start(r.Client, volumes.AttachmentOptions{DryRun: true})
		r.Pass(time.Hour)
		for _, req := range r.Client.Requests(fake.Writes()...) {
			if req.Resource != "events" {
				r.Errorf("got the write %v", req)
			}
		}
		r.WantCalls(0, fake.AttachDisk)
		r.WantCalls(0, fake.DetachDisk)
		for reason, want := range map[string]string{
			"AttachingVolume": "(dry run) Would attach disk d to instance b",
			"DetachingVolume": "(dry run) Would detach disk held from instance a",
			"VolumeLost":      "(dry run) disk lost is no longer attached",
		} {
			if events := r.events(r.Cluster, reason); len(events) == 0 || events[0].Count != 1 || !strings.HasPrefix(events[0].Message, want) {
				r.Errorf("got the Events %v, want %q once", events, want)
			}
		}
	})
}

func TestTheAttacherWorksOnAPlainFakeClientset(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		client := clientfake.NewSimpleClientset(newCSINode("a", "a"), newVolume("pv", "d"), newAttachment("pv", "a"))
		r.addCluster()
		r.start(client, volumes.AttachmentOptions{})
		r.Pass(time.Minute)
		va, err := client.StorageV1().VolumeAttachments().Get(r.Context(), "pv-a", metav1.GetOptions{})
		if err != nil || !va.Status.Attached {
			r.Fatalf("got %v and %v", va, err)
		}
		va.DeletionTimestamp = new(metav1.Now())
		_, err = client.StorageV1().VolumeAttachments().Update(r.Context(), va, metav1.UpdateOptions{})
		r.Check(err)
		r.Pass(time.Minute)
		r.wantTruth("d", "")
	})
}

func TestTheAttacherNamesAMissingPermission(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addCluster()
		r.Client.Inject(fake.APIFault{Resource: "csinodes", Err: apierrors.NewForbidden(storagev1.Resource("csinodes"), "", errLost)})
		c, err := volumes.NewAttachmentController(r.Client, r.Cloud, volumes.AttachmentOptions{AttacherName: driver})
		r.Check(err)
		r.WantError(c.Run(r.Context()), nil, `resources: ["csinodes"], verbs: ["watch"]`)
	})
}

func TestNewAttachmentControllerExplainsBadInput(t *testing.T) {
	cluster := fake.NewCluster()
	if _, err := volumes.NewAttachmentController(cluster, diskless{}, volumes.AttachmentOptions{AttacherName: driver}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
	for want, opts := range map[string]volumes.AttachmentOptions{
		`AttacherName is ""; use the name of a CSI driver`: {},
		`AttacherName is "a/b"`:                            {AttacherName: "a/b"},
		"MaxInFlight is -1":                                {AttacherName: driver, MaxInFlight: -1},
		"Timeout is -1ns":                                  {AttacherName: driver, Engine: volumes.EngineOptions{Timeout: -1}},
	} {
		_, err := volumes.NewAttachmentController(cluster, fake.NewCloud(fake.CloudOptions{}), opts)
		wantPhrases(t, fmt.Sprint(err), want)
	}
}
