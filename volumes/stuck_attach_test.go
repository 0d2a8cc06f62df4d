package volumes_test

import (
	"context"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

// stick leaves d attaching to a for good. A later attach works.
func (r *diskRig) stick() {
	r.Cloud.SetDiskTimes("d", 24*time.Hour, time.Second)
	r.Check(r.Cloud.Capabilities().Disks.AttachDisk(r.Context(), cp.AttachDiskRequest{Disk: "d", Instance: "a", Device: "/dev/vdz"}))
	r.Cloud.SetDiskTimes("d", time.Second, time.Second)
}

func TestAStuckAttachIsCanceledAndMadeAgain(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskTimes("d", time.Hour, time.Second)
		time.AfterFunc(time.Minute, func() { r.Cloud.SetDiskTimes("d", time.Second, time.Second) })
		r.Takes(90*time.Second+maxLag, 2*time.Minute+5*time.Second, func() { r.Check(r.attach("d", "a")) })
		r.Pass(time.Hour)
		r.wantTruth("d", "a:Attached")
		r.WantCalls(1, fake.DetachDisk)
	})
}

func TestAnAttachThatIsAlwaysSlowIsCanceledOnce(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskTimes("d", 150*time.Second, time.Second)
		r.Check(r.attach("d", "a"))
		r.WantCalls(1, fake.DetachDisk)
	})
}

func TestAnAttachThatAPredecessorLeftStuckIsMadeAgain(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.stick()
		r.Cluster.Add(newAttachment("pv", "a"))
		r.Pass(3 * time.Minute)
		r.wantAttached("pv-a", "a")
	})
}

func TestAnAttachIsNotCanceledInDoubt(t *testing.T) {
	for name, edit := range map[string]func(*cp.DiskReport){
		"the instance has the disk": func(report *cp.DiskReport) {
			report.Instances[0].Attachments[0].State = cp.AttachmentAttached
		},
		"the attach is merely queued": func(report *cp.DiskReport) {
			report.Disks[0].Attachments[0].Device, report.Instances[0].Attachments = "", nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				r.stick()
				r.edit = edit
				r.WantError(r.attach("d", "a"), context.DeadlineExceeded)
				r.WantCalls(0, fake.DetachDisk)
			})
		})
	}
	t.Run("the caller only waits", func(t *testing.T) {
		withEngine(t, func(r *diskRig) {
			r.stick()
			_, err := r.engine.WaitAttached(r.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
			r.WantError(err, context.DeadlineExceeded)
			r.WantCalls(0, fake.DetachDisk)
		})
	})
	t.Run("a Pod may have it mounted", func(t *testing.T) {
		withAttacher(t, func(r *diskRig) {
			r.stick()
			va := newAttachment("pv", "a")
			va.Status.Attached, va.Status.AttachError = true, &storagev1.VolumeError{Message: "lost"}
			r.Cluster.Add(va)
			r.Pass(10 * time.Minute)
			r.WantCalls(0, fake.DetachDisk)
		})
	})
}

func TestOnlyTheCSISourceAsksForReadOnly(t *testing.T) {
	withAttacher(t, func(r *diskRig) {
		r.Cluster.Add(newVolume("readers", "d", v1.ReadOnlyMany), newAttachment("readers", "a"))
		r.Pass(time.Minute)
		if got := r.Cloud.Disk("d").Attachments; len(got) != 1 || got[0].ReadOnly {
			r.Errorf("got %+v, want it attached for writing", got)
		}
	})
}
