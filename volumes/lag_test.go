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
func (r *diskRig) afterWrite(fault fake.Fault) {
	before := r.Cloud.CallCount(fake.AttachDisk, fake.DetachDisk)
	fault.Operations = lookups
	fault.When = func(fake.Call) bool { return r.Cloud.CallCount(fake.AttachDisk, fake.DetachDisk) > before }
	r.Cloud.Inject(fault)
}

func TestSuccessWaitsUntilTheCloudShowsIt(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.SetDiskTimes("d", 0, 0)
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: 20 * time.Second})
		r.Takes(20*time.Second, 24*time.Second, func() { r.Check(r.attach("d", "a")) })
		time.Sleep(time.Minute)
		r.Takes(20*time.Second, 24*time.Second, func() { r.Check(r.detach("d", "a")) })
	})
}

func TestAStateThatNeverShowsEndsAtTheDeadline(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.addDisk("e")
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: 30 * time.Minute})
		r.Takes(timeout, timeout, func() {
			r.WantError(r.attach("e", "a"), context.DeadlineExceeded, "expected the disk attached to fake:///a as /dev/vdb, found it detached")
		})
		r.Takes(timeout, timeout, func() {
			r.WantError(r.detach("d", "a"), context.DeadlineExceeded, "expected the disk detached from fake:///a, found it attached to fake:///a")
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
func (r *diskRig) spoilAnswers(spoil func(*cp.DiskStatus), odd func(poll int) bool) {
	polls := 0
	r.edit = func(report *cp.DiskReport) {
		if len(report.Disks[0].Attachments) > 0 {
			if polls++; odd(polls) {
				spoil(&report.Disks[0])
			}
		}
	}
}

func TestTenOddAnswersInARowAreTolerated(t *testing.T) {
	for name, tc := range oddAnswers {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				// The 11th answer shows it still attaching, and resets the count.
				r.Cloud.SetDiskTimes("d", 20*time.Second, 0)
				r.spoilAnswers(tc.spoil, func(poll int) bool { return poll%11 != 0 })
				got, err := r.engine.Attach(r.Context(), volumes.AttachRequest{Disk: "d", Instance: "a"})
				if err != nil || got.Instance != "fake:///a" || got.Device != "/dev/vda" {
					r.Errorf("got %+v and %v", got, err)
				}
				r.wantTruth("d", "a:Attached")
				r.WantCalls(1+22, fake.LookupDisks)
			})
		})
	}
}

func TestTheEleventhOddAnswerIsAnError(t *testing.T) {
	for name, tc := range oddAnswers {
		t.Run(name, func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				r.spoilAnswers(tc.spoil, func(poll int) bool { return poll <= 11 })
				r.WantError(r.attach("d", "a"), nil, "expected the disk attached to fake:///a as /dev/vda", "11 polls in a row", tc.says)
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
			withEngine(t, func(r *diskRig) {
				r.spoilAnswers(spoil, func(int) bool { return true })
				r.WantError(r.attach("d", "a"), context.DeadlineExceeded)
				r.Check(r.detach("d", "a"))
				r.wantTruth("d", "")
			})
		})
	}
}

func TestTheDeviceMayShowOnlyOnTheInstance(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.spoilAnswers(func(d *cp.DiskStatus) {
			d.Attachments[0] = cp.Attachment{Disk: d.ID, Instance: d.Attachments[0].Instance, State: d.Attachments[0].State}
		}, func(int) bool { return true })
		got, err := r.engine.Attach(r.Context(), volumes.AttachRequest{Disk: "d", Instance: "a", ReadOnly: true})
		if err != nil || got.DevicePath != "/dev/vda" || !got.ReadOnly {
			r.Errorf("got %+v and %v", got, err)
		}
		r.WantError(r.attach("d", "a"), cp.ErrInUse, "read-only")
	})
}

func TestAClaimThatTheDiskDeniesFailsFast(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.FreeDisk("d")
		remove := r.Cloud.Inject(fake.Fault{Operations: lookups, Target: "a", Lag: time.Minute})
		r.Cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrInUse, Times: 1})
		r.Takes(0, 2*time.Second, func() { r.WantError(r.attach("d", "a"), cp.ErrConflict, "the instance claims the disk") })
		r.Check(r.attach("d", "a")) // Even while the claim lasts.
		remove()
		r.wantTruth("d", "a:Attached")
	})
}

func TestAMissingDiskThatIsClaimedIsNotDetached(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.hold()
		r.Cloud.Inject(fake.Fault{Operations: lookups, Target: "d", KnowsNobody: true, Times: 3})
		r.Check(r.detach("d", "a"))
		r.wantTruth("d", "")
	})
}

// eachSuccessor runs a test with the same engine, and with a new one.
func eachSuccessor(t *testing.T, opts volumes.EngineOptions, test func(r *diskRig, succeed func())) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			withEngine(t, func(r *diskRig) {
				test(r, func() {
					if restart {
						r.restart(opts)
					}
				})
			})
		})
	}
}

func TestAnAnswerFromBeforeTheDetachIsNotAttached(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{}, func(r *diskRig, succeed func()) {
		r.hold()
		r.Check(r.detach("d", "a"))
		succeed()
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag})
		r.Check(r.attach("d", "a"))
		r.wantTruth("d", "a:Attached")
	})
}

func TestAnAnswerThatGoesBackToBeforeTheDetachIsNotAttached(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{WaitForPredecessor: true}, func(r *diskRig, succeed func()) {
		r.hold()
		r.Check(r.detach("d", "a"))
		succeed()
		r.afterWrite(fake.Fault{Lag: maxLag, Times: 1})
		r.Check(r.attach("d", "a"))
		r.wantTruth("d", "a:Attached")
	})
}

func TestAnAnswerFromBeforeTheAttachIsNotDetached(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{}, func(r *diskRig, succeed func()) {
		r.Check(r.attach("d", "a"))
		succeed()
		r.Cloud.Inject(fake.Fault{Operations: lookups, Lag: maxLag})
		r.Check(r.detach("d", "a"))
		r.wantTruth("d", "")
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
			eachSuccessor(t, volumes.EngineOptions{}, func(r *diskRig, succeed func()) {
				r.hold()
				r.Cloud.SetDiskTimes("d", time.Second, time.Minute)
				fault.Operations = detaches
				r.Cloud.Inject(fault)
				r.WantError(r.engine.Detach(r.within(time.Second), volumes.DetachRequest{Disk: "d", Instance: "a"}), context.DeadlineExceeded)
				succeed()
				r.Takes(59*time.Second, 90*time.Second, func() { r.Check(r.attach("d", "a")) })
				r.WantCalls(1, fake.AttachDisk)
				time.Sleep(time.Hour)
				r.wantTruth("d", "a:Attached")
			})
		})
	}
}

func TestADetachWaitsOutAnAttachOfUnknownOutcome(t *testing.T) {
	for name, fault := range unknownOutcomes {
		t.Run(name, func(t *testing.T) {
			eachSuccessor(t, volumes.EngineOptions{}, func(r *diskRig, succeed func()) {
				r.Cloud.SetDiskTimes("d", time.Minute, time.Second)
				fault.Operations = attaches
				r.Cloud.Inject(fault)
				_, err := r.engine.Attach(r.within(time.Second), volumes.AttachRequest{Disk: "d", Instance: "a"})
				r.WantError(err, context.DeadlineExceeded)
				succeed()
				r.Takes(59*time.Second, 90*time.Second, func() { r.Check(r.detach("d", "a")) })
				time.Sleep(time.Hour)
				r.wantTruth("d", "")
			})
		})
	}
}

func TestRepeatingAnInterruptedAttachConverges(t *testing.T) {
	eachSuccessor(t, volumes.EngineOptions{}, func(r *diskRig, succeed func()) {
		r.Cloud.SetDiskTimes("d", 10*time.Second, 0)
		_, err := r.engine.Attach(r.within(time.Second), volumes.AttachRequest{Disk: "d", Instance: "a"})
		r.WantError(err, context.DeadlineExceeded)
		succeed()
		r.Check(r.attach("d", "a"))
		r.wantTruth("d", "a:Attached")
		r.WantCalls(1, fake.AttachDisk)
	})
}

func TestARefusedAttachDoesNotDelayTheDetach(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.Inject(fake.Fault{Operations: attaches, Err: cp.ErrDenied})
		r.WantError(r.attach("d", "a"), cp.ErrDenied)
		r.Takes(0, time.Second, func() { r.Check(r.detach("d", "a")) })
	})
}

func TestTheWaitForLagIsOffTheClock(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.restart(volumes.EngineOptions{Timeout: 5 * time.Second, MaxLag: time.Minute})
		r.Takes(0, 4*time.Second, func() { r.Check(r.attach("d", "a")) })
		r.Takes(time.Minute, time.Minute+4*time.Second, func() { r.Check(r.detach("d", "a")) })
	})
}

func TestAHungPollHoldsUpNoOther(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.addDisk("e")
		r.Cloud.Inject(fake.Fault{Operations: lookups, Hang: true, Times: 1})
		done := make(chan error)
		go func() { done <- r.attach("d", "a") }()
		time.Sleep(time.Second)
		r.Takes(0, 6*time.Second, func() { r.Check(r.attach("e", "b")) })
		r.Check(<-done)
	})
}

func TestAWaitEndsAlthoughTheOppositeGoesOn(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.Inject(fake.Fault{Operations: attaches, Err: errLost})
		go func() {
			for r.Context().Err() == nil {
				_ = r.attach("d", "a")
			}
		}()
		time.Sleep(time.Second)
		r.Takes(timeout, timeout+maxLag, func() {
			r.WantError(r.engine.WaitDetached(r.Context(), volumes.DetachRequest{Disk: "d", Instance: "a"}), context.DeadlineExceeded)
		})
	})
}
