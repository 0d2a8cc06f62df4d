package teardown_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

var (
	deletes  = []fake.Operation{fake.DeleteResources}
	lookups  = []fake.Operation{fake.LookupResources}
	listings = []fake.Operation{fake.ListResources}
)

// world is a fake cloud, and the outcome of the last run on it.
type world struct {
	*fake.Cloud
	t    *testing.T
	opts teardown.Options
	// edit, unless nil, changes each listing before the engine sees it.
	edit func(*cloudprovider.Inventory)

	report teardown.Report
	events []teardown.Event
	took   time.Duration
}

// inWorld runs a test in virtual time.
func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &world{Cloud: fake.NewCloud(fake.CloudOptions{}), t: t, opts: teardown.Options{ClusterName: "prod"}})
	})
}

func (w *world) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{Resources: editedResources{w.Cloud.Capabilities().Resources, w.edit}}
}

type editedResources struct {
	cloudprovider.Resources
	edit func(*cloudprovider.Inventory)
}

func (e editedResources) ListResources(ctx context.Context, req cloudprovider.ListResourcesRequest) (cloudprovider.Inventory, error) {
	inventory, err := e.Resources.ListResources(ctx, req)
	if e.edit != nil {
		e.edit(&inventory)
	}
	return inventory, err
}

func (w *world) runContext(ctx context.Context) error {
	w.t.Helper()
	opts := w.opts
	w.events = nil
	opts.Progress = func(e teardown.Event) { w.events = append(w.events, e) }
	td, err := teardown.New(w, opts)
	if err != nil {
		w.t.Fatal(err)
	}
	start := time.Now()
	w.report, err = td.Run(ctx)
	w.took = time.Since(start)
	return err
}

func (w *world) run() error {
	w.t.Helper()
	return w.runContext(w.t.Context())
}

func (w *world) mustRun() {
	w.t.Helper()
	if err := w.run(); err != nil {
		w.t.Fatalf("Run: %v", err)
	}
}

// wantExisting checks what the cloud holds, given as IDs with spaces between.
func (w *world) wantExisting(want string) {
	w.t.Helper()
	wantIDs(w.t, "the cloud holds", idsOf(w.Resources(), func(r fake.Resource) string { return r.ID }), want)
}

func (w *world) wantReport(deleted, kept, left string) {
	w.t.Helper()
	wantIDs(w.t, "the report has deleted", w.deletedIDs(), deleted)
	wantIDs(w.t, "the report has kept", idsOf(w.report.Kept, func(k teardown.Kept) string { return k.ID + ":" + string(k.Reason) }), kept)
	wantIDs(w.t, "the report has left", w.leftIDs(), left)
}

func (w *world) deletedIDs() []string {
	return idsOf(w.report.Deleted, func(r cloudprovider.Resource) string { return r.ID })
}

func (w *world) leftIDs() []string {
	return idsOf(w.report.Left, func(l teardown.Left) string { return l.ID })
}

// deletesOf returns the delete calls that named the resource.
func (w *world) deletesOf(id string) []fake.Call {
	return slices.DeleteFunc(w.Calls(deletes...), func(c fake.Call) bool { return !slices.Contains(c.Targets, id) })
}

func (w *world) wantDeletes(id string, want int) {
	w.t.Helper()
	if got := len(w.deletesOf(id)); got != want {
		w.t.Errorf("%s was named in %d delete calls, want %d", id, got, want)
	}
}

// wantEvents checks the types of the events about a resource, in order.
func (w *world) wantEvents(id, want string) {
	w.t.Helper()
	var got []string
	for _, e := range w.events {
		if e.Resource.ID == id {
			got = append(got, string(e.Type))
		}
	}
	if strings.Join(got, " ") != want {
		w.t.Errorf("the events about %q are %v, want [%s]", id, got, want)
	}
}

func (w *world) wantTook(least, most time.Duration) {
	w.t.Helper()
	if w.took < least || w.took > most {
		w.t.Errorf("the run took %v, want %v to %v", w.took, least, most)
	}
}

// onDelete calls do as the first delete of the resource starts.
func (w *world) onDelete(id string, do func()) {
	w.Inject(fake.Fault{Operations: deletes, Target: id, Times: 1, When: func(fake.Call) bool { do(); return true }})
}

func owned(id string, blocks ...string) fake.Resource {
	return fake.Resource{Type: "thing", ID: id, Cluster: "prod", Blocks: blocks}
}

func taking(d time.Duration, r fake.Resource) fake.Resource {
	r.DeleteTakes = d
	return r
}

func grouped(r fake.Resource) fake.Resource {
	r.Group = "group"
	return r
}

func idsOf[T any](items []T, id func(T) string) []string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = id(item)
	}
	return ids
}

func wantIDs(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(strings.FieldsSeq(want))) {
		t.Errorf("%s %v, want [%s]", what, got, want)
	}
}

func wantMention(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one that mentions %q", err, part)
		}
	}
}
