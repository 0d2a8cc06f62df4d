package volumes_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

// burst attaches disks at once, five to an instance, on a new engine. Each takes
// 2 to 10 s, and each call 0.1 s. It returns the longest time from the cloud
// showing an attachment to its report.
func burst(r *diskRig, disks int) (worst time.Duration) {
	r.Cloud.Inject(fake.Fault{Latency: 100 * time.Millisecond})
	r.restart(volumes.EngineOptions{})
	random := rand.New(rand.NewPCG(1, 2))
	var mu sync.Mutex
	reported := map[string]time.Time{}
	var running sync.WaitGroup
	for i := range disks {
		instance := fmt.Sprint("node-", i/5)
		if i%5 == 0 {
			r.addInstance(instance)
		}
		disk := r.Cloud.AddDisk(fake.Disk{AttachTime: 2*time.Second + time.Duration(random.Int64N(int64(8*time.Second)))})
		running.Go(func() {
			if err := r.attach(disk.ID, cp.InstanceID(instance)); err != nil {
				r.Error(err)
			}
			mu.Lock()
			defer mu.Unlock()
			reported[string(disk.ID)] = time.Now()
		})
	}
	running.Wait()
	r.WantCalls(disks, fake.AttachDisk)
	for _, call := range r.Cloud.Calls(fake.AttachDisk) {
		shown := call.End.Add(r.Cloud.Disk(cp.DiskID(call.Targets[0])).AttachTime)
		late := reported[call.Targets[0]].Sub(shown)
		if late < 0 {
			r.Errorf("%s was reported %v early", call.Targets[0], -late)
		}
		worst = max(worst, late)
	}
	return worst
}

func TestFiveHundredAttachesShareTheirPolls(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		worst := burst(r, 500)
		// One disk a call would ask about each disk as often as we did.
		polls, single := r.Cloud.Calls(fake.LookupDisks), 0
		for _, poll := range polls {
			single += len(slices.DeleteFunc(poll.Targets, func(id string) bool { return r.Cloud.Disk(cp.DiskID(id)).ID == "" }))
		}
		r.Logf("reported at most %v late, with %d polls in place of %d", worst, len(polls), single)
		if worst > 2*time.Second || len(polls) > single/10 {
			r.Error("want at most 2s, and a tenth of the polls")
		}
	})
}

func TestASlowCloudGetsFewerPolls(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		r.Cloud.Inject(fake.Fault{Operations: lookups, Latency: 2 * time.Second})
		start := time.Now()
		burst(r, 200)
		if polls, most := r.Cloud.CallCount(fake.LookupDisks), int(time.Since(start)/time.Second); polls > most {
			r.Errorf("got %d polls in %d s", polls, most)
		}
	})
}
