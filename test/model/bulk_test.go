package model_test

import (
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/test/model"
)

// coldStart returns the seconds until all Nodes are routable, and the calls made.
func coldStart(w *model.World, size int) (float64, model.Calls) {
	all := w.AddMany(size, model.Spec{})
	w.Start()
	return slowest(w.Await(model.Routable, all...)), w.Cloud.TakeCalls()
}

func bucket(perSecond rate.Limit) *rate.Limiter { return rate.NewLimiter(perSecond, 100) }

// quota allows some writes a minute, and refills all at once.
type quota struct {
	size, left int
	refill     time.Time
}

func (q *quota) Allow() bool {
	for !time.Now().Before(q.refill) {
		q.left, q.refill = q.size, q.refill.Add(time.Minute)
	}
	q.left--
	return q.left >= 0
}

func TestColdStart(t *testing.T) {
	compareIn(t, func(t trial, w *model.World) {
		seconds, _ := coldStart(w, 1000)
		t.hold("seconds", seconds, 53)
	})
}

func TestThrottledColdStart(t *testing.T) {
	t.Run("1000", func(t *testing.T) {
		compareIn(t, func(t trial, w *model.World) {
			w.Cloud.Throttle(bucket(5))
			seconds, calls := coldStart(w, 1000)
			t.hold("seconds", seconds, 190)
			t.hold("rejected", float64(calls.Rejected), 50)
		})
	})
	if !*full {
		return
	}
	t.Run("5000", func(t *testing.T) {
		compareIn(t, func(t trial, w *model.World) {
			w.Cloud.Throttle(bucket(5))
			seconds, calls := coldStart(w, 5000)
			t.hold("seconds", seconds, 1.05*981)
			t.hold("rejected-percent", 100*float64(calls.Rejected)/float64(calls.Writes), 3)
		})
	})
}

func TestOtherThrottles(t *testing.T) {
	for name, tc := range map[string]struct {
		// limit is when the throttle lets the last of 1,000 creates end, in seconds.
		limit    float64
		throttle func() model.Throttle
	}{
		"slow": {901, func() model.Throttle { return bucket(1) }},
		"fast": {61, func() model.Throttle { return bucket(15) }},
		"halving": {271, func() model.Throttle {
			b := bucket(5)
			time.AfterFunc(90*time.Second, func() { b.SetLimit(2.5) })
			return b
		}},
		"quota": {181, func() model.Throttle { return &quota{size: 300, refill: time.Now()} }},
	} {
		t.Run(name, func(t *testing.T) {
			compareIn(t, func(t trial, w *model.World) {
				w.Cloud.Throttle(tc.throttle())
				seconds, _ := coldStart(w, 1000)
				t.hold("seconds", seconds, 1.15*tc.limit)
			})
		})
	}
}

// compareWithWorkers is compareIn at upstream's default of one worker, and with -full
// also with the worker flags raised, as an operator who finds stock slow would do first.
func compareWithWorkers(t *testing.T, scenario func(trial, *model.World)) {
	compareIn(t, scenario)
	if !*full {
		return
	}
	t.Run("workers", func(t *testing.T) {
		compareIn(t, func(t trial, w *model.World) {
			const workers = 16
			w.Flags.NodeController.ConcurrentNodeSyncs = workers
			w.Flags.NodeController.ConcurrentNodeStatusUpdates = workers
			w.Flags.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = workers
			scenario(t, w)
		})
	})
}

func TestInitialize(t *testing.T) {
	compareWithWorkers(t, func(t trial, w *model.World) {
		all := w.AddMany(1000, model.Spec{Uninitialized: true, Young: true, NoCIDR: true})
		w.Start()
		t.hold("seconds", slowest(w.Await(model.Initialized, all...)), 105)
	})
}

// The initializer and the route controller write to the same Nodes at once.
func TestScaleUp(t *testing.T) {
	compareWithWorkers(t, func(t trial, w *model.World) {
		w.AddMany(10, routed)
		w.Start()
		time.Sleep(time.Minute)
		all := w.AddMany(sized(300, 1000), joining)
		seconds := max(slowest(w.Await(model.Initialized, all...)), slowest(w.Await(model.Routable, all...)))
		// Three writes a Node at 20 a second, and a tenth more.
		t.hold("seconds", seconds, 1.1*3*float64(len(all))/20)
	})
}

func TestMassDeletion(t *testing.T) {
	compareWithWorkers(t, func(t trial, w *model.World) {
		w.AddMany(4000, routed)
		gone := w.AddMany(1000, model.Spec{Routed: true, NotReady: true, NoMachine: true})
		w.Start()
		t.hold("seconds", slowest(w.Await(model.Deleted, gone...)), 80)
	})
}
