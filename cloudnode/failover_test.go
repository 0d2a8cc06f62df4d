package cloudnode_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

// The rules take 20 seconds of silence and 5 between two answers. The first lookup also
// waits a quarter of a second for others to share its call.
func TestFailoverWaitsForNothingButItsRules(t *testing.T) {
	play(t, func(w *world) {
		w.Provider = rig.Must(cloudprovider.Wrap(w.Provider, cloudprovider.WrapOptions{}))
		for _, name := range []string{"a", "b"} {
			node := w.Cloud.AddInstance(fake.Instance{Name: name}).Node()
			rig.Must(fake.StartKubelet(w.Context(), w.Cluster, node, fake.KubeletOptions{Cloud: w.Cloud}))
		}
		w.startLifecycle(fencing)
		w.Start(func(nodes rig.Nodes) (rig.Controller, error) {
			return nodelifecycle.New(w.Client, nodes, nodelifecycle.Options{Cloud: w.Provider, Recorder: w.Events})
		})
		w.Pass(minute)
		w.Cloud.SetState("a", fake.Stopped)
		took := w.Await(minute, "a is fenced", func() bool { return has(outOfService)(w.Node("a")) })
		if took < 25*second || took > 25300*time.Millisecond {
			t.Errorf("the fence came %v after the last heartbeat, want 25s to 25.3s", took)
		}
	})
}
