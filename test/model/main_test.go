package model_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"testing"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/test/model"
)

var full = flag.Bool("full", false, "also run stock, and use the sizes of docs/reference/performance.md")

// logged counts the bytes that the controllers log, at the default verbosity.
var logged byteCount

type byteCount struct{ atomic.Int64 }

func (c *byteCount) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

func TestMain(m *testing.M) {
	utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1] // The first logs, and the second sleeps by the real clock.
	var logFlags flag.FlagSet
	klog.InitFlags(&logFlags)
	if err := logFlags.Parse([]string{"-logtostderr=false", "-one_output", "-stderrthreshold=FATAL"}); err != nil {
		panic(err)
	}
	klog.SetOutput(&logged)
	os.Exit(m.Run())
}

// sized chooses between the everyday size of something and that of -full.
func sized[T any](everyday, whole T) T {
	if *full {
		return whole
	}
	return everyday
}

// trial is one contender's turn at a scenario.
type trial struct {
	*testing.T
	contender model.Contender
}

// compare gives ccmkit a trial, and with -full also stock.
func compare(t *testing.T, scenario func(trial)) {
	for _, c := range sized([]model.Contender{model.CCMKit}, []model.Contender{model.Stock, model.StockWatch, model.CCMKit}) {
		t.Run(string(c), func(t *testing.T) { scenario(trial{t, c}) })
	}
}

// compareIn is compare for a scenario that needs only one world.
func compareIn(t *testing.T, scenario func(trial, *model.World)) {
	compare(t, func(t trial) { t.play(func(w *model.World) { scenario(t, w) }) })
}

func (t trial) play(scenario func(*model.World)) { model.Run(t.T, t.contender, scenario) }

// report prints a figure for test/bench to read.
func (t trial) report(name string, value float64) { t.Attr(name, fmt.Sprintf("%.6g", value)) }

// hold reports a figure with its target, and holds ccmkit to that.
func (t trial) hold(name string, value, atMost float64) {
	t.Helper()
	t.report(name, value)
	if t.contender != model.CCMKit {
		return
	}
	t.report(name+"-target", atMost)
	if value > atMost {
		t.Errorf("%s: got %.6g, want at most %.6g", name, value, atMost)
	}
}

// percentile takes sorted times, and returns the one of that rank in seconds.
func percentile(took []time.Duration, p float64) float64 {
	if d := took[int(math.Ceil(p/100*float64(len(took))))-1]; d != model.Never {
		return d.Seconds()
	}
	return math.Inf(1)
}

func slowest(took []time.Duration) float64 { return percentile(took, 100) }

// periods are the route periods that upstream and docs/guides/switching.md recommend.
var periods = []time.Duration{10 * time.Second, 5 * time.Minute}

func setPeriod(w *model.World, period time.Duration) {
	w.Flags.KubeCloudShared.RouteReconciliationPeriod.Duration = period
}

var (
	routed  = model.Spec{Routed: true}
	joining = model.Spec{Uninitialized: true, Young: true}
)
