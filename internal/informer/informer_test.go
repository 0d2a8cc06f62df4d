package informer_test

import (
	"testing"
	"testing/synctest"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
)

func TestCachesHoldOnlyWhatIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster(
			&coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Name: "a", Namespace: v1.NamespaceNodeLease, Labels: map[string]string{"team": "blue"}},
				Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("a"), RenewTime: new(metav1.NowMicro())},
			},
			&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "leader", Namespace: metav1.NamespaceSystem}},
			&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "bound", Namespace: "default"}, Spec: v1.PodSpec{NodeName: "a"}},
			&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pending", Namespace: "default"}})
		w := informer.NewWatch(t.Context())
		defer w.Stop()
		leases, pods := informer.Leases(w, cluster), informer.Pods(w, cluster)
		w.Sync()

		if got := pods.List(); len(got) != 1 || got[0].Node != "a" {
			t.Errorf("got the Pods %v, want only the one that is bound", got)
		}
		if got := leases.List(); len(got) != 1 || got[0].Labels != nil {
			t.Errorf("got the Leases %v, want only the Node's, trimmed", got)
		}
		live, err := cluster.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(t.Context(), "a", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if informer.CachedBeat(leases, "a") != informer.BeatOf(live) || informer.CachedBeat(leases, "b") != (informer.Beat{}) {
			t.Error("a cached Beat differs from the live one")
		}
	})
}
