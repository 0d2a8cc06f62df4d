package fake_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/fake"
)

func TestWhatAFaultDoesToARequest(t *testing.T) {
	for name, tc := range map[string]struct {
		fault fake.APIFault
		err   error
		took  time.Duration
		label string
	}{
		"error":            {fake.APIFault{Verbs: fake.Writes(), Resource: "nodes", Name: "a", Err: errInjected}, errInjected, 0, ""},
		"lost reply":       {fake.APIFault{Err: errInjected, AfterEffect: true}, errInjected, 0, "1"},
		"latency":          {fake.APIFault{Latency: time.Second}, nil, time.Second, "1"},
		"hang":             {fake.APIFault{Hang: true, For: time.Minute}, nil, time.Minute, "1"},
		"another verb":     {fake.APIFault{Verbs: []fake.Verb{fake.Update}, Err: errInjected}, nil, 0, "1"},
		"another resource": {fake.APIFault{Resource: "pods", Err: errInjected}, nil, 0, "1"},
		"another object":   {fake.APIFault{Name: "b", Err: errInjected}, nil, 0, "1"},
		"only status":      {fake.APIFault{When: func(r fake.Request) bool { return r.Subresource == "status" }, Err: errInjected}, nil, 0, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := fake.NewCluster(namedNode("a"))
				client := cluster.NewClient()
				client.Inject(tc.fault)
				wantError(t, labelNode(t, client, "a", "1"), tc.err)
				wantSame(t, "label", readNode(t, cluster, "a").Labels["x"], tc.label)

				wantSame(t, "counts", []int{client.RequestCount(), client.RequestCount(fake.Get), len(client.Requests(fake.Patch))}, []int{1, 0, 1})
				r := client.Requests()[0]
				wantSame(t, "request", fmt.Sprintf("%s %s/%s %v", r.Verb, r.Resource, r.Name, r.End.Sub(r.Start)), "patch nodes/a "+tc.took.String())
				wantError(t, r.Err, tc.err)
				client.ResetRequests()
				wantSame(t, "after a reset", client.RequestCount()+len(client.Requests()), 0)
			})
		})
	}
}

func TestWhenCanRaceARequest(t *testing.T) {
	cluster := fake.NewCluster(namedNode("a"))
	client := cluster.NewClient()
	client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Update}, Times: 1, When: func(r fake.Request) bool {
		return labelNode(t, client, r.Name, time.Now().String()) == nil
	}})
	_, err := client.CoreV1().Nodes().Update(t.Context(), readNode(t, client, "a"), metav1.UpdateOptions{})
	wantReason(t, "the raced update", err, metav1.StatusReasonConflict)
	_, err = client.CoreV1().Nodes().Update(t.Context(), readNode(t, client, "a"), metav1.UpdateOptions{})
	wantError(t, err, nil)
}

func TestALimiterMakesOnlyItsRequestsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewCluster(namedNode("a")).NewClient()
		client.Inject(fake.APIFault{Resource: "nodes", Limiter: rate.NewLimiter(20, 30)})
		start := time.Now()
		var requests sync.WaitGroup
		for range 130 {
			requests.Go(func() { readNode(t, client, "a") })
		}
		synctest.Wait()
		wantSame(t, "the burst", client.RequestCount(), 30)
		watchNodes(t, client, metav1.ListOptions{})
		_, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		wantError(t, err, nil)
		wantSame(t, "the wait of other requests", time.Since(start), 0)
		requests.Wait()
		wantSame(t, "the wait of the last", time.Since(start), 5*time.Second)
	})
}

func TestFaultsStallAndBreakOpenWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		client := cluster.NewClient()
		early, bystander := watchNodes(t, client, metav1.ListOptions{}), watchNodes(t, cluster.NewClient(), metav1.ListOptions{})
		release := client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true})
		late := watchNodes(t, client, metav1.ListOptions{})
		cluster.Add(namedNode("a"))
		wantSame(t, "while stalled", []string{delivered(early), delivered(late), delivered(bystander)}, []string{"", "", "ADDED a"})
		release()
		wantSame(t, "once released", []string{delivered(early), delivered(late)}, []string{"ADDED a", "ADDED a"})

		client.Inject(fake.APIFault{Err: errInjected, Resource: "pods"})
		client.Inject(fake.APIFault{Err: errInjected, Times: 1})
		wantSame(t, "after narrower faults", delivered(early), "")
		client.Inject(fake.APIFault{Err: errInjected})
		wantSame(t, "in an outage", []string{delivered(early), delivered(bystander)}, []string{"closed", ""})
	})
}

func TestAnInformerCatchesUpAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster(namedNode("a"))
		client := cluster.NewClient()
		factory := informers.NewSharedInformerFactory(client, 0)
		cached := factory.Core().V1().Nodes().Informer().GetStore()
		factory.Start(t.Context().Done())
		t.Cleanup(factory.Shutdown)
		time.Sleep(time.Minute)

		client.Inject(fake.APIFault{Err: errInjected, For: 5 * time.Second})
		wantError(t, cluster.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}), nil)
		cluster.Add(namedNode("b"))
		time.Sleep(4 * time.Second)
		wantSame(t, "in the outage", cached.ListKeys(), []string{"a"})
		time.Sleep(time.Minute)
		wantSame(t, "after it", cached.ListKeys(), []string{"b"})
	})
}

func TestDiscoveryAnswersAsClientGosFakeDoes(t *testing.T) {
	_, err := fake.NewCluster().NewClient().Discovery().ServerVersion()
	wantError(t, err, nil)
}
