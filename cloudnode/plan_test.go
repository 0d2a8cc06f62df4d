package cloudnode_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func observed(status cloudprovider.InstanceStatus, edits ...edit) cloudnode.Observation {
	node := &v1.Node{Spec: v1.NodeSpec{ProviderID: "fake:///i-1"}}
	for _, edit := range append([]edit{aged(hour), silent}, edits...) {
		edit(node)
	}
	return cloudnode.Observation{Node: node, Instance: status}
}

// fencedAgo writes the fence as it is stored, which every later release must know.
func fencedAgo(ago time.Duration) edit {
	return func(n *v1.Node) {
		at := metav1.NewTime(time.Now().Add(-ago).Truncate(second))
		n.Annotations = map[string]string{"ccmkit.io/fenced-at": at.UTC().Format(time.RFC3339)}
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{
			Key: outOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute, TimeAdded: &at,
		})
	}
}

// inDoubt writes the doubt as it is stored.
func inDoubt(n *v1.Node) {
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, "ccmkit.io/provider-id-in-doubt", "2000-01-01T00:00:00Z")
}

func silentFor(d time.Duration) edit {
	return func(n *v1.Node) { n.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-d)) }
}

func TestPlanLifecycle(t *testing.T) {
	type all = []cloudnode.Observation
	with := func(o cloudnode.Observation, more cloudnode.Observation) cloudnode.Observation {
		more.Node, more.Instance = o.Node, o.Instance
		return more
	}
	off := tainted(shutdown, "", v1.TaintEffectNoSchedule)
	robot := providerID("robot://1")
	oneAtATime := cloudnode.LifecycleOptions{Fence: true, MaxDraining: 1}
	for name, tc := range map[string]struct {
		opts     cloudnode.LifecycleOptions
		observed all
		want     []string
	}{
		"nothing to do": {
			observed: all{observed(terminated, ready), observed(present), observed(stopped, off)},
			want:     []string{"None Ready", "None Running", "None Stopped"},
		},
		"taints": {
			observed: all{observed(stopped), observed(present, ready, off)},
			want:     []string{"Taint Stopped", "Untaint Ready"},
		},
		"the right cloud": {
			observed: all{
				observed(notFound, ready), observed(present, ready), observed(notFound), observed(notFound, fresh),
				observed(notFound, aged(minute)),
			},
			want: []string{"None Ready", "None Ready", "Delete NotFound", "Delete NotFound", "HoldDeletion Young"},
		},
		"the wrong cloud": {
			observed: all{observed(notFound, ready), observed(notFound)},
			want:     []string{"None Ready", "HoldDeletion ReadyNodesNotFound"},
		},
		"no Ready Node": {
			observed: all{observed(notFound), observed(notFound), observed(terminated)},
			want:     []string{"Delete NotFound", "HoldDeletion Unwitnessed", "Delete Terminated"},
		},
		"no machine found at all": {
			observed: all{observed(notFound), observed(notFound, fresh)},
			want:     []string{"HoldDeletion ReadyNodesNotFound", "HoldDeletion ReadyNodesNotFound"},
		},
		"no Leases": {
			observed: all{
				observed(present, ready),
				with(observed(notFound, notReady), cloudnode.Observation{LeaseUnread: true}),
				with(observed(notFound), cloudnode.Observation{LeaseUnread: true}),
			},
			want: []string{"None Ready", "HoldDeletion LeaseUnreadable", "Delete NotFound"},
		},
		"a provider ID in doubt": {
			opts: cloudnode.LifecycleOptions{Fence: true},
			observed: all{
				with(observed(terminated, ready), cloudnode.Observation{Heartbeating: true}),
				observed(terminated, inDoubt, silentFor(minute)),
				observed(terminated, inDoubt, silentFor(hour)),
				observed(stopped, inDoubt),
			},
			want: []string{
				"HoldDeletion Heartbeating", "HoldDeletion Heartbeating", "Delete Terminated", "Fence Stopped",
			},
		},
		"no provider ID, and no other Node": {
			observed: all{observed(terminated, providerID(""))}, want: []string{"Skip Foreign"},
		},
		"a machine that runs again": {observed: all{observed(present, off)}, want: []string{"Untaint Running"}},
		"doubt": {
			observed: all{
				observed(cloudprovider.InstanceStatus{
					State: cloudprovider.InstanceGone, Terminated: true, Err: errors.New("oops"),
				}),
				observed(cloudprovider.InstanceStatus{State: 99}),
				with(observed(terminated), cloudnode.Observation{Heartbeating: true}),
			},
			want: []string{"HoldDeletion LookupFailed", "HoldDeletion LookupFailed", "HoldDeletion Heartbeating"},
		},
		"others' Nodes": {
			opts: cloudnode.LifecycleOptions{ExcludeNodes: labels.SelectorFromSet(labels.Set{"keep": "yes"})},
			observed: all{
				observed(terminated, labeled("keep", "yes")), observed(maybeForeign, robot),
				observed(notFound, providerID("")),
			},
			want: []string{"Skip Excluded", "Skip Foreign", "Skip Foreign"},
		},
		"a scheme that was found": {
			opts:     cloudnode.LifecycleOptions{ExcludeNodes: labels.Everything()},
			observed: all{observed(maybeForeign, robot), observed(present, ready, robot)},
			want:     []string{"Delete NotFound", "None Ready"},
		},
		"fencing": {
			opts:     oneAtATime,
			observed: all{observed(terminated), observed(stopped, off), observed(terminated), observed(notFound)},
			want:     []string{"Fence Terminated", "HoldFence TooManyDraining", "Delete Terminated", "Delete NotFound"},
		},
		"fenced": {
			opts: oneAtATime,
			observed: all{
				with(observed(terminated, fencedAgo(minute)), cloudnode.Observation{Attachments: 1}),
				with(observed(terminated, fencedAgo(hour)), cloudnode.Observation{Attachments: 1}),
				with(observed(present, ready, fencedAgo(hour)), cloudnode.Observation{EvictedPods: 1}),
				with(observed(present, ready, fencedAgo(hour)), cloudnode.Observation{Attachments: 1}),
				observed(stopped, off),
			},
			want: []string{
				"HoldDeletion Draining", "Delete Terminated", "HoldUnfence Draining", "Unfence Ready",
				"HoldFence TooManyDraining",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, d := range rig.Must(cloudnode.PlanLifecycle("fake", tc.observed, tc.opts, time.Now())) {
				got = append(got, fmt.Sprintf("%s %s", d.Action, d.Reason))
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got  %q\nwant %q", got, tc.want)
			}
		})
	}
}
