package cloudnode_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
)

// An upstream provider's answers change in this way when a Node joins between them.
func TestSchemeThatIsLearntBetweenTheAnswersDelaysNoDeletion(t *testing.T) {
	play(t, func(w *world) {
		w.add("witness", fake.Running)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(time.Second)
		w.answer("a", maybeForeign, notFound)
		w.add("a", fake.Running, readiness(v1.ConditionUnknown))
		w.deletedWithin(15*time.Second, 17*time.Second, "a")
	})
}
