package clouds_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
)

const (
	// oneByOne is the pace of a client with client-go's usual limit of 20 requests a second.
	oneByOne = 50 * time.Millisecond
	// budget is the most calls for 40 Nodes, however long they take.
	budget = 100
)

func TestFortyNodesOnAWS(t *testing.T) {
	t.Parallel()
	plane, server := controlplane.Start(t), moto.Start(t)
	perNode := []string{"ModifyInstanceAttribute", "CreateRoute"}

	t.Run("waiting when the manager starts", func(t *testing.T) {
		wantFewCalls(t, newCluster(t, plane, clouds.NewAWS(t, server)).join(0), perNode)
	})

	t.Run("arriving one by one", func(t *testing.T) {
		wantFewCalls(t, newCluster(t, plane, clouds.NewAWS(t, server)).join(oneByOne), perNode)
	})

	t.Run("in three tables, and lost", func(t *testing.T) {
		cloud := clouds.NewAWS(t, server)
		cloud.AddTable(t)
		cloud.AddTable(t)
		c := newCluster(t, plane, cloud)
		c.join(oneByOne)
		if creates := cloud.Calls()["CreateRoute"]; creates != size*3 {
			t.Errorf("%d routes were created, want one for each Node in each table", creates)
		}
		c.lose()
		if deletes := cloud.Calls()["DeleteRoute"]; deletes != 5*3 {
			t.Errorf("%d routes were deleted, want those of five Nodes from three tables", deletes)
		}
	})
}

func TestFortyNodesOnGCE(t *testing.T) {
	t.Parallel()
	plane := controlplane.Start(t)
	perNode := []string{"routes.insert", "operations.wait"}

	t.Run("waiting when the manager starts", func(t *testing.T) {
		wantFewCalls(t, newCluster(t, plane, newGCE(t)).join(0), perNode)
	})

	t.Run("arriving one by one, and lost", func(t *testing.T) {
		cloud := newGCE(t)
		c := newCluster(t, plane, cloud)
		wantFewCalls(t, c.join(oneByOne), perNode)
		c.lose()
		if deletes := cloud.Calls()["routes.delete"]; deletes != 5 {
			t.Errorf("%d routes were deleted, want those of five Nodes", deletes)
		}
	})
}

// newGCE makes each write an operation that has to be awaited.
func newGCE(t testing.TB) clouds.GCE {
	cloud := clouds.NewGCE(t)
	cloud.Server.Behave(gceserver.Behavior{OperationTime: time.Second})
	return cloud
}

// wantFewCalls wants one of each perNode call for each Node, and the budget in all.
func wantFewCalls(t *testing.T, j joining, perNode []string) {
	t.Helper()
	t.Logf("%d calls in %v: %v", j.total(), j.took.Round(time.Millisecond), j.calls)
	for _, call := range perNode {
		if j.calls[call] != size {
			t.Errorf("%s was called %d times, want once for each Node", call, j.calls[call])
		}
	}
	if j.total() > budget {
		t.Errorf("%d calls, want at most %d", j.total(), budget)
	}
}
