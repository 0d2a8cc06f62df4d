package volumes_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

// afterWrite injects a fault into the lookups that follow the next write.
func (w *world) afterWrite(fault fake.Fault) {
	before := w.cloud.CallCount(fake.AttachDisk, fake.DetachDisk)
	fault.Operations = lookups
	fault.When = func(fake.Call) bool { return w.cloud.CallCount(fake.AttachDisk, fake.DetachDisk) > before }
	w.cloud.Inject(fault)
}

func TestSuccessWaitsUntilTheCloudShowsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.SetDiskTimes("d", 0, 0)
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: 20 * time.Second})
		w.takes(20*time.Second, 24*time.Second, func() { w.ok(w.attach("d", "a")) })
		time.Sleep(time.Minute)
		w.takes(20*time.Second, 24*time.Second, func() { w.ok(w.detach("d", "a")) })
	})
}

func TestAStateThatNeverShowsEndsAtTheDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.addDisk("e")
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: 30 * time.Minute})
		w.takes(timeout, timeout, func() {
			w.wantError(w.attach("e", "a"), context.DeadlineExceeded, "expected the disk attached to fake:///a as /dev/vdb, found it detached")
		})
		w.takes(timeout, timeout, func() {
			w.wantError(w.detach("d", "a"), context.DeadlineExceeded, "expected the disk detached from fake:///a, found it attached to fake:///a")
		})
	})
}

// oddAnswers change a good answer about an attachment into one to be tolerated.
var oddAnswers = map[string]struct {
	spoil func(*cp.DiskStatus)
	says  string
}{
	"previous instance": {func(d *cp.DiskStatus) {
		d.Attachments[0].Instance, d.Attachments[0].State = "fake:///b", cp.AttachmentAttached
	}, "found it attached to fake:///b"},
	"previous device": {func(d *cp.DiskStatus) {
		d.Attachments[0].Device, d.Attachments[0].State = "/dev/vdz", cp.AttachmentAttached
	}, "found it attached to fake:///a as /dev/vdz"},
	"two holders": {func(d *cp.DiskStatus) {
		d.Attachments[0].State = cp.AttachmentAttached
		d.Attachments = append(d.Attachments, cp.Attachment{Instance: "fake:///b"})
	}, "and in an unknown state on fake:///b"},
	"failed poll": {func(d *cp.DiskStatus) { *d = cp.DiskStatus{Err: errLost} }, errLost.Error()},
}

// spoilAnswers spoils the answers after the write for which odd, counting from 1, says so.
func (w *world) spoilAnswers(spoil func(*cp.DiskStatus), odd func(poll int) bool) {
	polls := 0
	w.edit = func(r *cp.DiskReport) {
		if len(r.Disks[0].Attachments) > 0 {
			if polls++; odd(polls) {
				spoil(&r.Disks[0])
			}
		}
	}
}

func TestTenOddAnswersInARowAreTolerated(t *testing.T) {
	for name, tc := range oddAnswers {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				// The 11th answer shows it still attaching, and resets the count.
				w.cloud.SetDiskTimes("d", 20*time.Second, 0)
				w.spoilAnswers(tc.spoil, func(poll int) bool { return poll%11 != 0 })
				got, err := w.engine.Attach(w.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
				if err != nil || got.Instance != "fake:///a" || got.Device != "/dev/vda" {
					w.Errorf("got %+v and %v", got, err)
				}
				w.wantTruth("d", "a:Attached")
				w.wantCalls(fake.LookupDisks, 1+22)
			})
		})
	}
}

func TestTheEleventhOddAnswerIsAnError(t *testing.T) {
	for name, tc := range oddAnswers {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.spoilAnswers(tc.spoil, func(poll int) bool { return poll <= 11 })
				w.wantError(w.attach("d", "a"), nil, "expected the disk attached to fake:///a as /dev/vda", "11 polls in a row", tc.says)
			})
		})
	}
}

func TestAnUnclearAttachmentIsNeitherAttachedNorFree(t *testing.T) {
	for name, spoil := range map[string]func(*cp.DiskStatus){
		"no state": func(d *cp.DiskStatus) { d.Attachments[0].State = cp.AttachmentUnknown },
		"listed twice": func(d *cp.DiskStatus) {
			d.Attachments = append(d.Attachments, cp.Attachment{Instance: "fake:///a", State: cp.AttachmentAttaching})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.spoilAnswers(spoil, func(int) bool { return true })
				w.wantError(w.attach("d", "a"), context.DeadlineExceeded)
				w.ok(w.detach("d", "a"))
				w.wantTruth("d", "")
			})
		})
	}
}

func TestTheDeviceMayShowOnlyOnTheInstance(t *testing.T) {
	inWorld(t, func(w *world) {
		w.spoilAnswers(func(d *cp.DiskStatus) {
			d.Attachments[0] = cp.Attachment{Disk: d.ID, Instance: d.Attachments[0].Instance, State: d.Attachments[0].State}
		}, func(int) bool { return true })
		got, err := w.engine.Attach(w.Context(), volumes.AttachRequest{Disk: "d", Instance: "a", ReadOnly: true})
		if err != nil || got.DevicePath != "/dev/vda" || !got.ReadOnly {
			w.Errorf("got %+v and %v", got, err)
		}
		w.wantError(w.attach("d", "a"), cp.ErrInUse, "read-only")
	})
}

func TestAClaimThatTheDiskDeniesFailsFast(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.cloud.FreeDisk("d")
		remove := w.cloud.Inject(fake.Fault{Operations: lookups, Target: "a", Lag: time.Minute})
		w.cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrInUse, Times: 1})
		w.takes(0, 2*time.Second, func() { w.wantError(w.attach("d", "a"), cp.ErrConflict, "the instance claims the disk") })
		w.ok(w.attach("d", "a")) // Even while the claim lasts.
		remove()
		w.wantTruth("d", "a:Attached")
	})
}

func TestAMissingDiskThatIsClaimedIsNotDetached(t *testing.T) {
	inWorld(t, func(w *world) {
		w.hold()
		w.cloud.Inject(fake.Fault{Operations: lookups, Target: "d", KnowsNobody: true, Times: 3})
		w.ok(w.detach("d", "a"))
		w.wantTruth("d", "")
	})
}

// eachSuccessor runs a test with the same engine, and with a new one.
func eachSuccessor(t *testing.T, opts volumes.EngineOptions, test func(w *world, succeed func())) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			inWorld(t, func(w *world) {
				test(w, func() {
					if restart {
						w.restart(opts)
					}
				})
			})
		})
	}
}

func TestAnAnswerFromBeforeTheDetachIsNotAttached(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{}, func(w *world, succeed func()) {
		w.hold()
		w.ok(w.detach("d", "a"))
		succeed()
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag})
		w.ok(w.attach("d", "a"))
		w.wantTruth("d", "a:Attached")
	})
}

func TestAnAnswerThatGoesBackToBeforeTheDetachIsNotAttached(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{WaitForPredecessor: true}, func(w *world, succeed func()) {
		w.hold()
		w.ok(w.detach("d", "a"))
		succeed()
		w.afterWrite(fake.Fault{Lag: maxLag, Times: 1})
		w.ok(w.attach("d", "a"))
		w.wantTruth("d", "a:Attached")
	})
}

func TestAnAnswerFromBeforeTheAttachIsNotDetached(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{}, func(w *world, succeed func()) {
		w.ok(w.attach("d", "a"))
		succeed()
		w.cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag})
		w.ok(w.detach("d", "a"))
		w.wantTruth("d", "")
	})
}

// unknownOutcomes are the ways in which a write outlives its caller's 1 s.
var unknownOutcomes = map[string]fake.Fault{
	"accepted":   {},
	"reply lost": {Hang: true, AfterEffect: true},
	"lands late": {Latency: 15 * time.Second, GoesOn: true},
}

func TestAnAttachWaitsOutADetachOfUnknownOutcome(t *testing.T) {
	for name, fault := range unknownOutcomes {
		t.Run(name, func(t *testing.T) {
			eachSuccessor(t, volumes.EngineOptions{}, func(w *world, succeed func()) {
				w.hold()
				w.cloud.SetDiskTimes("d", time.Second, time.Minute)
				fault.Operations = detaches
				w.cloud.Inject(fault)
				w.wantError(w.engine.Detach(w.within(time.Second), volumes.DetachRequest{Disk: "d", Instance: "a"}), context.DeadlineExceeded)
				succeed()
				w.takes(59*time.Second, 90*time.Second, func() { w.ok(w.attach("d", "a")) })
				w.wantCalls(fake.AttachDisk, 1)
				time.Sleep(time.Hour)
				w.wantTruth("d", "a:Attached")
			})
		})
	}
}

func TestADetachWaitsOutAnAttachOfUnknownOutcome(t *testing.T) {
	for name, fault := range unknownOutcomes {
		t.Run(name, func(t *testing.T) {
			eachSuccessor(t, volumes.EngineOptions{}, func(w *world, succeed func()) {
				w.cloud.SetDiskTimes("d", time.Minute, time.Second)
				fault.Operations = attaches
				w.cloud.Inject(fault)
				_, err := w.engine.Attach(w.within(time.Second), volumes.AttachRequest{Disk: "d", Instance: "a"})
				w.wantError(err, context.DeadlineExceeded)
				succeed()
				w.takes(59*time.Second, 90*time.Second, func() { w.ok(w.detach("d", "a")) })
				time.Sleep(time.Hour)
				w.wantTruth("d", "")
			})
		})
	}
}

func TestRepeatingAnInterruptedAttachConverges(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{}, func(w *world, succeed func()) {
		w.cloud.SetDiskTimes("d", 10*time.Second, 0)
		_, err := w.engine.Attach(w.within(time.Second), volumes.AttachRequest{Disk: "d", Instance: "a"})
		w.wantError(err, context.DeadlineExceeded)
		succeed()
		w.ok(w.attach("d", "a"))
		w.wantTruth("d", "a:Attached")
		w.wantCalls(fake.AttachDisk, 1)
	})
}

func TestARefusedAttachDoesNotDelayTheDetach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrDenied})
		w.wantError(w.attach("d", "a"), cp.ErrDenied)
		w.takes(0, time.Second, func() { w.ok(w.detach("d", "a")) })
	})
}

func TestTheWaitForLagIsOffTheClock(t *testing.T) {
	inWorld(t, func(w *world) {
		w.restart(volumes.EngineOptions{Timeout: 5 * time.Second, MaxLag: time.Minute})
		w.takes(0, 4*time.Second, func() { w.ok(w.attach("d", "a")) })
		w.takes(time.Minute, time.Minute+4*time.Second, func() { w.ok(w.detach("d", "a")) })
	})
}

func TestAHungPollHoldsUpNoOther(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addDisk("e")
		w.cloud.Inject(fake.Fault{Operations: lookups, Hang: true, Times: 1})
		done := make(chan error)
		go func() { done <- w.attach("d", "a") }()
		time.Sleep(time.Second)
		w.takes(0, 6*time.Second, func() { w.ok(w.attach("e", "b")) })
		w.ok(<-done)
	})
}

func TestAWaitEndsAlthoughTheOppositeGoesOn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Operations: attaches, Err: errLost})
		go func() {
			for w.Context().Err() == nil {
				_ = w.attach("d", "a")
			}
		}()
		time.Sleep(time.Second)
		w.takes(timeout, timeout+maxLag, func() {
			w.wantError(w.engine.WaitDetached(w.Context(), volumes.DetachRequest{Disk: "d", Instance: "a"}), context.DeadlineExceeded)
		})
	})
}
