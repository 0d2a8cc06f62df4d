package teardown_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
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
