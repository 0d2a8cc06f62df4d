package rig

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
)

// FindNode returns a Node, or nil.
func (r *Rig) FindNode(name string) *v1.Node {
	node, err := r.Cluster.CoreV1().Nodes().Get(r.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return node
}

// Node returns a Node that must exist.
func (r *Rig) Node(name string) *v1.Node {
	r.Helper()
	node := r.FindNode(name)
	if node == nil {
		r.Fatalf("there is no Node %s\n%v", name, r.Events)
	}
	return node
}

// EditNode changes a Node's spec, status or both, as another component would.
func (r *Rig) EditNode(name string, edit func(*v1.Node)) {
	r.Helper()
	before, nodes := r.Node(name), r.Cluster.CoreV1().Nodes()
	node := before.DeepCopy()
	edit(node)
	node.ResourceVersion = Must(nodes.Update(r.Context(), node, metav1.UpdateOptions{})).ResourceVersion
	// A needless second write could lose a race with the controller's reaction to the first.
	if !reflect.DeepEqual(node.Status, before.Status) {
		Must(nodes.UpdateStatus(r.Context(), node, metav1.UpdateOptions{}))
	}
}

// DeleteNode deletes a Node that must exist.
func (r *Rig) DeleteNode(name string) {
	r.Helper()
	r.Check(r.Cluster.CoreV1().Nodes().Delete(r.Context(), name, metav1.DeleteOptions{}))
}

// RenewLease renews a Node's Lease, which it creates if need be.
func (r *Rig) RenewLease(name string) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: v1.NamespaceNodeLease}}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	leases := r.Cluster.CoordinationV1().Leases(v1.NamespaceNodeLease)
	if _, err := leases.Update(context.Background(), lease, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
		r.Cluster.Add(lease)
	}
}

// Before runs f once, just ahead of the controller's next such request.
func (r *Rig) Before(verb fake.Verb, resource string, f func()) {
	once := sync.OnceFunc(f)
	r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{verb}, Resource: resource, When: func(fake.Request) bool {
		once()
		return false
	}})
}

// StallWatch holds back the events of the controller's watches of a resource.
func (r *Rig) StallWatch(resource string, d time.Duration) {
	r.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Hang: true, For: d})
}

// Names returns prefix0, prefix1 and so on.
func Names(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}
