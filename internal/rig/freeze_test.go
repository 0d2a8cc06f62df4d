package rig_test

import (
	"context"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func play(t *testing.T, story func(*rig.Rig, *v1.Node)) {
	rig.Play(t, fake.CloudOptions{}, func(r *rig.Rig) {
		node := r.Cloud.AddInstance(fake.Instance{Name: "a"}).Node()
		r.Cluster.Add(node)
		story(r, node)
	})
}

func TestAWokenProcessReadsOldReplies(t *testing.T) {
	play(t, func(r *rig.Rig, node *v1.Node) {
		r.Before(fake.Get, "nodes", r.Freeze)
		time.AfterFunc(time.Minute, func() { r.DeleteNode("a") })
		time.AfterFunc(time.Hour, func() { r.Wake(0) })
		r.Takes(time.Hour, time.Hour, func() {
			rig.Must(r.Client.CoreV1().Nodes().Get(r.Context(), "a", metav1.GetOptions{}))
		})

		r.Cloud.Inject(fake.Fault{When: func(fake.Call) bool { r.Freeze(); return false }})
		time.AfterFunc(time.Hour, func() { r.Wake(0) })
		r.Takes(time.Hour, time.Hour, func() {
			req := cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}}
			rig.Must(r.Provider.Capabilities().Instances.LookupInstances(r.Context(), req))
		})
	})
}

func TestAFrozenProcessWritesNothing(t *testing.T) {
	play(t, func(r *rig.Rig, _ *v1.Node) {
		r.Freeze()
		time.AfterFunc(time.Hour, func() { r.Wake(0) })
		go func() { _ = r.Provider.Capabilities().Disks.DetachDisk(r.Context(), cloudprovider.DetachDiskRequest{}) }()
		r.WantError(r.Client.CoreV1().Nodes().Delete(r.Context(), "a", metav1.DeleteOptions{}), nil, "frozen")
		r.Pass(time.Minute)
		r.WantWrites(0)
		r.WantCalls(0)
	})
}

func TestCachesStayStaleAfterWaking(t *testing.T) {
	play(t, func(r *rig.Rig, _ *v1.Node) {
		var nodes rig.Nodes
		r.Start(func(given rig.Nodes) (rig.Controller, error) {
			nodes = given
			nodes.Informer()
			return rig.RunFunc(func(context.Context) error { return nil }), nil
		})
		r.Freeze()
		r.DeleteNode("a")
		r.Pass(time.Hour)
		r.Wake(time.Minute)
		r.Within(time.Minute, time.Minute, "the cache is empty", func() bool {
			return len(nodes.Informer().GetStore().List()) == 0
		})
	})
}
