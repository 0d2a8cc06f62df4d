package volumes

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestAnIdleEngineHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		instance := cloudprovider.InstanceID(cloud.AddInstance(fake.Instance{}).ProviderID)
		e, err := NewEngine(cloud, EngineOptions{})
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			disk := cloud.AddDisk(fake.Disk{}).ID
			if _, err := e.Attach(t.Context(), AttachRequest{Disk: disk, Instance: instance}); err != nil {
				t.Fatal(err)
			}
			if err := e.Detach(t.Context(), DetachRequest{Disk: disk, Instance: instance}); err != nil {
				t.Fatal(err)
			}
		}
		if e.turns.lines != nil {
			t.Errorf("locks are left: %v", e.turns.lines)
		}
		time.Sleep(2 * memory)
		synctest.Wait()
		if len(e.history.writes) > 0 || len(e.slots.heldUntil) > 0 {
			t.Errorf("the engine still holds %v and %v", e.history.writes, e.slots.heldUntil)
		}
	})
}
