package volumes_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

var seeds = flag.Uint64("seeds", 40, "how many seeds the property tests run")

// dice is a seeded source that goroutines can share.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) n(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.n(int(limit/time.Millisecond))+1) * time.Millisecond
}

func (d *dice) oneIn(n int) func(fake.Call) bool {
	return func(fake.Call) bool { return d.n(n) == 0 }
}

func eachSeed(t *testing.T, test func(*diskRig, *dice)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withEngine(t, func(r *diskRig) { test(r, &dice{random: rand.New(rand.NewPCG(seed, 0))}) })
		})
	}
}

// misbehave makes the cloud as bad as MaxLag allows: answers of any age, in any
// order, lost requests and replies, and writes that land after their caller left.
func misbehave(r *diskRig, d *dice) (stop func()) {
	lag := d.upTo(maxLag)
	if d.n(2) == 0 {
		lag = maxLag
	}
	writes := slices.Concat(attaches, detaches)
	var removes []func()
	for _, fault := range []fake.Fault{
		{Operations: lookups, When: d.oneIn(3), Lag: lag},
		{Operations: lookups, When: d.oneIn(3), Lag: d.upTo(lag)},
		{Operations: lookups, When: d.oneIn(10), Latency: d.upTo(5 * time.Second)},
		{When: d.oneIn(10), Err: errLost},
		{When: d.oneIn(50), Err: cp.ErrThrottled},
		{Operations: writes, When: d.oneIn(5), Err: errLost, AfterEffect: true},
		{Operations: writes, When: d.oneIn(10), Hang: true, AfterEffect: true},
		{Operations: writes, When: d.oneIn(3), Latency: maxLag - lag, GoesOn: true},
	} {
		removes = append(removes, r.Cloud.Inject(fault))
	}
	return func() {
		for _, remove := range removes {
			remove()
		}
	}
}

// mover is the one caller for a disk. What it was last told about an instance
// must stay true until it asks for the opposite.
type mover struct {
	*diskRig
	disk cp.DiskID
	// told is true for attached, and has no entry while the outcome is open.
	told map[cp.InstanceID]bool
}

func (m *mover) move(ctx context.Context, instance cp.InstanceID, attach bool) error {
	m.verify()
	if m.told[instance] != attach {
		delete(m.told, instance)
	}
	var err error
	if attach {
		var at cp.Attachment
		at, err = m.engine.Attach(ctx, volumes.AttachRequest{Disk: m.disk, Instance: instance})
		if truth := m.Cloud.Disk(m.disk).Attachments; err == nil && !slices.Contains(truth, at) {
			m.Errorf("reported %+v, but the truth is %+v", at, truth)
		}
	} else {
		err = m.engine.Detach(ctx, volumes.DetachRequest{Disk: m.disk, Instance: instance})
	}
	if err == nil {
		m.told[instance] = attach
	} else if attach && !m.told[instance] {
		delete(m.told, instance)
	}
	m.verify()
	return err
}

func (m *mover) verify() {
	truth, holders := m.truth(m.disk), 0
	for instance, attached := range m.told {
		if attached && !strings.Contains(truth, string(instance)+":Attached") || !attached && strings.Contains(truth, string(instance)+":") {
			m.Errorf("%v: %s was reported attached=%v on %s, but is %q", time.Now(), m.disk, attached, instance, truth)
		}
		if attached {
			holders++
		}
	}
	if holders > 1 && !m.Cloud.Disk(m.disk).MultiAttach {
		m.Errorf("%s was reported attached to %v", m.disk, m.told)
	}
}

func TestReportsStayTrueThroughLagLostRepliesAndRestarts(t *testing.T) {
	instances := []cp.InstanceID{"a", "b"}
	reports := 0
	eachSeed(t, func(r *diskRig, d *dice) {
		r.Cloud.SetDiskLimits("a", fake.DiskLimits{MaxInProgress: 2})
		var movers []*mover
		for i := range 3 {
			disk := r.Cloud.AddDisk(fake.Disk{MultiAttach: i == 0})
			movers = append(movers, &mover{r, disk.ID, map[cp.InstanceID]bool{}})
		}
		stop := misbehave(r, d)
		for range 6 {
			r.restart(volumes.EngineOptions{WaitForPredecessor: true})
			life := r.within(d.upTo(4 * time.Minute))
			var running sync.WaitGroup
			for _, m := range movers {
				running.Go(func() {
					for life.Err() == nil {
						r.Cloud.SetDiskTimes(m.disk, d.upTo(30*time.Second)/time.Duration(1+d.n(9)), d.upTo(30*time.Second)/time.Duration(1+d.n(9)))
						ctx, cancel := context.WithTimeout(life, d.upTo(time.Minute))
						_ = m.move(ctx, instances[d.n(2)], d.n(2) == 0)
						cancel()
					}
				})
			}
			running.Wait()
			for _, m := range movers {
				reports += len(m.told)
			}
		}

		// Once the faults stop, one more request settles each disk.
		stop()
		r.restart(volumes.EngineOptions{WaitForPredecessor: true})
		for _, m := range movers {
			r.Check(m.move(r.Context(), "a", false))
			r.Check(m.move(r.Context(), "b", true))
		}
		time.Sleep(time.Hour)
		for _, m := range movers {
			r.wantTruth(m.disk, "b:Attached")
		}
	})
	if reports == 0 {
		t.Error("no operation ever succeeded")
	}
}
