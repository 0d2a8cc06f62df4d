// Package fake_test holds the in-memory cluster to what a real API server does.
package fake_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

func TestTheInMemoryClusterAnswersLikeARealServer(t *testing.T) {
	want := transcript(t, controlplane.Start(t).Client.CoreV1().Nodes())
	if diff := cmp.Diff(want, transcript(t, fake.NewCluster().CoreV1().Nodes())); diff != "" {
		t.Errorf("-real +in-memory:\n%s", diff)
	}
}

// script makes requests about the Node a, and notes how each ends.
type script struct {
	ctx   context.Context
	api   typedv1.NodeInterface
	lines []string
}

func (s *script) node() *v1.Node {
	node, err := s.api.Get(s.ctx, "a", metav1.GetOptions{})
	if err != nil {
		return &v1.Node{}
	}
	return node
}

func (s *script) note(what string, request func() error) {
	before := s.node()
	err := request()
	after := s.node()
	outcome := string(apierrors.ReasonForError(err))
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) {
		outcome += " " + status.ErrStatus.Details.Causes[0].Field
	}
	s.lines = append(s.lines, fmt.Sprintf("%s: error=%q written=%t %s", what, outcome, after.ResourceVersion != before.ResourceVersion, describe(after)))
}

func describe(node *v1.Node) string {
	return fmt.Sprintf("name=%q labels=%v cordoned=%t kernel=%q finalizers=%v deleting=%t",
		node.Name, node.Labels, node.Spec.Unschedulable, node.Status.NodeInfo.KernelVersion, node.Finalizers, node.DeletionTimestamp != nil)
}

func (s *script) create() {
	s.note("create", func() error {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{KernelVersion: "0"}}}
		_, err := s.api.Create(s.ctx, node, metav1.CreateOptions{})
		return err
	})
}

func (s *script) update(what string, node *v1.Node) {
	s.note("update "+what, func() error {
		_, err := s.api.Update(s.ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (s *script) patch(what, patch string, subresource ...string) {
	s.note("patch "+what, func() error {
		_, err := s.api.Patch(s.ctx, "a", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
		return err
	})
}

func (s *script) delete(what string, opts *metav1.DeleteOptions) {
	s.note("delete "+what, func() error { return s.api.Delete(s.ctx, "a", *opts) })
}

func transcript(t *testing.T, api typedv1.NodeInterface) []string {
	s := &script{ctx: t.Context(), api: api}
	s.create()
	s.create()
	first := s.node()
	s.patch("the object", `{"metadata":{"labels":{"x":"1"}},"spec":{"unschedulable":true},"status":{"nodeInfo":{"kernelVersion":"1"}}}`)
	s.patch("its status", `{"metadata":{"labels":{"x":"2"}},"spec":{"unschedulable":false},"status":{"nodeInfo":{"kernelVersion":"2"}}}`, "status")
	s.patch("nothing new", `{"metadata":{"labels":{"x":"2"}}}`)
	s.patch("out of the selector", `{"metadata":{"labels":{"x":null}}}`)
	s.patch("an old version", fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"labels":{"x":"3"}}}`, first.ResourceVersion))
	s.update("an old version", first)
	s.delete("an old version", metav1.NewRVDeletionPrecondition(first.ResourceVersion))

	s.patch("a finalizer in", `{"metadata":{"labels":{"x":"4"},"finalizers":["ccmkit.io/one"]}}`)
	s.delete("with a finalizer", &metav1.DeleteOptions{})
	s.delete("again", &metav1.DeleteOptions{})
	s.patch("another finalizer in", `{"metadata":{"finalizers":["ccmkit.io/two"]}}`)
	s.patch("the finalizer out", `{"metadata":{"finalizers":null}}`)
	s.patch("what is gone", `{}`)
	s.update("what is gone", first)

	s.create()
	s.patch("a namesake", fmt.Sprintf(`{"metadata":{"uid":%q}}`, first.UID))
	s.patch("a namesake's status", fmt.Sprintf(`{"metadata":{"uid":%q}}`, first.UID), "status")
	s.patch("a namesake at a version", fmt.Sprintf(`{"metadata":{"uid":%q,"resourceVersion":%q}}`, first.UID, first.ResourceVersion))
	s.update("a namesake", &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: first.UID}})
	s.delete("a namesake", metav1.NewPreconditionDeleteOptions(string(first.UID)))
	s.patch("the last label", `{"metadata":{"labels":{"x":"last"}}}`)
	return append(s.lines, replay(t, api, first.ResourceVersion)...)
}

// replay returns the events of labelled Nodes after a version, up to the last label.
func replay(t *testing.T, api typedv1.NodeInterface, since string) (lines []string) {
	w, err := api.Watch(t.Context(), metav1.ListOptions{ResourceVersion: since, LabelSelector: "x"})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Stop()
	defer time.AfterFunc(process.Patience, w.Stop).Stop()
	for event := range w.ResultChan() {
		node, ok := event.Object.(*v1.Node)
		if !ok {
			t.Fatalf("the watch failed: %v", event.Object)
		}
		if lines = append(lines, fmt.Sprint(event.Type, " ", describe(node))); node.Labels["x"] == "last" {
			return lines
		}
	}
	t.Fatalf("the watch ended after %q", lines)
	return nil
}
