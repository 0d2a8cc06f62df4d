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

	"github.com/prometheus/client_golang/prometheus"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestAMoveOnAQuickCloudTakesTwoSeconds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.cloud.SetDiskTimes("d", 0, 0)
		w.cloud.SetState("a", fake.Stopped)
		w.takes(0, 2*time.Second, func() {
			w.ok(w.detach("d", "a"))
			w.ok(w.attach("d", "b"))
		})
		w.wantTruth("d", "b:Attached")
	})
}

func TestRepeatingAnOperationWritesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		got, err := w.engine.Attach(w.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
		if want := w.cloud.Disk("d").Attachments[0]; err != nil || got != want {
			w.Errorf("got %+v and %v, want %+v", got, err, want)
		}
		w.ok(w.detach("d", "b"))
		w.wantCalls(fake.AttachDisk, 0)
		w.wantCalls(fake.DetachDisk, 0)
	})
}

func TestPollsStartAfterADelayAndBackOff(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.SetDiskTimes("d", time.Minute, 0)
		w.ok(w.attach("d", "a"))
		calls := w.cloud.Calls()[1:] // The write, and the polls after it.
		gap := 500 * time.Millisecond
		for i := 1; i < len(calls); i++ {
			next := calls[i].Start.Sub(calls[i-1].Start)
			if next <= gap {
				w.Fatalf("poll %d came after %v, want more than %v", i, next, gap)
			}
			gap = next
		}
		if len(calls) > 30 {
			w.Errorf("a minute took %d calls", len(calls))
		}
	})
}

func TestAHeldDiskIsNeverTaken(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.wantError(w.attach("d", "b"), cp.ErrInUse, "expected the disk attached to fake:///b", "found it attached to fake:///a as /dev/vda")
		w.wantTruth("d", "a:Attached")
		w.wantCalls(fake.DetachDisk, 0)
		w.wantCalls(fake.AttachDisk, 0) // Some emulators would obey.
	})
}

func TestAMultiAttachDiskHasSeveralHolders(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.AddDisk(fake.Disk{ID: "shared", MultiAttach: true, AttachTime: time.Second})
		w.ok(w.attach("shared", "a"))
		w.ok(w.attach("shared", "b"))
		w.wantTruth("shared", "a:Attached b:Attached")
		w.ok(w.detach("shared", "a"))
		w.wantTruth("shared", "b:Attached")
	})
}

func TestNothingToDetachSucceedsAtOnce(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"terminated instance": func(w *world) { w.cloud.SetState("a", fake.Terminated); w.restart(volumes.EngineOptions{}) },
		"deleted disk":        func(w *world) { w.cloud.RemoveDisk("d"); w.restart(volumes.EngineOptions{}) },
		"vanished instance":   func(w *world) { w.cloud.SetState("a", fake.Vanished) },
		"free disk":           func(w *world) { w.cloud.FreeDisk("d") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.hold()
				prepare(w)
				w.takes(0, time.Second, func() { w.ok(w.detach("d", "a")) })
				w.wantCalls(fake.DetachDisk, 0)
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
			inWorld(t, func(w *world) {
				w.hold()
				w.cloud.Inject(fault)
				w.wantError(w.detach("d", "a"), errLost, "expected the disk detached from a", "found no answer")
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
			inWorld(t, func(w *world) {
				w.cloud.Inject(fake.Fault{Operations: attaches, Err: tc.refusal})
				w.takes(0, time.Second, func() { w.wantError(w.attach(tc.disk, tc.instance), tc.want, string(tc.instance)) })
			})
		})
	}
}

func TestAFailedDetachIsStillVerified(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.cloud.Inject(fake.Fault{Operations: detaches, Err: errLost, AfterEffect: true})
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag})
		w.ok(w.detach("d", "a"))
		w.wantTruth("d", "")
	})
}

func TestADetachIsRepeatedABoundedNumberOfTimes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.cloud.Inject(fake.Fault{Operations: detaches, Err: errLost, Times: 9})
		w.takes(0, time.Minute, func() { w.wantError(w.detach("d", "a"), errLost, "5 calls failed", "found it attached to fake:///a") })
		w.wantCalls(fake.DetachDisk, 5)
		w.ok(w.detach("d", "a"))
		w.wantCalls(fake.DetachDisk, 10)
	})
}

func TestAStuckAttachIsEndedByADetach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.SetDiskTimes("d", time.Hour, time.Second)
		w.wantError(w.attach("d", "a"), context.DeadlineExceeded, "found it attaching to fake:///a")
		w.takes(timeout/2, timeout, func() { w.ok(w.detach("d", "a")) })
		w.wantTruth("d", "")
	})
}

func TestOperationsOnADiskTakeTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.cloud.SetDiskTimes("d", time.Second, time.Minute)
		w.addDisk("other")
		var running sync.WaitGroup
		running.Go(func() { w.ok(w.detach("d", "a")) })
		time.Sleep(time.Second)

		_, err := w.engine.Attach(w.within(time.Second), volumes.AttachRequest{Disk: "d", Instance: "b"})
		w.wantError(err, context.DeadlineExceeded, "wait for another operation")
		w.takes(0, 4*time.Second, func() { w.ok(w.attach("other", "b")) })
		w.ok(w.attach("d", "b")) // On its own, it would give up on the holder.
		running.Wait()
		w.wantTruth("d", "b:Attached")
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

func (a aliased) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	req.Disks = slices.Clone(req.Disks)
	for i, id := range req.Disks {
		req.Disks[i] = cp.DiskID(filepath.Base(string(id)))
	}
	return a.Disks.LookupDisks(ctx, req)
}

func TestTwoSpellingsOfADiskShareATurn(t *testing.T) {
	inWorld(t, func(w *world) {
		var err error
		w.engine, err = volumes.NewEngine(aliased{w.cloud.Capabilities().Disks}, volumes.EngineOptions{})
		w.ok(err)
		w.hold()
		w.cloud.SetDiskTimes("d", time.Second, time.Minute)
		go func() { w.ok(w.detach("d", "a")) }()
		time.Sleep(time.Second)
		w.ok(w.attach("zones/z/d", "b"))
		w.wantTruth("d", "b:Attached")
	})
}

func TestWaitsWriteNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		go func() {
			time.Sleep(10 * time.Second)
			w.ok(w.attach("d", "a"))
			time.Sleep(time.Minute)
			w.cloud.FreeDisk("d")
		}()
		_, err := w.engine.WaitAttached(w.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
		w.ok(err)
		w.wantTruth("d", "a:Attached")
		w.ok(w.engine.WaitDetached(w.Context(), volumes.DetachRequest{Disk: "d", Instance: "a"}))
		w.wantTruth("d", "")
		w.wantCalls(fake.AttachDisk, 1)
		w.wantCalls(fake.DetachDisk, 0)
	})
}

func TestAFreedDeviceNameRests(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addDisk("old", "a")
		w.ok(w.detach("old", "a"))
		devices := attachAll(w, 2)
		if want := []string{"/dev/vdb", "/dev/vdc"}; !slices.Equal(devices, want) {
			w.Errorf("got the devices %q, want %q", devices, want)
		}
		w.wantCalls(fake.AttachDisk, 2)

		// It is used once no other is left.
		if devices = attachAll(w, 24); devices[0] != "/dev/vda" {
			w.Errorf("got the devices %q", devices)
		}
		w.wantError(w.attach("d", "a"), cp.ErrQuota, "limit of 26 disks")
	})
}

// attachAll attaches new disks to a at once, and returns the devices of those that succeed.
func attachAll(w *world, n int) []string {
	devices := make([]string, n)
	var running sync.WaitGroup
	for i := range devices {
		disk := w.cloud.AddDisk(fake.Disk{AttachTime: 2 * time.Second})
		running.Go(func() {
			at, _ := w.engine.Attach(w.Context(), volumes.AttachRequest{Disk: disk.ID, Instance: "a"})
			devices[i] = at.Device
		})
	}
	running.Wait()
	slices.Sort(devices)
	return slices.DeleteFunc(devices, func(device string) bool { return device == "" })
}

func TestSlotsAreNotOverbooked(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.SetDiskLimits("a", fake.DiskLimits{MaxAttachments: 3})
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: 10 * time.Second})
		if devices := attachAll(w, 5); len(devices) != 3 {
			w.Errorf("got the devices %q, want three", devices)
		}
		w.wantCalls(fake.AttachDisk, 3)
	})
}

func TestADeviceThatAnAnswerHidesIsSkipped(t *testing.T) {
	inWorld(t, func(w *world) {
		w.ok(w.attach("d", "a"))
		w.restart(volumes.EngineOptions{})
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: 10 * time.Second})
		if devices := attachAll(w, 1); !slices.Equal(devices, []string{"/dev/vdb"}) {
			w.Errorf("got the devices %q", devices)
		}
	})
}

func TestAMissingDiskFailsAloneOnABusyInstance(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.SetDiskLimits("a", fake.DiskLimits{MaxInProgress: 1})
		var running sync.WaitGroup
		running.Go(func() { w.wantError(w.attach("missing", "a"), cp.ErrNotFound) })
		if devices := attachAll(w, 19); len(slices.Compact(devices)) != 19 {
			w.Errorf("got the devices %q, want 19", devices)
		}
		running.Wait()
	})
}

func TestCleanUpFollowsTheDevicePaths(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vda")
	inWorld(t, func(w *world) {
		w.hold()
		w.ok(os.WriteFile(path, nil, 0o600))
		cleaned := 0
		req := volumes.DetachRequest{
			Disk: "d", Instance: "a", Check: volumes.DevicePathsGone(path+"-never", path),
			CleanUp: func(context.Context) error { cleaned++; return nil },
		}
		w.wantError(w.engine.Detach(w.Context(), req), context.DeadlineExceeded, path+" still exists")

		time.AfterFunc(10*time.Second, func() { _ = os.Remove(path) })
		w.takes(10*time.Second, 12*time.Second, func() { w.ok(w.engine.Detach(w.Context(), req)) })
		if cleaned != 1 {
			w.Errorf("cleaned up %d times, want once", cleaned)
		}
		req.CleanUp = func(context.Context) error { return errLost }
		w.wantError(w.engine.Detach(w.Context(), req), errLost, "clean-up failed")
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
	inWorld(t, func(w *world) {
		registry := prometheus.NewRegistry()
		w.restart(volumes.EngineOptions{Registerer: registry})
		w.hold()
		w.wantError(w.attach("missing", "a"), cp.ErrNotFound)
		w.cloud.SetDiskTimes("d", 0, time.Hour)
		w.wantError(w.detach("d", "a"), context.DeadlineExceeded)
		for _, labels := range [][]string{{"attach", "success"}, {"attach", "error"}, {"detach", "timeout"}} {
			if got := metric(w.T, registry, "ccmkit_volume_operations_total", labels...); got != 1 {
				w.Errorf("%v is %v, want 1", labels, got)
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
