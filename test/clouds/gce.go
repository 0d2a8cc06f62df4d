package clouds

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// GCE is a [Cloud] on an emulator of its own.
type GCE struct {
	// Server is that emulator.
	Server *gceserver.Server
}

// NewGCE returns an empty project.
func NewGCE(t testing.TB) GCE { return GCE{gceserver.Start(t)} }

// StartManager implements [Cloud].
func (c GCE) StartManager(t testing.TB, plane *controlplane.Plane, flags ...string) *process.Process {
	t.Helper()
	config := filepath.Join(t.TempDir(), "gce.conf")
	if err := os.WriteFile(config, []byte(c.Server.Config()), 0o600); err != nil {
		t.Fatal(err)
	}
	args := append([]string{"--cloud-provider=gce", "--cloud-config=" + config, "--cluster-name=prod"}, flags...)
	return plane.StartManager(t, c.Server.Env(t), args...)
}

// Calls implements [Cloud].
func (c GCE) Calls() map[string]int {
	calls := map[string]int{}
	for _, call := range c.Server.Calls("") {
		calls[call.Method]++
	}
	return calls
}

// Launch implements [Cloud].
func (c GCE) Launch(_ testing.TB, n int) (machines []Machine) {
	for range n {
		vm := c.Server.AddInstance(gceserver.ZoneA, uniqueName("node"))
		machines = append(machines, Machine{ID: string(vm), NodeName: vm.Name(), ProviderID: vm.ProviderID()})
	}
	return machines
}

// Stop implements [Cloud].
func (c GCE) Stop(_ testing.TB, m Machine) { c.Server.SetStatus(gceserver.Link(m.ID), "TERMINATED") }

// Terminate implements [Cloud].
func (c GCE) Terminate(_ testing.TB, m Machine) { c.Server.Remove(gceserver.Link(m.ID)) }

// Routes implements [Cloud]. A network has one table.
func (c GCE) Routes(t testing.TB) []Table {
	t.Helper()
	table := Table{}
	for _, route := range c.Server.Routes() {
		if _, doubled := table[route.DestRange]; doubled {
			t.Errorf("there are several routes to %s", route.DestRange)
		}
		if route.NextHopInstance != "" {
			table[route.DestRange] = string(route.NextHopInstance)
		}
	}
	return []Table{table}
}

// AddDisk implements [Cloud].
func (c GCE) AddDisk(testing.TB) string {
	return string(c.Server.AddDisk(gceserver.ZoneA, uniqueName("data")))
}

// Holders implements [Cloud].
func (c GCE) Holders(_ testing.TB, disk string) (holders []string) {
	for _, user := range c.Server.Get(gceserver.Link(disk)).Users {
		holders = append(holders, string(user))
	}
	return holders
}
