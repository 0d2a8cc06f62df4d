package teardown_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

var errOutage = errors.New("bad gateway")

func TestResourceWaitsOnlyForItsOwnBlockers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(time.Minute, owned("slow", "net")), taking(2*time.Second, owned("quick", "next")), owned("next", "net"), owned("net"))
		start := time.Now()
		w.mustRun()
		if after := w.deletesOf("next")[0].Start.Sub(start); after < 2*time.Second || after > 2300*time.Millisecond {
			t.Errorf("next started after %v, want just after its blocker's 2s", after)
		}
		w.wantDeletes("net", 1)
		w.wantReport("slow quick next net", "", "")
		if first, last := w.events[0], w.events[len(w.events)-1]; len(first.Plan.Delete) != 4 || first.Remaining != 4 || last.Deleted != 4 || last.Remaining != 0 {
			t.Errorf("the events begin with %+v and end with %+v", first, last)
		}

		w.ResetCalls()
		w.mustRun()
		if calls := w.CallCount(); calls != 1 {
			t.Errorf("a second run made %d calls, want one listing", calls)
		}
	})
}

func TestGroupsThenInstancesThenTheRestUntilAListingIsEmpty(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		instance := func(id string) fake.Resource { return grouped(taking(20*time.Second, owned(id, "route", "net"))) }
		w.AddResources(taking(5*time.Second, owned("group", "running", "stopped")), instance("running"), instance("stopped"), owned("route", "net"), owned("net"))
		// The group's last act is a replacement, whose last act is to restore the route.
		w.onDelete("group", func() { w.AddResources(grouped(owned("replacement", "net"))) })
		w.onDelete("replacement", func() { w.AddResources(owned("route", "net")) })
		w.mustRun()
		w.wantExisting("")
		w.wantReport("group running stopped replacement route net", "", "")
		if got := w.deletedIDs(); !slices.Equal(got[:3], []string{"group", "running", "stopped"}) || got[5] != "net" {
			t.Errorf("resources went in the order %v", got)
		}
		w.wantEvents("route", "Deleting Deleted Found Deleting Deleted")
		if calls := w.Calls(); calls[len(calls)-1].Operation != fake.ListResources {
			t.Errorf("the last call was %+v, want a listing", calls[len(calls)-1])
		}
	})
}

func TestLastListingTakesWhatAppeared(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm"))
		w.onDelete("vm", func() { w.AddResources(owned("late")) })
		w.mustRun()
		w.wantExisting("")
		w.wantTook(0, time.Second)
	})
}

func TestListingThatBeganBeforeTheLastDeleteIsNotTheLast(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(35*time.Second, owned("vm")))
		w.edit = func(*cloudprovider.Inventory) {
			if w.CallCount(listings...) == 2 {
				w.AddResources(owned("late"))
				time.Sleep(20 * time.Second)
			}
		}
		w.mustRun()
		w.wantExisting("")
		w.wantEvents("vm", "Deleting Deleted")
	})
}

func TestRulesThatNameEachOthersGroupsGoFirst(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("a"), owned("b"), owned("rule-in-a", "a", "b"), owned("rule-in-b", "a", "b"))
		w.mustRun()
		w.wantExisting("")
		w.wantDeletes("a", 1)
		w.wantDeletes("b", 1)
	})
}

func TestCycleStopsTheRunBeforeAnyDelete(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("free"), owned("a", "b"), owned("b", "a"))
		if _, isCycle := errors.AsType[*teardown.CycleError](w.run()); !isCycle {
			t.Error("the error is no CycleError")
		}
		w.wantExisting("free a b")
	})
}

func TestCycleThatAppearsLaterStopsTheRun(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm"))
		w.onDelete("vm", func() { w.AddResources(owned("a", "b"), owned("b", "a")) })
		wantMention(t, w.run(), "cycle: thing/a, thing/b")
		w.wantReport("vm", "", "")
	})
}

func TestNotFoundIsDoneAndInUseIsRetriedQuietly(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vanished"), taking(10*time.Second, owned("used")), owned("flaky"))
		w.onDelete("vanished", func() { w.RemoveResource("vanished") })
		w.Inject(fake.Fault{Operations: deletes, Target: "used", Times: 2, Err: cloudprovider.ErrInUse})
		w.Inject(fake.Fault{Operations: deletes, Target: "flaky", Times: 2, Err: errOutage})
		w.mustRun()
		w.wantReport("vanished used flaky", "", "")
		w.wantDeletes("vanished", 1)
		w.wantDeletes("used", 3)
		w.wantEvents("used", "Deleting InUse Deleted")
		w.wantEvents("flaky", "Deleting Retrying Retrying Deleted")
		w.wantTook(13*time.Second, 15*time.Second) // Pauses of 1 s and 2 s, and then the delete.
	})
}

func TestRefusedDeleteIsNotRetriedAndTheRestGoesOn(t *testing.T) {
	for _, kind := range []error{cloudprovider.ErrDenied, cloudprovider.ErrInvalid} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddResources(owned("protected", "subnet"), owned("subnet", "net"), owned("net"), taking(2*time.Minute, owned("slow", "address")), owned("address"))
			w.Inject(fake.Fault{Operations: deletes, Target: "protected", Err: kind})
			err := w.run()
			if want := fmt.Sprintf("3 left to delete: thing/protected (%v)", kind); !errors.Is(err, kind) || err.Error() != want {
				t.Errorf("got %v, want %s", err, want)
			}
			w.wantReport("slow address", "", "protected subnet net")
			w.wantDeletes("protected", 1)
			w.wantEvents("protected", "Deleting Refused")
			w.wantTook(2*time.Minute, 2*time.Minute+6*time.Second)
			if why := w.report.Left[2].Message(); why != "waits for thing/subnet" {
				t.Errorf("the network is left because it %q", why)
			}
		})
	}
}

func TestGroupIsOneCallWhoseMembersFailAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(grouped(owned("a")), grouped(owned("b")), grouped(owned("c")), grouped(owned("d")))
		w.Inject(fake.Fault{Operations: deletes, Target: "b", Err: cloudprovider.ErrDenied})
		w.Inject(fake.Fault{Operations: deletes, Target: "c", Times: 1, Err: cloudprovider.ErrInUse})
		w.Inject(fake.Fault{Operations: deletes, Target: "d", Times: 1, Err: errOutage})
		wantMention(t, w.run(), "thing/b (denied)")
		if got := fmt.Sprint(idsOf(w.Calls(deletes...), func(c fake.Call) string { return fmt.Sprint(c.Targets) })); got != "[[a b c d] [c d]]" {
			t.Errorf("the delete calls were %s", got)
		}
		w.wantExisting("b")
	})
}

func TestGroupCallThatOneMemberFailsIsSplit(t *testing.T) {
	for _, kind := range []error{cloudprovider.ErrNotFound, cloudprovider.ErrInUse, cloudprovider.ErrInvalid} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddResources(grouped(taking(time.Second, owned("a", "net"))), grouped(owned("bad")), owned("net"))
			w.Inject(fake.Fault{Operations: deletes, Err: kind, When: func(c fake.Call) bool { return len(c.Targets) > 1 }})
			w.mustRun()
			w.wantExisting("")
			w.wantEvents("a", "Deleting Deleted")
			w.wantDeletes("net", 1)
		})
	}
}

func TestCallsStayUnderTheCap(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i := range 12 {
			w.AddResources(owned(fmt.Sprint(i)))
		}
		w.opts.MaxInFlight = 3
		w.Inject(fake.Fault{Operations: deletes, Latency: 5 * time.Second})
		w.mustRun()
		w.wantTook(20*time.Second, 21*time.Second)
	})
}

func TestThrottledCloudIsEmptiedNearItsRate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i := range 600 {
			w.AddResources(owned(fmt.Sprint(i)))
		}
		w.Inject(fake.Fault{Operations: deletes, Throttle: rate.NewLimiter(5, 100), Latency: 100 * time.Millisecond})
		w.mustRun()
		w.wantTook(100*time.Second, 125*time.Second)
		if calls := w.CallCount(deletes...); calls > 660 {
			t.Errorf("600 resources took %d delete calls", calls)
		}
	})
}

func TestFailedListingIsNeverAnEmptyOne(t *testing.T) {
	for _, tc := range []struct {
		name          string
		err           error
		from          int
		listings      int
		wantRemaining string
	}{
		{"first is denied", cloudprovider.ErrDenied, 1, 1, "vm"},
		{"first breaks", errOutage, 1, 3, "vm"},
		{"last is denied", cloudprovider.ErrDenied, 2, 2, ""},
		{"last breaks", errOutage, 2, 32, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.AddResources(owned("vm"))
				w.Inject(fake.Fault{Operations: listings, Err: fmt.Errorf("page 2 of subnets: %w", tc.err),
					When: func(fake.Call) bool { return w.CallCount(listings...) >= tc.from }})
				err := w.run()
				wantMention(t, err, "page 2 of subnets")
				if got := w.CallCount(listings...); !errors.Is(err, tc.err) || got != tc.listings {
					t.Errorf("got %v after %d listings, want %v after %d", err, got, tc.err, tc.listings)
				}
				w.wantExisting(tc.wantRemaining)
			})
		})
	}
}

func TestListingsThatFailForAWhileAreRepeated(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm"))
		w.Inject(fake.Fault{Operations: listings, Err: cloudprovider.ErrThrottled, Times: 4})
		w.onDelete("vm", func() { w.Inject(fake.Fault{Operations: listings, Err: errOutage, Times: 1}) })
		w.mustRun()
		w.wantEvents("", "Retrying Retrying Retrying Retrying Planned Retrying")
	})
}

func TestFailedLookupIsNoAnswer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(time.Minute, owned("vm", "net")), owned("net"))
		w.Inject(fake.Fault{Operations: lookups, Err: cloudprovider.ErrNotFound, For: 70 * time.Second})
		w.mustRun()
		w.wantDeletes("net", 1)
		w.wantEvents("vm", "Deleting Retrying Deleted")
		if calls := w.CallCount(lookups...); calls > 12 {
			t.Errorf("%d lookups show no backoff", calls)
		}
	})
}

func TestListingStandsInForDeniedLookups(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(40*time.Second, owned("vm", "net")), owned("net"))
		w.Inject(fake.Fault{Operations: lookups, Err: cloudprovider.ErrDenied})
		w.mustRun()
		w.wantDeletes("net", 1)
		if calls := w.CallCount(lookups...); calls != 2 {
			t.Errorf("made %d lookups, want one for each resource", calls)
		}
	})
}

func TestKeptBlockerThatGoesByItselfIsWaitedFor(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("balancer", "nic"), owned("net"), taking(25*time.Second, owned("slow")),
			fake.Resource{Type: "interface", ID: "nic", Network: "net", GoesWith: "balancer", DeleteTakes: 10 * time.Second})
		w.mustRun()
		if got := w.deletedIDs(); !slices.Equal(got, []string{"balancer", "net", "slow"}) {
			t.Errorf("resources went in the order %v", got)
		}
		w.wantDeletes("nic", 0)
		w.wantDeletes("net", 1)
	})
}

func TestBlockerThatTheCloudCannotNameIsReportedByItsError(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("net"), fake.Resource{Type: "peering", ID: "hidden", Network: "net", Unlisted: true})
		err := w.run()
		wantMention(t, err, "thing/net is in use by peering/hidden")
		if !errors.Is(err, teardown.ErrStalled) || !errors.Is(w.report.Left[0].Err, cloudprovider.ErrInUse) {
			t.Errorf("got %v and %+v", err, w.report.Left)
		}
		w.wantTook(7*time.Minute, 7*time.Minute)
		if calls := len(w.deletesOf("net")); calls > 35 {
			t.Errorf("%d deletes show no backoff", calls)
		}
	})
}

func TestSlowProgressIsNoStall(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(6*time.Minute, owned("a", "b")), taking(6*time.Minute, owned("b", "c")), taking(time.Hour, owned("c")))
		wantMention(t, w.run(), "thing/c (the cloud accepted its delete")
		w.wantReport("a b", "", "c")
		w.wantTook(19*time.Minute, 19*time.Minute+11*time.Second)
	})
}

func TestAcceptedDeleteThatDidNotHoldIsRepeated(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("route"))
		w.Inject(fake.Fault{Operations: lookups, Times: 1, When: func(fake.Call) bool { w.AddResources(owned("route")); return true }})
		w.mustRun()
		w.wantExisting("")
		w.wantDeletes("route", 2)
	})
}

func TestLaggingListingIsOutwaited(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm"))
		time.Sleep(time.Minute)
		w.Inject(fake.Fault{Operations: listings, Lag: time.Minute})
		w.mustRun()
		w.wantReport("vm", "", "")
		if calls := w.CallCount(listings...); calls > 10 {
			t.Errorf("%d listings show no backoff", calls)
		}
	})
}

func TestRunEndsAlthoughResourcesKeepAppearing(t *testing.T) {
	for name, nextID := range map[string]func(int) string{"anew": func(n int) string { return fmt.Sprint(n) }, "again": func(int) string { return "same" }} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.Inject(fake.Fault{Operations: listings, When: func(fake.Call) bool {
					w.AddResources(owned(nextID(w.CallCount(listings...))))
					return false
				}})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				if err := w.runContext(ctx); !errors.Is(err, teardown.ErrStalled) {
					t.Errorf("got %v, want ErrStalled", err)
				}
				w.wantTook(7*time.Minute, 8*time.Minute)
			})
		})
	}
}

func TestInterruptedRunReportsAndTheNextFinishes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("quick"), taking(time.Minute, owned("vm", "net")), owned("hung"), owned("net"))
		w.Inject(fake.Fault{Operations: deletes, Target: "hung", Hang: true, Times: 1})
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(10*time.Second, func() { cancel(errors.New("interrupt signal received")) })
		if err := w.runContext(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
		w.wantTook(10*time.Second, 10*time.Second)
		w.wantReport("quick", "", "vm hung net")
		w.wantEvents("hung", "Deleting")

		w.mustRun()
		w.wantExisting("")
	})
}
