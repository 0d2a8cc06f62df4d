package volumes_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestMain(m *testing.M) {
	// A default handler sleeps until the real time of day, decades away in a bubble.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// maxLag and timeout are the engine's defaults.
const (
	maxLag  = 20 * time.Second
	timeout = 3 * time.Minute
)

var (
	lookups  = []fake.Operation{fake.LookupDisks}
	attaches = []fake.Operation{fake.AttachDisk}
	detaches = []fake.Operation{fake.DetachDisk}

	errLost = errors.New("connection reset")
)

// world is a cloud with the instances a and b, and the free disk d, which takes
// 2 s to attach or detach.
type world struct {
	*testing.T
	cloud *fake.Cloud
	// edit, unless nil, changes each answer about disks. Set it while nothing runs.
	edit   func(*cp.DiskReport)
	engine *volumes.Engine
}

// inWorld runs a test in virtual time, with an engine that is no longer new.
func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cloud: fake.NewCloud(fake.CloudOptions{})}
		w.addInstance("a")
		w.addInstance("b")
		w.addDisk("d")
		w.restart(volumes.EngineOptions{})
		time.Sleep(time.Minute)
		test(w)
	})
}

func (w *world) Name() string { return "edited" }
func (w *world) Capabilities() cp.Capabilities {
	return cp.Capabilities{Disks: edited{w.cloud.Capabilities().Disks, w}}
}

type edited struct {
	cp.Disks
	world *world
}

func (e edited) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	report, err := e.Disks.LookupDisks(ctx, req)
	if err == nil && e.world.edit != nil {
		e.world.edit(&report)
	}
	return report, err
}

func (w *world) restart(opts volumes.EngineOptions) {
	w.Helper()
	var err error
	w.engine, err = volumes.NewEngine(w, opts)
	w.ok(err)
}

func (w *world) addInstance(name string) {
	w.cloud.AddInstance(fake.Instance{Name: name, ProviderID: "fake:///" + name})
}

func (w *world) addDisk(id cp.DiskID, holders ...cp.InstanceID) {
	disk := fake.Disk{ID: id, AttachTime: 2 * time.Second, DetachTime: 2 * time.Second}
	for _, holder := range holders {
		disk.Attachments = append(disk.Attachments, cp.Attachment{Instance: holder})
	}
	w.cloud.AddDisk(disk)
}

func (w *world) attach(disk cp.DiskID, instance cp.InstanceID) error {
	_, err := w.engine.Attach(w.Context(), volumes.AttachRequest{Disk: disk, Instance: instance})
	return err
}

func (w *world) detach(disk cp.DiskID, instance cp.InstanceID) error {
	return w.engine.Detach(w.Context(), volumes.DetachRequest{Disk: disk, Instance: instance})
}

// hold attaches d to a, long enough ago for every answer to show it.
func (w *world) hold() {
	w.Helper()
	w.ok(w.attach("d", "a"))
	time.Sleep(time.Hour)
	w.cloud.ResetCalls()
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), d)
	w.Cleanup(cancel)
	return ctx
}

// truth returns a disk's real holders, such as "a:Attached".
func (w *world) truth(disk cp.DiskID) string {
	var holders []string
	for _, at := range w.cloud.Disk(disk).Attachments {
		holders = append(holders, fmt.Sprintf("%s:%v", strings.TrimPrefix(string(at.Instance), "fake:///"), at.State))
	}
	return strings.Join(holders, " ")
}

func (w *world) wantTruth(disk cp.DiskID, want string) {
	w.Helper()
	if got := w.truth(disk); got != want {
		w.Errorf("disk %s is really %q, want %q", disk, got, want)
	}
}

func (w *world) wantCalls(op fake.Operation, want int) {
	w.Helper()
	if got := w.cloud.CallCount(op); got != want {
		w.Errorf("got %d calls of %s, want %d", got, op, want)
	}
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// wantError wants an error of a kind, unless that is nil, that says all the phrases.
func (w *world) wantError(err, kind error, phrases ...string) {
	w.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		w.Fatalf("got the error %v, want one that is %v", err, kind)
	}
	wantPhrases(w.T, err.Error(), phrases...)
}

func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q does not say %q", text, phrase)
		}
	}
}

// takes wants do to take between least and most.
func (w *world) takes(least, most time.Duration, do func()) {
	w.Helper()
	start := time.Now()
	do()
	if took := time.Since(start); took < least || took > most {
		w.Errorf("it took %v, want %v to %v", took, least, most)
	}
}

// metric returns the value of the gauge or counter with a name and label values.
func metric(t *testing.T, registry *prometheus.Registry, name string, labels ...string) float64 {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var values []string
			for _, label := range m.GetLabel() {
				values = append(values, label.GetValue())
			}
			if family.GetName() == name && fmt.Sprint(values) == fmt.Sprint(labels) {
				return m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	t.Fatalf("no metric %s%v", name, labels)
	return 0
}
