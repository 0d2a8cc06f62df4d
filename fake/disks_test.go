package fake_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// diskWorld has the instances a and b, and the disks one and two, which take 5 s
// to attach and 3 s to detach.
type diskWorld struct {
	*fake.Cloud
	t *testing.T
}

func inDiskWorld(t *testing.T, test func(diskWorld)) {
	synctest.Test(t, func(t *testing.T) {
		w := diskWorld{fake.NewCloud(fake.CloudOptions{}), t}
		for _, name := range []string{"a", "b"} {
			w.AddInstance(fake.Instance{Name: name, ProviderID: "fake:///" + name})
		}
		for _, id := range []cloudprovider.DiskID{"one", "two"} {
			w.AddDisk(fake.Disk{ID: id, AttachTime: 5 * time.Second, DetachTime: 3 * time.Second})
		}
		test(w)
	})
}

func (w diskWorld) attach(disk cloudprovider.DiskID, instance cloudprovider.InstanceID, device string, want error) {
	w.t.Helper()
	err := w.Capabilities().Disks.AttachDisk(w.t.Context(), cloudprovider.AttachDiskRequest{Disk: disk, Instance: instance, Device: device})
	if !errors.Is(err, want) {
		w.t.Errorf("attaching %s to %s: got %v, want %v", disk, instance, err, want)
	}
}

func (w diskWorld) detach(disk cloudprovider.DiskID, instance cloudprovider.InstanceID, want error) {
	w.t.Helper()
	err := w.Capabilities().Disks.DetachDisk(w.t.Context(), cloudprovider.DetachDiskRequest{Disk: disk, Instance: instance})
	if !errors.Is(err, want) {
		w.t.Errorf("detaching %s from %s: got %v, want %v", disk, instance, err, want)
	}
}

// after waits, and then wants a lookup to show the disk's holders in these states.
func (w diskWorld) after(wait time.Duration, disk cloudprovider.DiskID, want string) {
	w.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	report, err := w.Capabilities().Disks.LookupDisks(w.t.Context(), cloudprovider.LookupDisksRequest{Disks: []cloudprovider.DiskID{disk}})
	if err != nil {
		w.t.Fatal(err)
	}
	got := ""
	for _, at := range report.Disks[0].Attachments {
		got += fmt.Sprintf("%s:%v ", at.Instance[len("fake:///"):], at.State)
	}
	if report.Disks[0].NotFound {
		got = "not found"
	}
	if got != want {
		w.t.Errorf("disk %s shows %q, want %q", disk, got, want)
	}
}

func TestAttachAndDetachTakeTime(t *testing.T) {
	inDiskWorld(t, func(w diskWorld) {
		w.attach("one", "a", "/dev/vda", nil)
		w.after(4*time.Second, "one", "a:Attaching ")
		w.after(time.Second, "one", "a:Attached ")
		w.detach("one", "a", nil)
		w.attach("one", "b", "/dev/vda", cloudprovider.ErrInUse)
		w.after(2*time.Second, "one", "a:Detaching ")
		w.after(time.Second, "one", "")
	})
}

func TestADetachEndsAnAttachInProgress(t *testing.T) {
	inDiskWorld(t, func(w diskWorld) {
		w.attach("one", "a", "/dev/vda", nil)
		w.detach("one", "a", nil)
		w.after(time.Minute, "one", "")
	})
}

func TestAnAttachGoesOnWithoutItsCaller(t *testing.T) {
	inDiskWorld(t, func(w diskWorld) {
		w.Inject(fake.Fault{Operations: []fake.Operation{fake.AttachDisk}, Err: context.DeadlineExceeded, AfterEffect: true})
		w.attach("one", "a", "/dev/vda", context.DeadlineExceeded)
		w.after(5*time.Second, "one", "a:Attached ")
	})
}

func TestDiskAnswersGoBackInTime(t *testing.T) {
	inDiskWorld(t, func(w diskWorld) {
		w.attach("one", "a", "/dev/vda", nil)
		w.after(10*time.Second, "one", "a:Attached ")
		w.RemoveDisk("one")
		w.after(time.Second, "one", "not found")
		w.Inject(fake.Fault{Lag: 8 * time.Second, Times: 1})
		w.after(0, "one", "a:Attaching ")
	})
}

func TestInstancesHaveDiskLimits(t *testing.T) {
	inDiskWorld(t, func(w diskWorld) {
		w.SetDiskLimits("a", fake.DiskLimits{MaxAttachments: 2, MaxInProgress: 1})
		w.attach("one", "a", "/dev/vda", nil)
		w.attach("two", "a", "/dev/vdb", cloudprovider.ErrConflict)
		w.after(5*time.Second, "one", "a:Attached ")
		w.attach("two", "a", "/dev/vda", cloudprovider.ErrAlreadyExists)
		w.attach("two", "a", "/dev/null", cloudprovider.ErrInvalid)
		w.attach("two", "a", "/dev/vdb", nil)
		w.detach("one", "a", cloudprovider.ErrConflict)
		w.attach(w.AddDisk(fake.Disk{}).ID, "a", "/dev/vdc", cloudprovider.ErrQuota)
	})
}

func TestAMultiAttachDiskLosesOnlyItsEndedHolder(t *testing.T) {
	inDiskWorld(t, func(w diskWorld) {
		w.AddDisk(fake.Disk{ID: "shared", MultiAttach: true, Attachments: []cloudprovider.Attachment{{Instance: "a"}}})
		w.attach("shared", "b", "/dev/vda", nil)
		w.SetState("a", fake.Stopped)
		w.after(0, "shared", "a:Attached b:Attached ")
		w.SetState("a", fake.Terminated)
		w.after(0, "shared", "b:Attached ")
		w.FreeDisk("shared")
		w.after(0, "shared", "")
	})
}
