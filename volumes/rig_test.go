package volumes_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/volumes"
)

func TestMain(m *testing.M) { rig.Main(m) }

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

// diskRig is a cloud with the instances a and b, and the free disk d, which takes
// 2 s to attach or detach.
type diskRig struct {
	*rig.Rig
	// edit, unless nil, changes each answer about disks. Set it while nothing runs.
	edit   func(*cp.DiskReport)
	engine *volumes.Engine
}

// withEngine runs a test in virtual time, with an engine that is no longer new.
func withEngine(t *testing.T, test func(*diskRig)) {
	rig.Play(t, fake.CloudOptions{}, func(base *rig.Rig) {
		r := &diskRig{Rig: base}
		r.addInstance("a")
		r.addInstance("b")
		r.addDisk("d")
		r.restart(volumes.EngineOptions{})
		time.Sleep(time.Minute)
		test(r)
	})
}

// edited is a provider whose answers pass through its rig's edit.
type edited struct {
	cp.Disks
	rig *diskRig
}

func (r *diskRig) edited() edited { return edited{r.Provider.Capabilities().Disks, r} }

func (e edited) Name() string                  { return "edited" }
func (e edited) Capabilities() cp.Capabilities { return cp.Capabilities{Disks: e} }

func (e edited) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	report, err := e.Disks.LookupDisks(ctx, req)
	if err == nil && e.rig.edit != nil {
		e.rig.edit(&report)
	}
	return report, err
}

func (r *diskRig) restart(opts volumes.EngineOptions) {
	r.Helper()
	var err error
	r.engine, err = volumes.NewEngine(r.edited(), opts)
	r.Check(err)
}

func (r *diskRig) addInstance(name string) {
	r.Cloud.AddInstance(fake.Instance{Name: name, ProviderID: "fake:///" + name})
}

func (r *diskRig) addDisk(id cp.DiskID, holders ...cp.InstanceID) {
	disk := fake.Disk{ID: id, AttachTime: 2 * time.Second, DetachTime: 2 * time.Second}
	for _, holder := range holders {
		disk.Attachments = append(disk.Attachments, cp.Attachment{Instance: holder})
	}
	r.Cloud.AddDisk(disk)
}

func (r *diskRig) attach(disk cp.DiskID, instance cp.InstanceID) error {
	_, err := r.engine.Attach(r.Context(), volumes.AttachRequest{Disk: disk, Instance: instance})
	return err
}

func (r *diskRig) detach(disk cp.DiskID, instance cp.InstanceID) error {
	return r.engine.Detach(r.Context(), volumes.DetachRequest{Disk: disk, Instance: instance})
}

// hold attaches d to a, long enough ago for every answer to show it.
func (r *diskRig) hold() {
	r.Helper()
	r.Check(r.attach("d", "a"))
	time.Sleep(time.Hour)
	r.Cloud.ResetCalls()
}

func (r *diskRig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

// truth returns a disk's real holders, such as "a:Attached".
func (r *diskRig) truth(disk cp.DiskID) string {
	var holders []string
	for _, at := range r.Cloud.Disk(disk).Attachments {
		holders = append(holders, fmt.Sprintf("%s:%v", strings.TrimPrefix(string(at.Instance), "fake:///"), at.State))
	}
	return strings.Join(holders, " ")
}

func (r *diskRig) wantTruth(disk cp.DiskID, want string) {
	r.Helper()
	if got := r.truth(disk); got != want {
		r.Errorf("disk %s is really %q, want %q", disk, got, want)
	}
}

func wantPhrases(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q does not say %q", text, phrase)
		}
	}
}
