package ccm_test

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

const stopAfterAMinute = "--stop-silent-nodes-after=60s"

func TestStoppingIsRefusedWhereItCannotWork(t *testing.T) {
	for want, args := range map[string][]string{
		"needs --fence-dead-nodes": {stopAfterAMinute},
		"would have no effect":     {stopAfterAMinute, "--fence-dead-nodes", "--controllers=*,-" + names.CloudNodeLifecycleController},
		"cannot stop machines":     {stopAfterAMinute, "--fence-dead-nodes"},
		"use a positive duration":  {"--stop-silent-nodes-after=-1s", "--fence-dead-nodes"},
		"no machine is ever":       {"--max-stops-per-hour=5", "--fence-dead-nodes"},
	} {
		t.Run(want, func(t *testing.T) {
			withRig(t, func(r *rig) {
				err := r.tryStart(r.parse(stock(), args...))
				if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--stop-silent-nodes-after") {
					r.t.Errorf("got %v", err)
				}
			})
		})
	}
}

func TestTheFlagStopsASilentMachine(t *testing.T) {
	withRig(t, func(r *rig) {
		r.provider = upstream.To(r.cloud)
		r.start(r.parse(stock(), stopAfterAMinute, "--fence-dead-nodes", "--controllers="+names.CloudNodeLifecycleController))
		node := r.cloud.AddInstance(fake.Instance{Name: "a"}).Node()
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionUnknown}}
		node.Status.VolumesAttached = []v1.AttachedVolume{{Name: "data"}}
		r.cluster.Add(node)
		for _, want := range []fake.State{fake.Running, fake.Stopped} {
			pass(50 * time.Second)
			if got := r.cloud.Instance("a").State; got != want {
				r.t.Errorf("the machine is %v, want %v", got, want)
			}
		}
	})
}
