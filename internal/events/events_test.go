package events

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestADecisionSurvivesAFloodInTheSameInstant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		recorder, stop := Start(t.Context(), Config{Client: client, Component: "test", DryRun: true})
		defer stop()
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		for range 50 {
			recorder.Warning(node, "Failed", "again")
		}
		recorder.Warning(node, "Deleting", "100%s\n"+strings.Repeat("x", 5000))
		synctest.Wait()

		list, err := client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		messages := map[string]string{}
		for _, event := range list.Items {
			messages[event.Reason] = event.Message
		}
		if got := messages["Deleting"]; len(list.Items) != 2 || !strings.HasPrefix(got, "(dry run) 100%s x") || len(got) > maxMessage {
			t.Errorf("got %d Events with the messages %q", len(list.Items), messages)
		}
	})
}

func TestChurnDoesNotPushOutARepeatedWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		recorder, stop := Start(t.Context(), Config{Client: client, Component: "test"})
		defer stop()
		node := func(i int) *v1.Node { return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)}} }
		const visitors = 2 * rememberedNormals
		for range 2 {
			for i := range visitors {
				recorder.Warning(node(i), "Failed", "again")
				recorder.Normal(node(i), "Synced", "fine")
			}
			synctest.Wait()
		}

		list, err := client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		objects := map[string]int{}
		for _, event := range list.Items {
			objects[event.Reason]++
		}
		if objects["Failed"] != visitors || objects["Synced"] != 2*visitors {
			t.Errorf("got the Event objects %v, want each Warning merged and each Normal Event forgotten", objects)
		}
	})
}

// The bubble fails the test if a goroutine outlives it.
func TestAFirstEventAfterStopLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, stop := Start(t.Context(), Config{Client: fake.NewSimpleClientset(), Component: "test"})
		stop()
		recorder.Warning(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, "Failed", "late")
	})
}
