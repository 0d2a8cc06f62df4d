package volumes_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

// attachWorld adds a cluster with the CSINodes a and b, and the volume pv on disk d.
type attachWorld struct {
	*world
	cluster  *fake.Cluster
	client   *fake.Client
	registry *prometheus.Registry
}

func newAttachWorld(w *world) *attachWorld {
	cluster := fake.NewCluster(newCSINode("a", "a"), newCSINode("b", "b"), newVolume("pv", "d"))
	return &attachWorld{w, cluster, cluster.NewClient(), prometheus.NewRegistry()}
}

func (w *attachWorld) start(ctx context.Context, client kubernetes.Interface, opts volumes.AttachmentOptions) {
	if opts.Registerer = w.registry; opts.AttacherName == "" {
		opts.AttacherName = driver
	}
	c, err := volumes.NewAttachmentController(client, w.cloud, opts)
	w.ok(err)
	w.run(ctx, c.Run)
}

// withAttacher runs a test against a controller that is past its first MaxLag.
func withAttacher(t *testing.T, test func(*attachWorld)) {
	inWorld(t, func(base *world) {
		w := newAttachWorld(base)
		w.start(w.Context(), w.client, volumes.AttachmentOptions{})
		pass(maxLag)
		w.client.ResetRequests()
		test(w)
	})
}

// attached has the controller attach pv to a, and lets MaxLag pass.
func (w *attachWorld) attached() {
	w.Helper()
	w.cluster.Add(newAttachment("pv", "a"))
	pass(30 * time.Second)
	w.wantAttached("pv-a", "a")
}

// attachment returns a VolumeAttachment, or nil if it is gone.
func (w *attachWorld) attachment(name string) *storagev1.VolumeAttachment {
	va, err := w.cluster.StorageV1().VolumeAttachments().Get(w.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	w.ok(err)
	return va
}

func (w *attachWorld) volumeFinalizers() []string {
	pv, err := w.cluster.CoreV1().PersistentVolumes().Get(w.Context(), "pv", metav1.GetOptions{})
	w.ok(err)
	return pv.Finalizers
}

func (w *attachWorld) remove(del func(context.Context, string, metav1.DeleteOptions) error, name string) {
	w.Helper()
	w.ok(del(w.Context(), name, metav1.DeleteOptions{}))
}

func (w *attachWorld) deleteAttachment(name string) {
	w.Helper()
	w.remove(w.cluster.StorageV1().VolumeAttachments().Delete, name)
}

// dropFinalizers does to a VolumeAttachment what an impatient administrator might.
func (w *attachWorld) dropFinalizers(name string) {
	_, err := w.cluster.StorageV1().VolumeAttachments().Patch(w.Context(), name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	w.ok(err)
}

func (w *attachWorld) wantAttached(name, instance string) {
	w.Helper()
	if w.wantTruth("d", instance+":Attached"); w.Failed() {
		w.FailNow()
	}
	va := w.attachment(name)
	if !va.Status.Attached || va.Status.AttachError != nil || va.Annotations[nodeIDKey] != instance || !slices.Contains(va.Finalizers, finalizer) {
		w.Fatalf("%s is not attached to %s: %v", name, instance, va)
	}
	if got, want := va.Status.AttachmentMetadata["devicePath"], w.cloud.Disk("d").Attachments[0].DevicePath; got != want {
		w.Errorf("the device path is %q, want %q", got, want)
	}
}

// wantGone wants pv-a gone.
func (w *attachWorld) wantGone() {
	w.Helper()
	if va := w.attachment("pv-a"); va != nil {
		w.Errorf("it is still there: %v", va)
	}
}

func (w *attachWorld) wantAttachError(name string, phrases ...string) *storagev1.VolumeError {
	w.Helper()
	failure := w.attachment(name).Status.AttachError
	if failure == nil {
		w.Fatalf("%s has no attach error", name)
	}
	wantPhrases(w.T, failure.Message, phrases...)
	return failure
}

func TestADiskFollowsItsVolumeAttachments(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.cloud.Inject(fake.Fault{Operations: attaches, When: func(call fake.Call) bool {
			if va := w.attachment("pv-" + call.Targets[1]); len(va.Finalizers) == 0 || va.Annotations[nodeIDKey] == "" || len(w.volumeFinalizers()) == 0 {
				w.Error("the cloud was called before the finalizers and the node ID were saved")
			}
			return false
		}})
		w.attached()
		w.cloud.SetDiskTimes("d", 0, 0)
		w.deleteAttachment("pv-a")
		pass(time.Second)
		w.wantGone()
		w.cluster.Add(newAttachment("pv", "b"))
		pass(time.Second)
		w.wantAttached("pv-b", "b")
	})
}

func TestAnIdleHourWritesNothing(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		theirs := newAttachment("pv", "b")
		theirs.Spec.Attacher = "other.example.com"
		w.client.ResetRequests()
		w.cloud.ResetCalls()
		w.cluster.Add(theirs)
		pass(time.Hour)
		if requests := w.client.Requests(append(fake.Writes(), fake.Get)...); len(requests) > 0 {
			w.Errorf("got the requests %v", requests)
		}
		if got := w.cloud.CallCount(); got != 60 || w.cloud.CallCount(fake.LookupDisks) != 60 {
			w.Errorf("got %d cloud calls, want a lookup a minute", got)
		}
	})
}

func TestADetachNeedsNeitherCSINodeNorVolume(t *testing.T) {
	for _, state := range []fake.State{fake.Running, fake.Stopped, fake.Terminated, fake.Vanished} {
		t.Run(state.String(), func(t *testing.T) {
			withAttacher(t, func(w *attachWorld) {
				w.attached()
				w.cloud.SetState("a", state)
				w.remove(w.cluster.StorageV1().CSINodes().Delete, "a")
				_, err := w.cluster.CoreV1().PersistentVolumes().Patch(w.Context(), "pv", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
				w.ok(err)
				w.remove(w.cluster.CoreV1().PersistentVolumes().Delete, "pv")
				pass(time.Second)
				w.deleteAttachment("pv-a")
				pass(5 * time.Second)
				w.wantGone()
				w.wantTruth("d", "")
			})
		})
	}
}

func TestTakingOverFromTheExternalAttacher(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.hold()
		va := newAttachment("pv", "gone")
		va.Finalizers, va.Annotations, va.Status.Attached = []string{"theirs/keep", finalizer}, map[string]string{nodeIDKey: "a"}, true
		w.cluster.Add(va)
		w.deleteAttachment(va.Name)
		pass(5 * time.Second)
		w.wantTruth("d", "")
		if va = w.attachment(va.Name); va.Status.Attached || !slices.Equal(va.Finalizers, []string{"theirs/keep"}) {
			w.Errorf("got %v", va)
		}
	})
}

// replaceNode makes the Node a another instance.
func (w *attachWorld) replaceNode(instance string) {
	w.remove(w.cluster.StorageV1().CSINodes().Delete, "a")
	w.cluster.Add(newCSINode("a", instance))
	pass(time.Second)
}

func TestANamesakeNodeDoesNotStrandTheDisk(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		w.replaceNode("b")
		pass(10 * time.Minute)
		w.wantAttachError("pv-a", "the Node is now instance b", "attached to fake:///a")
		w.wantTruth("d", "a:Attached")
		w.deleteAttachment("pv-a")
		pass(30 * time.Second)
		w.wantGone()
		w.wantTruth("d", "")
	})
}

func TestADiskFollowsItsNodeToANewMachine(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		w.cloud.SetState("a", fake.Terminated)
		w.replaceNode("b")
		pass(2 * time.Minute)
		w.wantAttached("pv-a", "b")
	})
}

func TestAMachineWithANewNameKeepsItsDisk(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		w.cluster.Add(newCSINode("renamed", "a"), newAttachment("pv", "renamed"))
		pass(5 * time.Second)
		w.deleteAttachment("pv-a")
		pass(5 * time.Second)
		w.wantGone()
		w.wantAttached("pv-renamed", "a")
	})
}

func TestAStaleCacheDetachesNothing(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		denied := w.cloud.Inject(fake.Fault{Operations: detaches, Err: cp.ErrDenied})
		w.deleteAttachment("pv-a")
		pass(time.Hour)
		// While the controller backs off and sees nothing, the attachment is wanted anew.
		defer w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true})()
		for n := w.cloud.CallCount(fake.LookupDisks); ; n = w.cloud.CallCount(fake.LookupDisks) {
			if pass(10 * time.Second); n == w.cloud.CallCount(fake.LookupDisks) {
				break
			}
		}
		w.dropFinalizers("pv-a")
		w.cluster.Add(newAttachment("pv", "a"))
		denied()
		pass(time.Hour)
		w.wantAttached("pv-a", "a")
	})
}

func TestDeletionEndsAnAttachButNotItsCall(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"turned away for ever":    {Operations: attaches, Err: cp.ErrConflict},
		"invisible until its end": {Operations: attaches, Latency: 2 * maxLag, GoesOn: true},
	} {
		t.Run(name, func(t *testing.T) {
			withAttacher(t, func(w *attachWorld) {
				w.cloud.Inject(fault)
				w.cluster.Add(newAttachment("pv", "a"))
				pass(time.Second)
				w.deleteAttachment("pv-a")
				pass(3*maxLag + 5*time.Second)
				w.wantGone()
				w.wantTruth("d", "")
				if events := w.events(w.cluster, "VolumeAttachFailed"); len(events) > 0 {
					w.Errorf("got the Events %v", events)
				}
			})
		})
	}
}

func TestAnAttachErrorIsWrittenOnceAndBacksOff(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		cure := w.cloud.Inject(fake.Fault{Operations: attaches, Err: fmt.Errorf("%w: \x1b[2J%s", cp.ErrQuota, strings.Repeat("é", 2000))})
		w.cluster.Add(newAttachment("pv", "a"))
		pass(time.Hour)
		failure := w.wantAttachError("pv-a", "attach disk d to instance a", `\x1b[2J`)
		if len(failure.Message) > 1024 || failure.ErrorCode == nil || *failure.ErrorCode != 8 || failure.Time.IsZero() {
			w.Errorf("got %v", failure)
		}
		if calls, patches := w.cloud.CallCount(fake.AttachDisk), w.client.RequestCount(fake.Patch); calls > 20 || patches != 3 {
			w.Errorf("got %d attaches and %d patches, want at most 20, and two finalizers and an error", calls, patches)
		}
		if events := w.events(w.cluster, "VolumeAttachFailed"); len(events) != 1 {
			w.Errorf("got the Events %v", events)
		}
		cure()
		pass(6 * time.Minute)
		w.wantAttached("pv-a", "a")
	})
}

func TestMissingInputsAreNamedAndAwaited(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.cluster.Add(newAttachment("late", "new"))
		pass(time.Hour)
		w.wantAttachError("late-new", "PersistentVolume late does not exist")
		w.cluster.Add(newVolume("late", "d"))
		pass(time.Second)
		w.wantAttachError("late-new", "CSINode new has no node ID for driver "+driver)
		pass(time.Hour)
		w.cluster.Add(newCSINode("new", "b"))
		pass(5 * time.Second)
		w.wantAttached("late-new", "b")
	})
}

func TestAStuckDetachShowsInStatusAndMetrics(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		cure := w.cloud.Inject(fake.Fault{Operations: detaches, Err: cp.ErrDenied})
		w.deleteAttachment("pv-a")
		pass(15 * time.Minute)
		if status := w.attachment("pv-a").Status; !status.Attached || status.DetachError == nil || !strings.Contains(status.DetachError.Message, "denied") {
			w.Errorf("got %v", status)
		}
		gauges := func() (pending, oldest float64) {
			return metric(w.T, w.registry, "ccmkit_volume_attachments_pending", "detach"), metric(w.T, w.registry, "ccmkit_volume_attachment_oldest_pending_seconds", "detach")
		}
		if pending, oldest := gauges(); pending != 1 || oldest < 890 || oldest > 900 {
			w.Errorf("got %v pending for %v s", pending, oldest)
		}
		cure()
		pass(6 * time.Minute)
		w.wantGone()
		if pending, oldest := gauges(); pending != 0 || oldest != 0 {
			w.Errorf("got %v pending for %v s", pending, oldest)
		}
	})
}

func TestAVolumeIsHeldUntilItsAttachmentsAreGone(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.attached()
		w.deleteAttachment("pv-a")
		pass(time.Minute)
		if got := w.volumeFinalizers(); !slices.Equal(got, []string{finalizer}) {
			w.Fatalf("after an ordinary detach the finalizers are %q", got)
		}
		w.attached()
		w.remove(w.cluster.CoreV1().PersistentVolumes().Delete, "pv")
		pass(time.Second)
		w.cluster.Add(newAttachment("pv", "b"))
		pass(time.Minute)
		w.wantAttachError("pv-b", "is being deleted")
		w.deleteAttachment("pv-b")
		w.deleteAttachment("pv-a")
		pass(time.Minute)
		if _, err := w.cluster.CoreV1().PersistentVolumes().Get(w.Context(), "pv", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			w.Errorf("the volume is still there: %v", err)
		}
	})
}

func TestInlineAndInTreeVolumes(t *testing.T) {
	inWorld(t, func(base *world) {
		const ebs = "ebs.csi.aws.com"
		w := newAttachWorld(base)
		w.addDisk("vol-0123")
		node, inline, inTree, pv := newCSINode("n", "a"), newAttachment("inline", "n"), newAttachment("old", "n"), newVolume("old", "")
		node.Spec.Drivers[1].Name, inline.Spec.Attacher, inTree.Spec.Attacher = ebs, ebs, ebs
		inline.Spec.Source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: &newVolume("", "d", v1.ReadOnlyMany).Spec}
		pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/vol-0123"}}
		w.cluster.Add(node, inline, inTree, pv)
		w.start(w.Context(), w.client, volumes.AttachmentOptions{AttacherName: ebs})
		pass(time.Minute)
		w.wantTruth("vol-0123", "a:Attached")
		if got := w.cloud.Disk("d").Attachments; len(got) != 1 || !got[0].ReadOnly {
			w.Errorf("the inline volume has %+v, want it attached read-only", got)
		}

		// The volume is not marked as migrated, so nothing else would free it.
		w.deleteAttachment("old-n")
		pass(time.Minute)
		if pv, err := w.cluster.CoreV1().PersistentVolumes().Get(w.Context(), "old", metav1.GetOptions{}); err != nil || len(pv.Finalizers) > 0 {
			w.Errorf("got %v and %v, want no finalizer", pv, err)
		}
	})
}

func TestAStatusNeverLandsOnANamesake(t *testing.T) {
	withAttacher(t, func(w *attachWorld) {
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Times: 1, When: func(r fake.Request) bool {
			if r.Subresource != "status" {
				return false
			}
			w.dropFinalizers(r.Name)
			w.deleteAttachment(r.Name)
			w.cluster.Add(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: r.Name}})
			return true
		}})
		w.cluster.Add(newAttachment("pv", "a"))
		pass(time.Minute)
		if va := w.attachment("pv-a"); va.Spec.Attacher != "" || va.Status.Attached {
			w.Errorf("got %v", va)
		}
	})
}

func TestKilledBetweenAnyTwoCalls(t *testing.T) {
	for _, deleteAt := range []time.Duration{time.Second, 2 * time.Minute} {
		for limit, killed := int32(1), true; killed; limit++ {
			t.Run(fmt.Sprintf("deleted after %v, killed at call %d", deleteAt, limit), func(t *testing.T) {
				inWorld(t, func(w *world) { killed = killAt(newAttachWorld(w), limit, deleteAt) })
			})
		}
	}
}

// killAt attaches and detaches a disk with a controller that dies once its nth
// call has taken effect. A successor starts at once.
func killAt(w *attachWorld, n int32, deleteAt time.Duration) (killed bool) {
	life, kill := context.WithCancel(w.Context())
	defer kill()
	var calls atomic.Int32
	dead := func() bool {
		count := calls.Add(1)
		if count == n {
			kill()
		}
		return count > n
	}
	w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get, fake.Patch}, Err: errLost, When: func(r fake.Request) bool {
		return strings.HasPrefix(r.Name, "pv") && dead()
	}})
	w.cloud.Inject(fake.Fault{Lag: 5 * time.Second, When: func(fake.Call) bool { dead(); return true }})
	w.cluster.Add(newAttachment("pv", "a"))
	w.start(life, w.client, volumes.AttachmentOptions{})
	successor, err := volumes.NewAttachmentController(w.cluster, w.cloud, volumes.AttachmentOptions{AttacherName: driver})
	w.ok(err)
	w.run(w.Context(), func(ctx context.Context) error {
		<-life.Done()
		return successor.Run(ctx)
	})

	for start := time.Now(); time.Since(start) < deleteAt+2*time.Minute; pass(250 * time.Millisecond) {
		va := w.attachment("pv-a")
		switch {
		case va == nil:
			w.wantTruth("d", "")
		case time.Since(start) == deleteAt:
			if deleteAt > time.Minute {
				w.wantAttached("pv-a", "a")
			}
			w.deleteAttachment("pv-a")
		case va.Status.Attached && va.DeletionTimestamp == nil:
			w.wantTruth("d", "a:Attached")
		}
	}
	w.wantGone()
	return life.Err() != nil
}

func TestADryRunChangesNothing(t *testing.T) {
	inWorld(t, func(base *world) {
		w := newAttachWorld(base)
		w.addDisk("held", "a")
		w.addDisk("lost")
		leaving, lost := newAttachment("held", "a"), newAttachment("lost", "a")
		leaving.Finalizers, leaving.DeletionTimestamp, lost.Status.Attached = []string{finalizer}, new(metav1.Now()), true
		doomed := newVolume("doomed", "x")
		doomed.Finalizers, doomed.DeletionTimestamp = leaving.Finalizers, leaving.DeletionTimestamp
		w.cluster.Add(newVolume("held", "held"), newVolume("lost", "lost"), doomed, leaving, lost, newAttachment("pv", "b"), newAttachment("missing", "b"))
		w.start(w.Context(), w.client, volumes.AttachmentOptions{DryRun: true})
		pass(time.Hour)
		for _, r := range w.client.Requests(fake.Writes()...) {
			if r.Resource != "events" {
				w.Errorf("got the write %v", r)
			}
		}
		w.wantCalls(fake.AttachDisk, 0)
		w.wantCalls(fake.DetachDisk, 0)
		for reason, want := range map[string]string{
			"AttachingVolume": "(dry run) Would attach disk d to instance b",
			"DetachingVolume": "(dry run) Would detach disk held from instance a",
			"VolumeLost":      "(dry run) disk lost is no longer attached",
		} {
			if events := w.events(w.cluster, reason); len(events) == 0 || events[0].Count != 1 || !strings.HasPrefix(events[0].Message, want) {
				w.Errorf("got the Events %v, want %q once", events, want)
			}
		}
	})
}

func TestTheAttacherWorksOnAPlainFakeClientset(t *testing.T) {
	inWorld(t, func(base *world) {
		client := clientfake.NewSimpleClientset(newCSINode("a", "a"), newVolume("pv", "d"), newAttachment("pv", "a"))
		w := newAttachWorld(base)
		w.start(w.Context(), client, volumes.AttachmentOptions{})
		pass(time.Minute)
		va, err := client.StorageV1().VolumeAttachments().Get(w.Context(), "pv-a", metav1.GetOptions{})
		if err != nil || !va.Status.Attached {
			w.Fatalf("got %v and %v", va, err)
		}
		va.DeletionTimestamp = new(metav1.Now())
		_, err = client.StorageV1().VolumeAttachments().Update(w.Context(), va, metav1.UpdateOptions{})
		w.ok(err)
		pass(time.Minute)
		w.wantTruth("d", "")
	})
}

func TestTheAttacherNamesAMissingPermission(t *testing.T) {
	inWorld(t, func(base *world) {
		w := newAttachWorld(base)
		w.client.Inject(fake.APIFault{Resource: "csinodes", Err: apierrors.NewForbidden(storagev1.Resource("csinodes"), "", errLost)})
		c, err := volumes.NewAttachmentController(w.client, w.cloud, volumes.AttachmentOptions{AttacherName: driver})
		w.ok(err)
		w.wantError(c.Run(w.Context()), nil, `resources: ["csinodes"], verbs: ["watch"]`)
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
