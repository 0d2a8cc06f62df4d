package events

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
)

func TestTroubleIsRepeatedWhileItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := record.NewFakeRecorder(100)
		r, stop := Start(t.Context(), Config{Recorder: to})
		defer stop()
		want := func(after time.Duration, want ...string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			var got []string
			for len(to.Events) > 0 {
				got = append(got, <-to.Events)
			}
			if !slices.Equal(got, want) {
				t.Errorf("got the Events %q, want %q", got, want)
			}
		}
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "1"}}
		namesake := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "2"}}

		r.Raise(node, Notice{Reason: "Failed", Message: "request 1"})
		r.Raise(node, Notice{Reason: "Failed", Message: "request 2"})
		r.Note(node, Notice{Topic: "power", Reason: "Stopped", Message: "off"})
		r.Forget(namesake)
		want(0, "Warning Failed request 1", "Normal Stopped off")
		want(RepeatPeriod, "Warning Failed request 2")

		r.Raise(node, Notice{Reason: "Failed", Cause: "denied", Message: "no"})
		want(RepeatPeriod, "Warning Failed no", "Warning Failed no")
		if !r.Clear(node, "") || r.Clear(node, "") {
			t.Error("Clear does not say whether a notice stood")
		}
		want(2 * RepeatPeriod)

		r.Forget(node)
		if len(r.standing.notices) > 0 {
			t.Errorf("a forgotten Node leaves %v", r.standing.notices)
		}
	})
}

func TestARecorderThatHangsHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := record.NewFakeRecorder(0)
		r, stop := Start(t.Context(), Config{Recorder: to})
		var mu sync.Mutex
		mu.Lock()
		for range 3 {
			r.Warning(&v1.Node{}, "Failed", "under a lock")
		}
		mu.Unlock()
		began := time.Now()
		stop()
		if took := time.Since(began); took != flushTimeout {
			t.Errorf("stop took %v, want %v", took, flushTimeout)
		}
		<-to.Events
	})
}
