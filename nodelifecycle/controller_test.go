package nodelifecycle_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

var errForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no rule allows it"))

type cloudWithoutInstances struct{ cloudprovider.CloudProvider }

func (cloudWithoutInstances) Name() string { return "bare" }

func (cloudWithoutInstances) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{}
}

// newUnstarted returns a controller whose Node informer nobody starts.
func newUnstarted(client kubernetes.Interface, opts nodelifecycle.Options) (*nodelifecycle.Controller, error) {
	return nodelifecycle.New(client, informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes(), opts)
}

func TestNewNamesTheBadOption(t *testing.T) {
	type policy = nodelifecycle.EvictionPolicy
	for want, opts := range map[string]nodelifecycle.Options{
		"GracePeriod is -1s":           {GracePeriod: -s},
		"StartupGracePeriod is -1s":    {StartupGracePeriod: -s},
		"AskCloudAfter is -1s":         {AskCloudAfter: -s},
		"Workers is -1":                {Workers: -1},
		"empty type":                   {Conditions: []v1.NodeConditionType{""}},
		"NetworkUnavailable":           {Conditions: []v1.NodeConditionType{v1.NodeNetworkUnavailable}},
		"Eviction.Rate is NaN":         {Eviction: &policy{Rate: math.NaN()}},
		"SecondaryRate is -1":          {Eviction: &policy{SecondaryRate: -1}},
		"LargeClusterSize is -1":       {Eviction: &policy{LargeClusterSize: -1}},
		"UnhealthyZoneThreshold is -1": {Eviction: &policy{UnhealthyZoneThreshold: -1}},
		`"bare" lacks the Instances`:   {Cloud: cloudWithoutInstances{}},
	} {
		_, err := newUnstarted(fake.NewCluster(), opts)
		if err == nil || !strings.Contains(err.Error(), want) ||
			errors.Is(err, errors.ErrUnsupported) != (opts.Cloud != nil) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := nodelifecycle.New(nil, nil, nodelifecycle.Options{}); err == nil {
		t.Error("got a controller with no client")
	}
}

func TestRunNamesTheMissingRuleAndOnlyOneThatItNeeds(t *testing.T) {
	for _, tc := range []struct {
		verb                  fake.Verb
		resource, subresource string
		opts                  nodelifecycle.Options
		want                  string
	}{
		{
			verb: fake.Get, resource: "leases",
			want: `{apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get"]}`,
		},
		{verb: fake.List, resource: "leases", want: `["leases"], verbs: ["list"]`},
		{verb: fake.Watch, resource: "leases", want: `["leases"], verbs: ["watch"]`},
		{verb: fake.List, resource: "pods", want: `{apiGroups: [""], resources: ["pods"], verbs: ["list"]}`},
		{verb: fake.Watch, resource: "pods", want: `["pods"], verbs: ["watch"]`},
		{verb: fake.Get, resource: "nodes", want: `["nodes"], verbs: ["get"]`},
		{verb: fake.Patch, resource: "pods", subresource: "status", want: `["pods/status"], verbs: ["patch"]`},
		{verb: fake.Patch, resource: "nodes", subresource: "status", want: `["nodes/status"], verbs: ["patch"]`},
		{verb: fake.Patch, resource: "nodes", opts: manageTaints, want: `["nodes"], verbs: ["patch"]`},
		{verb: fake.Patch, resource: "nodes"},
		{verb: fake.Patch, resource: "nodes", subresource: "status", opts: nodelifecycle.Options{DryRun: true}},
	} {
		simulate(t, func(w *healthRig) {
			w.Client.Inject(fake.APIFault{Err: errAway, For: 20 * s})
			w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{tc.verb}, Resource: tc.resource, Err: errForbidden,
				When: func(r fake.Request) bool { return r.Subresource == tc.subresource }})
			controller, err := newUnstarted(w.Client, tc.opts)
			w.Check(err)
			ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
			defer cancel()
			err = controller.Run(ctx)
			if tc.want == "" {
				w.Check(err)
			} else if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), tc.want) ||
				strings.Count(err.Error(), "RBAC") != 1 {
				t.Errorf("got %v, want an error that names %s alone", err, tc.want)
			}
		})
	}
}
