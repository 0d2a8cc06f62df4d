package volumes_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestAMoveOnAQuickCloudTakesTwoSeconds(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.SetDiskTimes("d", 0, 0)
		r.Cloud.SetState("a", fake.Stopped)
		r.Takes(0, 2*time.Second, func() {
			r.Check(r.detach("d", "a"))
			r.Check(r.attach("d", "b"))
		})
		r.wantTruth("d", "b:Attached")
	})
}

func TestRepeatingAnOperationWritesNothing(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		got, err := r.engine.Attach(r.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
		if want := r.Cloud.Disk("d").Attachments[0]; err != nil || got != want {
			r.Errorf("got %+v and %v, want %+v", got, err, want)
		}
		r.Check(r.detach("d", "b"))
		r.WantCalls(0, fake.AttachDisk)
		r.WantCalls(0, fake.DetachDisk)
	})
}

func TestPollsStartAfterADelayAndBackOff(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskTimes("d", time.Minute, 0)
		r.Check(r.attach("d", "a"))
		calls := r.Cloud.Calls()[1:] // The write, and the polls after it.
		gap := 500 * time.Millisecond
		for i := 1; i < len(calls); i++ {
			next := calls[i].Start.Sub(calls[i-1].Start)
			if next <= gap {
				r.Fatalf("poll %d came after %v, want more than %v", i, next, gap)
			}
			gap = next
		}
		if len(calls) > 30 {
			r.Errorf("a minute took %d calls", len(calls))
		}
	})
}

func TestAHeldDiskIsNeverTaken(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.WantError(r.attach("d", "b"), cp.ErrInUse, "expected the disk attached to fake:///b", "found it attached to fake:///a as /dev/vda")
		r.wantTruth("d", "a:Attached")
		r.WantCalls(0, fake.DetachDisk)
		r.WantCalls(0, fake.AttachDisk) // Some emulators would obey.
	})
}

func TestAMultiAttachDiskHasSeveralHolders(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true, AttachTime: time.Second})
		r.Check(r.attach("shared", "a"))
		r.Check(r.attach("shared", "b"))
		r.wantTruth("shared", "a:Attached b:Attached")
		r.Check(r.detach("shared", "a"))
		r.wantTruth("shared", "b:Attached")
	})
}

func TestNothingToDetachSucceedsAtOnce(t *testing.T) {
	for name, prepare := range map[string]func(*diskRig){
		"terminated instance": func(r *diskRig) { r.Cloud.SetState("a", fake.Terminated); r.restart(volumes.EngineOptions{}) },
		"deleted disk":        func(r *diskRig) { r.Cloud.RemoveDisk("d"); r.restart(volumes.EngineOptions{}) },
		"vanished instance":   func(r *diskRig) { r.Cloud.SetState("a", fake.Vanished) },
		"free disk":           func(r *diskRig) { r.Cloud.FreeDisk("d") },
	} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				r.hold()
				prepare(r)
				r.Takes(0, time.Second, func() { r.Check(r.detach("d", "a")) })
				r.WantCalls(0, fake.DetachDisk)
			})
		})
	}
}

func TestAFailedLookupIsNotDetached(t *testing.T) {
	for name, fault := range map[string]fake.Fault{
		"whole":    {Operations: lookups, Err: errLost},
		"disk":     {Operations: lookups, Err: errLost, Target: "d"},
		"instance": {Operations: lookups, Err: errLost, Target: "a"},
	} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				r.hold()
				r.Cloud.Inject(fault)
				r.WantError(r.detach("d", "a"), errLost, "expected the disk detached from a", "found no answer")
			})
		})
	}
}

func TestHopelessRequestsFailAtOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		disk     cp.DiskID
		instance cp.InstanceID
		refusal  error
		want     error
	}{
		"missing disk":     {"nope", "a", nil, cp.ErrNotFound},
		"missing instance": {"d", "nope", nil, cp.ErrNotFound},
		"foreign instance": {"d", "metal://rack/1", nil, cp.ErrInvalid},
		"no disk":          {"", "a", nil, cp.ErrInvalid},
		"denied":           {"d", "a", cp.ErrDenied, cp.ErrDenied},
		"full":             {"d", "a", cp.ErrQuota, cp.ErrQuota},
	} {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				r.Cloud.Inject(fake.Fault{Operations: attaches, Err: tc.refusal})
				r.Takes(0, time.Second, func() { r.WantError(r.attach(tc.disk, tc.instance), tc.want, string(tc.instance)) })
			})
		})
	}
}

func TestAFailedDetachIsStillVerified(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.Inject(fake.Fault{Operations: detaches, Err: errLost, AfterEffect: true})
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag})
		r.Check(r.detach("d", "a"))
		r.wantTruth("d", "")
	})
}

func TestADetachIsRepeatedABoundedNumberOfTimes(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.Inject(fake.Fault{Operations: detaches, Err: errLost, Times: 9})
		r.Takes(0, time.Minute, func() { r.WantError(r.detach("d", "a"), errLost, "5 calls failed", "found it attached to fake:///a") })
		r.WantCalls(5, fake.DetachDisk)
		r.Check(r.detach("d", "a"))
		r.WantCalls(10, fake.DetachDisk)
	})
}

func TestAStuckAttachIsEndedByADetach(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskTimes("d", time.Hour, time.Second)
		r.WantError(r.attach("d", "a"), context.DeadlineExceeded, "found it attaching to fake:///a")
		r.Takes(timeout/2, timeout, func() { r.Check(r.detach("d", "a")) })
		r.wantTruth("d", "")
	})
}

func TestOperationsOnADiskTakeTurns(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.SetDiskTimes("d", time.Second, time.Minute)
		r.addDisk("other")
		var running sync.WaitGroup
		running.Go(func() { r.Check(r.detach("d", "a")) })
		time.Sleep(time.Second)

		_, err := r.engine.Attach(r.within(time.Second), volumes.AttachRequest{Disk: "d", Instance: "b"})
		r.WantError(err, context.DeadlineExceeded, "wait for another operation")
		r.Takes(0, 4*time.Second, func() { r.Check(r.attach("other", "b")) })
		r.Check(r.attach("d", "b")) // On its own, it would give up on the holder.
		running.Wait()
		r.wantTruth("d", "b:Attached")
	})
}

// aliased lets a disk be named with a prefix, as some clouds' volume handles do.
type aliased struct{ cp.Disks }

func (a aliased) Name() string                  { return "aliased" }
func (a aliased) Capabilities() cp.Capabilities { return cp.Capabilities{Disks: a} }

func (a aliased) AttachDisk(ctx context.Context, req cp.AttachDiskRequest) error {
	req.Disk = cp.DiskID(filepath.Base(string(req.Disk)))
	return a.Disks.AttachDisk(ctx, req)
}

func (a aliased) DetachDisk(ctx context.Context, req cp.DetachDiskRequest) error {
	req.Disk = cp.DiskID(filepath.Base(string(req.Disk)))
	return a.Disks.DetachDisk(ctx, req)
}

func (a aliased) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	req.Disks = slices.Clone(req.Disks)
	for i, id := range req.Disks {
		req.Disks[i] = cp.DiskID(filepath.Base(string(id)))
	}
	return a.Disks.LookupDisks(ctx, req)
}

func TestTwoSpellingsOfADiskShareATurn(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		var err error
		r.engine, err = volumes.NewEngine(aliased{r.Cloud.Capabilities().Disks}, volumes.EngineOptions{})
		r.Check(err)
		r.hold()
		r.Cloud.SetDiskTimes("d", time.Second, time.Minute)
		go func() { r.Check(r.detach("d", "a")) }()
		time.Sleep(time.Second)
		r.Check(r.attach("zones/z/d", "b"))
		r.wantTruth("d", "b:Attached")
	})
}

func TestWaitsWriteNothing(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		go func() {
			time.Sleep(10 * time.Second)
			r.Check(r.attach("d", "a"))
			time.Sleep(time.Minute)
			r.Cloud.FreeDisk("d")
		}()
		_, err := r.engine.WaitAttached(r.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
		r.Check(err)
		r.wantTruth("d", "a:Attached")
		r.Check(r.engine.WaitDetached(r.Context(), volumes.DetachRequest{Disk: "d", Instance: "a"}))
		r.wantTruth("d", "")
		r.WantCalls(1, fake.AttachDisk)
		r.WantCalls(0, fake.DetachDisk)
	})
}

func TestAFreedDeviceNameRests(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addDisk("old", "a")
		r.Check(r.detach("old", "a"))
		devices := attachAll(r, 2)
		if want := []string{"/dev/vdb", "/dev/vdc"}; !slices.Equal(devices, want) {
			r.Errorf("got the devices %q, want %q", devices, want)
		}
		r.WantCalls(2, fake.AttachDisk)

		// It is used once no other is left.
		if devices = attachAll(r, 24); devices[0] != "/dev/vda" {
			r.Errorf("got the devices %q", devices)
		}
		r.WantError(r.attach("d", "a"), cp.ErrQuota, "limit of 26 disks")
	})
}

// attachAll attaches new disks to a at once, and returns the devices of those that succeed.
func attachAll(r *diskRig, n int) []string {
	devices := make([]string, n)
	var running sync.WaitGroup
	for i := range devices {
		disk := r.Cloud.AddDisk(fake.Disk{AttachTime: 2 * time.Second})
		running.Go(func() {
			at, _ := r.engine.Attach(r.Context(), volumes.AttachRequest{Disk: disk.ID, Instance: "a"})
			devices[i] = at.Device
		})
	}
	running.Wait()
	slices.Sort(devices)
	return slices.DeleteFunc(devices, func(device string) bool { return device == "" })
}

func TestSlotsAreNotOverbooked(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskLimits("a", fake.DiskLimits{MaxAttachments: 3})
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: 10 * time.Second})
		if devices := attachAll(r, 5); len(devices) != 3 {
			r.Errorf("got the devices %q, want three", devices)
		}
		r.WantCalls(3, fake.AttachDisk)
	})
}

func TestADeviceThatAnAnswerHidesIsSkipped(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Check(r.attach("d", "a"))
		r.restart(volumes.EngineOptions{})
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: 10 * time.Second})
		if devices := attachAll(r, 1); !slices.Equal(devices, []string{"/dev/vdb"}) {
			r.Errorf("got the devices %q", devices)
		}
	})
}

func TestAMissingDiskFailsAloneOnABusyInstance(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskLimits("a", fake.DiskLimits{MaxInProgress: 1})
		var running sync.WaitGroup
		running.Go(func() { r.WantError(r.attach("missing", "a"), cp.ErrNotFound) })
		if devices := attachAll(r, 19); len(slices.Compact(devices)) != 19 {
			r.Errorf("got the devices %q, want 19", devices)
		}
		running.Wait()
	})
}

func TestCleanUpFollowsTheDevicePaths(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vda")
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Check(os.WriteFile(path, nil, 0o600))
		cleaned := 0
		req := volumes.DetachRequest{
			Disk: "d", Instance: "a", Check: volumes.DevicePathsGone(path+"-never", path),
			CleanUp: func(context.Context) error { cleaned++; return nil },
		}
		r.WantError(r.engine.Detach(r.Context(), req), context.DeadlineExceeded, path+" still exists")

		time.AfterFunc(10*time.Second, func() { _ = os.Remove(path) })
		r.Takes(10*time.Second, 12*time.Second, func() { r.Check(r.engine.Detach(r.Context(), req)) })
		if cleaned != 1 {
			r.Errorf("cleaned up %d times, want once", cleaned)
		}
		req.CleanUp = func(context.Context) error { return errLost }
		r.WantError(r.engine.Detach(r.Context(), req), errLost, "clean-up failed")
	})
}

func TestAPathThatCannotBeExaminedIsNotGone(t *testing.T) {
	loop := filepath.Join(t.TempDir(), "loop")
	if err := os.Symlink(loop, loop); err != nil {
		t.Fatal(err)
	}
	if err := volumes.DevicePathsGone(loop)(t.Context()); err == nil {
		t.Error("the check passed")
	}
}

func TestOperationsAreCounted(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.restart(volumes.EngineOptions{Registerer: r.Registry})
		r.hold()
		r.WantError(r.attach("missing", "a"), cp.ErrNotFound)
		r.Cloud.SetDiskTimes("d", 0, time.Hour)
		r.WantError(r.detach("d", "a"), context.DeadlineExceeded)
		for _, labels := range [][]string{{"attach", "success"}, {"attach", "error"}, {"detach", "timeout"}} {
			if got := r.Metric("ccmkit_volume_operations_total", labels...); got != 1 {
				r.Errorf("%v is %v, want 1", labels, got)
			}
		}
	})
}

type diskless struct{}

func (diskless) Name() string                  { return "diskless" }
func (diskless) Capabilities() cp.Capabilities { return cp.Capabilities{} }

func TestNewEngineExplainsBadInput(t *testing.T) {
	if _, err := volumes.NewEngine(diskless{}, volumes.EngineOptions{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
	for want, opts := range map[string]volumes.EngineOptions{
		"MaxLag is -1s; use a positive value": {MaxLag: -time.Second},
		"Tolerance is -1":                     {Tolerance: -1},
		"ends before the FirstDelay":          {Timeout: time.Millisecond},
	} {
		_, err := volumes.NewEngine(fake.NewCloud(fake.CloudOptions{}), opts)
		wantPhrases(t, fmt.Sprint(err), want)
	}
}
