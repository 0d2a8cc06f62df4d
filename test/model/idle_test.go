package model_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/test/model"
)

func TestIdleHour(t *testing.T) {
	for _, period := range periods {
		t.Run(period.String(), func(t *testing.T) {
			compareIn(t, func(t trial, w *model.World) {
				setPeriod(w, period)
				w.AddMany(sized(100, 1000), routed)
				w.Start()
				time.Sleep(time.Minute + time.Second)
				w.Cloud.TakeCalls()
				w.TakeAPIWrites()
				logged.Store(0)

				time.Sleep(time.Hour)
				calls := w.Cloud.TakeCalls()
				t.hold("listings", float64(calls.Listings), max(15, float64(time.Hour/period)))
				t.hold("writes", float64(w.TakeAPIWrites()+calls.Writes), 0)
				t.hold("log-bytes", float64(logged.Load()), 0)
				t.report("lookups", float64(calls.Lookups+calls.Descriptions))
			})
		})
	}
}

func TestStoppedNodes(t *testing.T) {
	compareIn(t, func(t trial, w *model.World) {
		w.AddMany(10, routed)
		stopped := w.AddMany(10, model.Spec{Routed: true, NotReady: true, Machine: model.Machine{Stopped: true}})
		w.Start()
		time.Sleep(time.Hour)
		t.hold("lookups", float64(w.Cloud.TakeCalls().Lookups), 1300)
		if deleted := w.Count(model.Deleted, stopped...); deleted > 0 {
			t.Errorf("%d stopped Nodes were deleted", deleted)
		}
	})
}
