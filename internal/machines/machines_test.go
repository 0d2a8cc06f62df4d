package machines_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// world has the new Nodes a and b, and the clients of two controllers.
type world struct {
	*rig.Rig
	a, b     *v1.Node
	one, two *machines.Client
}

func play(t *testing.T, story func(w world)) {
	rig.Play(t, fake.CloudOptions{}, func(r *rig.Rig) {
		w := world{
			Rig: r, a: r.Cloud.AddInstance(fake.Instance{Name: "a"}).Node(),
			b: r.Cloud.AddInstance(fake.Instance{Name: "b"}).Node(),
		}
		w.a.CreationTimestamp, w.b.CreationTimestamp = metav1.Now(), metav1.Now()
		wrapped, store := rig.Must(cloudprovider.Wrap(r.Cloud, cloudprovider.WrapOptions{})), informer.StoreOf(w.a, w.b)
		w.one, w.two = machines.New(wrapped, store, 0), machines.New(wrapped, store, 0)
		story(w)
	})
}

func (w world) want(what string, holds bool) {
	w.Helper()
	if !holds {
		w.Errorf("not so: %s", what)
	}
}

// askBoth asks about both Nodes at once, and returns the answer about a.
func (w world) askBoth() (answer machines.Answer) {
	var asking sync.WaitGroup
	asking.Go(func() { answer = w.one.Status(w.Context(), w.a) })
	asking.Go(func() { w.one.Status(w.Context(), w.b) })
	asking.Wait()
	return answer
}

func TestAnswersShareACallAndAreDatedFromItsStart(t *testing.T) {
	play(t, func(w world) {
		w.Cloud.Inject(fake.Fault{Latency: 5 * time.Second})
		answer := w.askBoth()
		w.WantCalls(1)
		w.want("it is 5 s old on arrival",
			answer.State == cloudprovider.InstancePresent && time.Since(answer.AskedAt) == 5*time.Second)
	})
}

func TestControllersShareAnswersThatAreRecentEnough(t *testing.T) {
	play(t, func(w world) {
		before := time.Now()
		first := w.one.Status(w.Context(), w.a)
		w.want("the answer is shared", w.two.StatusSince(w.Context(), w.a, before) == first)
		w.WantCalls(1)
		w.two.StatusSince(w.Context(), w.a, first.AskedAt)
		w.WantCalls(2)
	})
}

func TestMemoryIsOfOneNodeAndOneMachine(t *testing.T) {
	play(t, func(w world) {
		w.one.Status(w.Context(), w.a)
		namesake, moved := w.a.DeepCopy(), w.a.DeepCopy()
		namesake.UID, moved.Spec.ProviderID = "another", "fake:///another"
		w.want("a was found", w.two.WasFound(w.a))
		w.want("its namesake was not", !w.two.WasFound(namesake) && w.two.Latest(namesake) == machines.Answer{})
		w.want("another machine was not", !w.two.WasFound(moved))

		w.one.NodeChanged(w.a, nil)
		w.want("a is forgotten, and its scheme is not", !w.two.WasFound(w.a) && w.two.FoundScheme("fake://"))
	})
}

func TestNothingIsKeptOfAHealthyOldNode(t *testing.T) {
	play(t, func(w world) {
		w.one.Status(w.Context(), w.a)
		w.Pass(6 * time.Minute)
		w.two.Addresses(w.Context(), w.a)
		w.want("no record is left", !w.one.WasFound(w.a) && w.one.Latest(w.a) == machines.Answer{})
	})
}

func TestAFindingIsKeptForAsLongAsAControllerNeedsIt(t *testing.T) {
	play(t, func(w world) {
		w.one.ExtendYouth(time.Hour)
		w.Pass(50 * time.Minute)
		w.two.Addresses(w.Context(), w.a)
		w.want("a was found", w.one.WasFound(w.a))
	})
}

func TestOnlyAMachineThatIsSeenCountsAsFound(t *testing.T) {
	play(t, func(w world) {
		w.Cloud.SetAddresses("a")
		w.one.Describe(w.Context(), w.a)
		w.Cloud.SetState("b", fake.Vanished)
		w.one.Status(w.Context(), w.b)
		w.want("nothing was found", !w.one.FoundAny())
	})
}

func TestListenerHearsOfEveryKindOfLookup(t *testing.T) {
	play(t, func(w world) {
		w.Cloud.SetState("a", fake.Vanished)
		w.Cloud.SetState("b", fake.Terminated)
		w.one.Addresses(w.Context(), w.a)
		var heard []string
		stop := w.two.OnMissing(func(node string) { heard = append(heard, node) })
		w.one.Status(w.Context(), w.b)
		stop()
		w.one.Status(w.Context(), w.b)
		w.want("it heard of a and b, once each", slices.Equal(heard, []string{"a", "b"}))
	})
}

func TestNodeThatSpoilsItsCallIsIsolated(t *testing.T) {
	namesB := func(c fake.Call) bool { return slices.Contains(c.Targets, "b") }
	for tries, fault := range map[int]fake.Fault{
		1: {Hang: true, When: namesB}, 5: {Err: errors.New("malformed ID"), When: namesB},
	} {
		play(t, func(w world) {
			w.Cloud.Inject(fault)
			for range tries {
				w.want("the shared call fails", w.askBoth().Err != nil)
			}
			for range 3 {
				w.want("a is answered", w.askBoth().Err == nil)
			}
		})
	}
}

func TestDeadlineGrowsForASlowProvider(t *testing.T) {
	play(t, func(w world) {
		w.Cloud.Inject(fake.Fault{Latency: 45 * time.Second})
		w.Takes(30*time.Second, 31*time.Second, func() {
			w.WantError(w.one.Status(w.Context(), w.a).Err, context.DeadlineExceeded)
		})
		w.Check(w.one.Status(w.Context(), w.a).Err)
		w.Check(w.one.Status(w.Context(), w.a).Err)
	})
}

func TestAStatusThatSaysNothingHasAnError(t *testing.T) {
	for _, state := range []cloudprovider.InstanceState{cloudprovider.InstanceUnknown, 99} {
		play(t, func(w world) {
			w.Cloud.Inject(fake.Fault{Answer: &cloudprovider.InstanceStatus{State: state}})
			answer := w.one.Status(w.Context(), w.a)
			w.want("it is unknown, with an error", answer.State == cloudprovider.InstanceUnknown && answer.Err != nil)
		})
	}
}
