package manager_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// The cloud is the GCE emulator, because it outlives the leader, finishes the
// writes that the leader began, and would accept a second route to one range.
func TestASuccessorFinishesAKilledLeadersScaleUp(t *testing.T) {
	t.Parallel()
	const size = 60
	plane, cloud := controlplane.Start(t), gceserver.Start(t)
	plane.Deploy(t, "base")
	cloud.Behave(gceserver.Behavior{OperationTime: time.Second})
	config, env := filepath.Join(t.TempDir(), "gce.conf"), cloud.Env(t)
	if err := os.WriteFile(config, []byte(cloud.Config()), 0o600); err != nil {
		t.Fatal(err)
	}
	start := func(flags ...string) *process.Process {
		return plane.StartDeployedManager(t, env, append(flags,
			"--leader-elect=true", "--cloud-provider=gce", "--cloud-config="+config, "--cluster-name=prod", "--cluster-cidr=10.244.0.0/16")...)
	}
	first := start("--cloud-max-calls-per-second=4") // Slow, so that it cannot finish.
	var firstID string
	process.Eventually(t, "the first replica leads", func() (err error) {
		firstID, err = leader(t, plane)
		return err
	})
	start()

	want := map[string]gceserver.Link{}
	for i := range size {
		name, podCIDR := fmt.Sprint("node-", i), fmt.Sprintf("10.244.%d.0/24", i)
		want[podCIDR] = cloud.AddInstance(gceserver.ZoneA, name)
		kubelet, err := fake.StartKubelet(t.Context(), plane.Client, fake.Instance{Name: name}.Node(podCIDR), fake.KubeletOptions{Uninitialized: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(kubelet.Stop)
	}
	plane.AwaitServedNodes(t, 5)
	first.Signal(os.Kill)
	first.Wait(t)
	if served := len(plane.ServedNodes(t)); served == size {
		t.Fatal("the leader had finished before it was killed")
	}

	for _, node := range plane.AwaitServedNodes(t, size) {
		if instance := want[node.Spec.PodCIDR]; node.Spec.ProviderID != instance.ProviderID() || len(node.Status.Addresses) == 0 {
			t.Errorf("%s has the provider ID %q and the addresses %v", node.Name, node.Spec.ProviderID, node.Status.Addresses)
		}
	}
	if id, err := leader(t, plane); err != nil || id == firstID {
		t.Errorf("the leader is %q (%v), want the second replica", id, err)
	}
	for _, route := range cloud.Routes() {
		if route.NextHopInstance != "" && route.NextHopInstance != want[route.DestRange] {
			t.Errorf("route %s to %s is doubled or wrong", route.Name, route.DestRange)
		}
		delete(want, route.DestRange)
	}
	if inserts, deletes := len(cloud.Calls("routes.insert")), len(cloud.Calls("routes.delete")); len(want) > 0 || inserts != size || deletes > 0 {
		t.Errorf("%d inserts and %d deletes for %d Nodes, and no route for %v", inserts, deletes, size, want)
	}
}
