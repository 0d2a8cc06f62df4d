package informer_test

import (
	"context"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// The bubble fails the test if the informer outlives its last user.
func TestAnInformerIsSharedAndOutlastsItsFirstUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		client := cluster.NewClient()
		shared := informer.WithSet(t.Context(), &informer.Set{})
		watch := func(ctx context.Context, seen *int) *informer.Watch {
			w := informer.NewWatch(ctx)
			informer.OnChange(w, informer.Pods(w, client), func(_, _ *informer.Pod) { *seen++ })
			if !w.Sync() {
				t.Fatal(w.Err())
			}
			return w
		}
		var seenByFirst, seenBySecond int
		brief, end := context.WithCancel(shared)
		first, second := watch(brief, &seenByFirst), watch(shared, &seenBySecond)
		defer second.Stop()
		end()
		first.Stop()

		cluster.Add(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", Namespace: "default"}, Spec: v1.PodSpec{NodeName: "a"}})
		synctest.Wait()
		if seenByFirst != 0 || seenBySecond != 1 {
			t.Errorf("the stopped watch saw %d changes and the other %d, want 0 and 1", seenByFirst, seenBySecond)
		}
		if got := client.RequestCount(fake.Watch); got != 1 {
			t.Errorf("Pods were watched %d times, want once", got)
		}
	})
}
