package fake_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

func namedNode(name string) *v1.Node { return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func readNode(t testing.TB, client kubernetes.Interface, name string) *v1.Node {
	t.Helper()
	node, err := client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	wantError(t, err, nil)
	return node
}

func labelNode(t testing.TB, client kubernetes.Interface, name, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{"x":%q}}}`, value)
	_, err := client.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func wantReason(t *testing.T, what string, err error, want metav1.StatusReason) {
	t.Helper()
	if got := apierrors.ReasonForError(err); got != want {
		t.Errorf("%s: got %v, want an error with the reason %s", what, err, want)
	}
}

// delivered spells the events that a watch has ready, and "closed" if it has ended.
func delivered(w watch.Interface) string {
	var events []string
	for {
		synctest.Wait()
		select {
		case event, open := <-w.ResultChan():
			if open {
				events = append(events, fmt.Sprint(event.Type, " ", event.Object.(metav1.Object).GetName()))
				continue
			}
			events = append(events, "closed")
		default:
		}
		return strings.Join(events, ", ")
	}
}

func watchNodes(t *testing.T, client kubernetes.Interface, opts metav1.ListOptions) watch.Interface {
	t.Helper()
	w, err := client.CoreV1().Nodes().Watch(t.Context(), opts)
	wantError(t, err, nil)
	t.Cleanup(w.Stop)
	return w
}

func TestCreateAssignsAnIdentityAndAddKeepsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		given := namedNode("added")
		given.UID, given.CreationTimestamp = "given", metav1.NewTime(time.Now().Add(-time.Hour))
		cluster := fake.NewCluster(given)
		added := readNode(t, cluster, "added")
		wantSame(t, "the added Node", fmt.Sprint(added.UID, " ", time.Since(added.CreationTimestamp.Time)), "given 1h0m0s")

		time.Sleep(1500 * time.Millisecond)
		given.Name, given.GenerateName = "", "node-"
		created, err := cluster.CoreV1().Nodes().Create(t.Context(), given, metav1.CreateOptions{})
		wantError(t, err, nil)
		wantSame(t, "the age, in whole seconds", time.Since(created.CreationTimestamp.Time), 500*time.Millisecond)
		if created.UID == "given" || created.UID == "" || !strings.HasPrefix(created.Name, "node-0") {
			t.Errorf("the created Node has the UID %q and the name %q", created.UID, created.Name)
		}

		_, err = cluster.CoreV1().Nodes().Create(t.Context(), namedNode("added"), metav1.CreateOptions{})
		wantReason(t, "a taken name", err, metav1.StatusReasonAlreadyExists)
		_, err = cluster.CoreV1().Nodes().Create(t.Context(), namedNode(""), metav1.CreateOptions{})
		wantReason(t, "no name", err, metav1.StatusReasonInvalid)
	})
}

func TestStaleWritesFail(t *testing.T) {
	ctx, cluster := t.Context(), fake.NewCluster(namedNode("a"))
	api, stale := cluster.CoreV1().Nodes(), readNode(t, cluster, "a")
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue}
	wantError(t, labelNode(t, cluster, "a", "1"), nil)

	_, err := api.Update(ctx, stale, metav1.UpdateOptions{})
	wantReason(t, "an update of an old version", err, metav1.StatusReasonConflict)
	_, err = nodes.PatchConditions(ctx, cluster, stale, nodes.SameVersion, ready)
	wantReason(t, "a patch of an old version", err, metav1.StatusReasonConflict)
	wantReason(t, "a delete of an old version", api.Delete(ctx, "a", *metav1.NewRVDeletionPrecondition(stale.ResourceVersion)), metav1.StatusReasonConflict)
	_, err = nodes.PatchConditions(ctx, cluster, stale, nodes.SameUID, ready)
	wantError(t, err, nil)

	wantError(t, api.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions(string(stale.UID))), nil)
	cluster.Add(namedNode("a"))
	_, err = nodes.PatchConditions(ctx, cluster, stale, nodes.SameUID, ready)
	wantReason(t, "a patch of a namesake", err, metav1.StatusReasonInvalid)
	wantSame(t, "it counts as stale", nodes.IsStale(err), true)
	stale.ResourceVersion = ""
	_, err = api.Update(ctx, stale, metav1.UpdateOptions{})
	wantReason(t, "an update of a namesake", err, metav1.StatusReasonConflict)
	wantReason(t, "a delete of a namesake", api.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions(string(stale.UID))), metav1.StatusReasonConflict)
}

func TestStatusAndSpecAreWrittenApart(t *testing.T) {
	for patchType, patch := range map[types.PatchType]string{
		types.StrategicMergePatchType: `{"spec":{"unschedulable":true},"status":{"phase":"Running"}}`,
		types.MergePatchType:          `{"spec":{"unschedulable":true},"status":{"phase":"Running"}}`,
		types.JSONPatchType:           `[{"op":"add","path":"/spec/unschedulable","value":true},{"op":"add","path":"/status/phase","value":"Running"}]`,
	} {
		for subresource, want := range map[string]string{"": "true ", "status": "false Running"} {
			node, err := fake.NewCluster(namedNode("a")).CoreV1().Nodes().Patch(t.Context(), "a", patchType, []byte(patch), metav1.PatchOptions{}, subresource)
			wantError(t, err, nil)
			wantSame(t, fmt.Sprint(patchType, " of ", subresource), fmt.Sprint(node.Spec.Unschedulable, " ", node.Status.Phase), want)
		}
	}
}

func TestWritesThatChangeNothingMakeNoVersion(t *testing.T) {
	ctx, cluster := t.Context(), fake.NewCluster(namedNode("a"))
	api, dryRun := cluster.CoreV1().Nodes(), []string{metav1.DryRunAll}
	before := readNode(t, cluster, "a")
	readNode(t, cluster, "a").Spec.Unschedulable = true
	_, err := api.Update(ctx, before, metav1.UpdateOptions{})
	wantError(t, err, nil)
	_, err = api.Patch(ctx, "a", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{DryRun: dryRun})
	wantError(t, err, nil)
	_, err = api.Create(ctx, namedNode("b"), metav1.CreateOptions{DryRun: dryRun})
	wantError(t, err, nil)
	wantError(t, api.Delete(ctx, "a", metav1.DeleteOptions{DryRun: dryRun}), nil)
	for _, patch := range []string{`{`, `{"metadata":{"name":"b"}}`} {
		_, err = api.Patch(ctx, "a", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		wantReason(t, patch, err, metav1.StatusReasonBadRequest)
	}

	list, err := api.List(ctx, metav1.ListOptions{})
	wantError(t, err, nil)
	wantSame(t, "Nodes", list.Items, []v1.Node{*before})
}

func TestAFinalizerHoldsAnObject(t *testing.T) {
	ctx := t.Context()
	api := fake.NewCluster(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "va", Finalizers: []string{"a/hold"}}}).StorageV1().VolumeAttachments()
	wantError(t, api.Delete(ctx, "va", metav1.DeleteOptions{}), nil)
	held, err := api.Get(ctx, "va", metav1.GetOptions{})
	wantError(t, err, nil)
	wantSame(t, "it has a deletion time", held.DeletionTimestamp != nil, true)

	held.Finalizers = []string{"a/hold", "a/new"}
	_, err = api.Update(ctx, held, metav1.UpdateOptions{})
	wantReason(t, "a new finalizer", err, metav1.StatusReasonInvalid)
	held.Finalizers = nil
	_, err = api.Update(ctx, held, metav1.UpdateOptions{})
	wantError(t, err, nil)
	_, err = api.Get(ctx, "va", metav1.GetOptions{})
	wantReason(t, "once released", err, metav1.StatusReasonNotFound)
}

func TestSelectors(t *testing.T) {
	pod := func(namespace, name, node, app string) *v1.Pod {
		return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": app}}, Spec: v1.PodSpec{NodeName: node}}
	}
	cluster := fake.NewCluster(pod("y", "c", "", "db"), pod("x", "b", "n2", "web"), pod("x", "a", "n1", "db"))
	listed := func(namespace string, opts metav1.ListOptions) (names string) {
		list, err := cluster.CoreV1().Pods(namespace).List(t.Context(), opts)
		wantError(t, err, nil)
		for _, pod := range list.Items {
			names += pod.Name
		}
		return names
	}
	wantSame(t, "all", listed("", metav1.ListOptions{}), "abc")
	wantSame(t, "by namespace", listed("x", metav1.ListOptions{}), "ab")
	wantSame(t, "by label", listed("", metav1.ListOptions{LabelSelector: "app=db"}), "ac")
	wantSame(t, "by field", listed("", metav1.ListOptions{FieldSelector: "spec.nodeName!=,metadata.name!=a"}), "b")
	wantError(t, cluster.CoreV1().Pods("x").DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app=db"}), nil)
	wantSame(t, "after deleting a collection", listed("", metav1.ListOptions{}), "bc")
}

func TestAWatchSeesObjectsEnterAndLeaveItsSelector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster(namedNode("a"), namedNode("b"))
		wantError(t, labelNode(t, cluster, "a", "1"), nil)
		w := watchNodes(t, cluster, metav1.ListOptions{LabelSelector: "x in (1,2)"})
		for _, value := range []string{"1", "2", "3", "4"} {
			wantError(t, labelNode(t, cluster, "b", value), nil)
		}
		wantError(t, cluster.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}), nil)
		wantSame(t, "events", delivered(w), "ADDED a, ADDED b, MODIFIED b, DELETED b, DELETED a")
	})
}

func TestAWatchResumesUntilItsVersionIsTooOld(t *testing.T) {
	for name, forget := range map[string]func(*fake.Cluster){
		"compacted": (*fake.Cluster).Compact,
		"overtaken": func(c *fake.Cluster) {
			for i := range 1000 {
				c.Add(namedNode(fmt.Sprint(i)))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := fake.NewCluster(namedNode("a"))
				since := metav1.ListOptions{ResourceVersion: readNode(t, cluster, "a").ResourceVersion}
				cluster.Add(namedNode("b"))
				wantSame(t, "events", delivered(watchNodes(t, cluster, since)), "ADDED b")
				forget(cluster)
				_, err := cluster.CoreV1().Nodes().Watch(t.Context(), since)
				wantReason(t, "resuming", err, metav1.StatusReasonExpired)
			})
		})
	}
}

func TestAWatchKeepsAnyBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		w := watchNodes(t, cluster, metav1.ListOptions{})
		for i := range 3000 {
			cluster.Add(namedNode(fmt.Sprint(i)))
		}
		for i := range 3000 {
			if got := (<-w.ResultChan()).Object.(*v1.Node).Name; got != fmt.Sprint(i) {
				t.Fatalf("event %d is about %s", i, got)
			}
		}
	})
}

func BenchmarkNodeWrites(b *testing.B) {
	cluster := fake.NewCluster(fake.NewCloud(fake.CloudOptions{}).AddInstance(fake.Instance{Name: "a"}).Node("10.244.0.0/24"))
	client := cluster.NewClient()
	b.Run("update", func(b *testing.B) {
		node, err := readNode(b, client, "a"), error(nil)
		for b.Loop() && err == nil {
			node.Spec.Unschedulable = !node.Spec.Unschedulable
			node, err = client.CoreV1().Nodes().Update(b.Context(), node, metav1.UpdateOptions{})
		}
		wantError(b, err, nil)
	})
	b.Run("strategic patch", func(b *testing.B) {
		node, err := readNode(b, client, "a"), error(nil)
		for b.Loop() && err == nil {
			node, err = nodes.PatchConditions(b.Context(), client, node, nodes.SameVersion, v1.NodeCondition{Type: v1.NodeReady, Reason: node.ResourceVersion})
		}
		wantError(b, err, nil)
	})
}

func BenchmarkFiftyThousandNodesReachAnInformer(b *testing.B) {
	for b.Loop() {
		cloud, cluster := fake.NewCloud(fake.CloudOptions{}), fake.NewCluster()
		for range 50_000 {
			cluster.Add(cloud.AddInstance(fake.Instance{}).Node("10.244.0.0/24"))
		}
		factory := informers.NewSharedInformerFactory(cluster, 0)
		cached, stop := factory.Core().V1().Nodes().Informer(), make(chan struct{})
		factory.Start(stop)
		<-cached.HasSyncedChecker().Done()
		wantSame(b, "Nodes", len(cached.GetStore().ListKeys()), 50_000)
		close(stop)
		factory.Shutdown()
	}
}
