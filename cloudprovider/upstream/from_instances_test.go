package upstream_test

import (
	"context"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
)

func wantStatus(t *testing.T, cloud *untidy, opts upstream.Options, nodes []*v1.Node, want cloudprovider.InstanceStatus) {
	t.Helper()
	instances := upstream.From(cloud, opts).Capabilities().Instances
	got, err := instances.LookupInstances(t.Context(), cloudprovider.LookupInstancesRequest{Nodes: nodes})
	diff := cmp.Diff([]cloudprovider.InstanceStatus{want}, got, cmpopts.EquateErrors(), cmpopts.IgnoreFields(want, "Detail"))
	if err != nil || diff != "" {
		t.Errorf("%v (-want +got)\n%s", err, diff)
	}
}

func TestRefineSaysWhatUpstreamCannot(t *testing.T) {
	type status = cloudprovider.InstanceStatus
	down := untidy{exists: true, down: true}
	for name, tc := range map[string]struct {
		cloud  untidy
		change func(*status)
		want   status
	}{
		"terminated":       {untidy{}, func(s *status) { s.Terminated = true }, status{State: cloudprovider.InstanceGone, Terminated: true}},
		"another region's": {untidy{}, func(s *status) { s.State = cloudprovider.InstanceForeign }, status{State: cloudprovider.InstanceForeign}},
		"stopped for good": {down, func(s *status) { s.MayResume = false }, status{State: cloudprovider.InstanceStopped}},
		"nothing to add":   {untidy{}, func(*status) {}, status{State: cloudprovider.InstanceGone, MayBeForeign: true}},
		"its own failure":  {untidy{}, func(s *status) { s.Terminated, s.Err = true, io.EOF }, status{Err: io.EOF}},
		"a running one is not asked about": {
			untidy{exists: true}, func(s *status) { s.Err = io.EOF }, status{State: cloudprovider.InstancePresent},
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantStatus(t, &tc.cloud, upstream.Options{Refine: func(_ context.Context, node *v1.Node, s status) status {
				if node.Name != "a" {
					t.Errorf("Refine got the Node %s", node.Name)
				}
				tc.change(&s)
				return s
			}}, nodeA(), tc.want)
		})
	}
}

func TestFailedShutdownCallDoesNotSayThatAStoppedMachineRuns(t *testing.T) {
	nodes := nodeA()
	nodes[0].Spec.Taints = []v1.Taint{{Key: api.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule}}
	wantStatus(t, &untidy{exists: true, downErr: io.EOF}, upstream.Options{}, nodes, cloudprovider.InstanceStatus{Err: io.EOF})
}
