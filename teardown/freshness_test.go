package teardown_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

func TestARunThatWasPausedListsBeforeItDeletes(t *testing.T) {
	type row struct {
		event teardown.EventType
		id    string
	}
	for name, pausedAt := range map[string]row{
		"between two deletes":    {teardown.EventDeleted, "first"},
		"with a delete underway": {teardown.EventDeleting, "second"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.AddResources(owned("first", "second", "third"), owned("second"), owned("third"))
				shared := false
				w.edit = func(inventory *cloudprovider.Inventory) {
					for i, r := range inventory.Resources {
						if shared && r.ID == "second" {
							inventory.Resources[i].Ownership = cloudprovider.OwnershipShared
						}
					}
				}
				w.opts.Progress = func(e teardown.Event) {
					if e.Type == pausedAt.event && e.Resource.ID == pausedAt.id {
						shared = true
						time.Sleep(3 * time.Minute)
					}
				}
				td, err := teardown.New(w, w.opts)
				if err != nil {
					t.Fatal(err)
				}
				if _, err := td.Run(t.Context()); err != nil {
					t.Error(err)
				}
				w.wantExisting("second")
			})
		})
	}
}

func TestADeleteThatWaitsForItsTurnHeedsLaterListings(t *testing.T) {
	for name, pause := range map[string]time.Duration{
		"its own listing is still fresh": 45 * time.Second,
		"its own listing is too old":     3 * time.Minute,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				// The slow one keeps the run going until the pause is over.
				w.AddResources(owned("first", "second"), owned("second"), taking(4*time.Minute, owned("slow")))
				throttled := cloudprovider.Throttled(errOutage, pause)
				w.Inject(fake.Fault{Operations: deletes, Target: "second", Err: throttled, Times: 1})
				start := time.Now()
				w.edit = func(inventory *cloudprovider.Inventory) {
					for i, r := range inventory.Resources {
						if r.ID == "second" && time.Since(start) > 10*time.Second {
							inventory.Resources[i].Ownership = cloudprovider.OwnershipShared
						}
					}
				}
				w.mustRun()
				w.wantExisting("second")
			})
		})
	}
}

func TestNoDeleteRestsOnAnOldListing(t *testing.T) {
	for name, tc := range map[string]struct {
		fault   fake.Fault
		wantErr error
		left    string
	}{
		"listings fail":       {fake.Fault{Err: errOutage, For: 4 * time.Minute}, nil, "second"},
		"a listing hangs":     {fake.Fault{Hang: true, Times: 1}, nil, "second"},
		"listings are denied": {fake.Fault{Err: cloudprovider.ErrDenied}, cloudprovider.ErrDenied, "second third"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.AddResources(taking(80*time.Second, owned("first", "second", "third")))
				w.AddResources(owned("second"), owned("third"))
				w.edit = func(inventory *cloudprovider.Inventory) {
					for i, r := range inventory.Resources {
						if r.ID == "second" && w.CallCount(listings...) > 1 {
							inventory.Resources[i].Ownership = cloudprovider.OwnershipShared
						}
					}
				}
				tc.fault.Operations = listings
				w.onDelete("first", func() { w.Inject(tc.fault) })
				if err := w.run(); !errors.Is(err, tc.wantErr) {
					t.Errorf("got %v, want %v", err, tc.wantErr)
				}
				w.wantExisting(tc.left)
				w.wantTook(0, 6*time.Minute)
			})
		})
	}
}

func TestListingsThatAreAlwaysSlowWillDo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(2*time.Minute, owned("vm", "net")), owned("net"))
		w.Inject(fake.Fault{Operations: listings, Latency: 3 * time.Minute})
		w.mustRun()
		w.wantExisting("")
	})
}

func TestSlowListingsStayWithinATenthOfTheCriticalPath(t *testing.T) {
	const steps, step = 40, 10 * time.Second
	for _, latency := range []time.Duration{25 * time.Second, 45 * time.Second} {
		inWorld(t, func(t *testing.T, w *world) {
			for i := range steps + 1 {
				w.AddResources(taking(step, owned(strconv.Itoa(i), strconv.Itoa(i+1))))
			}
			w.Inject(fake.Fault{Operations: listings, Latency: latency})
			w.mustRun()
			calls := w.Calls(fake.DeleteResources)
			if took, most := calls[steps].Start.Sub(calls[0].Start), steps*step*11/10; took > most {
				t.Errorf("with listings of %v the deletes took %v, want at most %v", latency, took, most)
			}
		})
	}
}
