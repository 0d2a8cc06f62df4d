package events

import (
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

// The bubble fails the test if a goroutine outlives it.
func TestAFirstEventAfterStopLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, stop := Start(t.Context(), Config{Client: fake.NewSimpleClientset(), Component: "test"})
		stop()
		recorder.Warning(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, "Failed", "late")
	})
}
