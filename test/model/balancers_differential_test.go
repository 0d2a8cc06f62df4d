package model_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/test/model"
)

// One generated history must end alike under stock, under ccmkit, and under the two in
// turn. The known differences are set aside so:
//
//   - Stock misses some changes to Nodes, and the two apply the autoscaler's taint at
//     different times. So backends are compared after one last Node has joined.
//   - Stock leaks half-built balancers, so no history makes one.
//   - Only ccmkit writes a condition.
func TestHistoriesEndAsUnderStock(t *testing.T) {
	for seed := range uint64(sized(12, 300)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			want := playHistory(t, seed, model.Stock)
			if len(want) == 0 {
				t.Fatal("the history left nothing to compare")
			}
			for _, turns := range [][]model.Contender{{model.CCMKit}, {model.Stock, model.CCMKit}} {
				if diff := cmp.Diff(want, playHistory(t, seed, turns...)); diff != "" {
					t.Errorf("under %v (-stock +got):\n%s", turns, diff)
				}
			}
		})
	}
}

// ending is what is left of one Service.
type ending struct {
	Exists     bool
	Finalizers []string
	Status     v1.LoadBalancerStatus
	// Port and Backends are its balancer's.
	Port     int32
	Backends string
}

// history makes the same changes whatever the controllers do.
type history struct {
	*model.Services
	random *rand.Rand
	// all holds every Service's name, and live those that it has not deleted.
	all, live []string
	nodes     []*model.Node
}

// playHistory gives each restart to the next of the contenders.
func playHistory(t *testing.T, seed uint64, turns ...model.Contender) (endings map[string]ending) {
	model.Run(t, turns[0], func(w *model.World) {
		h := &history{Services: w.WithServices(), random: rand.New(rand.NewPCG(seed, 0)), nodes: w.AddMany(2, model.Spec{})}
		h.Restart()
		h.create()
		for restarts, i := 0, 0; i < 60; i++ {
			if h.random.IntN(15) == 0 {
				restarts++
				h.Contender = turns[restarts%len(turns)]
				h.Restart()
			}
			h.change()
			time.Sleep(time.Duration(h.random.IntN(4)*h.random.IntN(3000)) * time.Millisecond)
		}
		time.Sleep(15 * time.Minute)
		h.Add(model.Spec{})
		time.Sleep(time.Minute)

		endings = map[string]ending{}
		balancers := h.Balancers.All()
		for _, name := range h.all {
			var e ending
			if service := h.Service(name); service != nil {
				e = ending{Exists: true, Finalizers: service.Finalizers, Status: service.Status.LoadBalancer}
			}
			if balancer, ok := balancers[name]; ok {
				e.Port, e.Backends = balancer.Port, balancer.Backends()
			}
			endings[name] = e
		}
	})
	return endings
}

func (h *history) create(edits ...func(*v1.Service)) {
	name := h.Create(edits...)
	h.all, h.live = append(h.all, name), append(h.live, name)
}

// flipType keeps a class with its type, as the API server would.
func flipType(service *v1.Service) {
	if service.Spec.Type == v1.ServiceTypeLoadBalancer {
		service.Spec.Type, service.Spec.LoadBalancerClass = v1.ServiceTypeClusterIP, nil
	} else {
		service.Spec.Type = v1.ServiceTypeLoadBalancer
	}
}

func (h *history) change() {
	i, j, n := h.random.IntN(len(h.live)), h.random.IntN(len(h.nodes)), h.random.IntN(1000)
	service, node := h.live[i], h.nodes[j]
	changes := []func(){
		func() { h.create() },
		func() { h.create() },
		func() { h.create(flipType) },
		func() { h.create(func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") }) },
		func() { h.create(func(s *v1.Service) { s.Finalizers = []string{"example.com/other"} }) },
		func() { h.Edit(service, withPort(1000+n)) },
		func() { h.Edit(service, flipType) },
		func() {
			h.Edit(service, func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, "note", fmt.Sprint(n)) })
		},
		func() {
			if len(h.live) > 1 {
				h.DeleteService(service)
				h.live = slices.Delete(h.live, i, i+1)
			}
		},
		func() { h.nodes = append(h.nodes, h.Add(model.Spec{Uninitialized: n%2 == 0, NotReady: n%3 == 0})) },
		func() {
			if len(h.nodes) > 1 {
				h.Delete(node)
				h.nodes = slices.Delete(h.nodes, j, j+1)
			}
		},
		func() {
			value := []string{"", "true", "false", "0", "no"}[n%5]
			h.EditNode(node, func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = value })
		},
		func() {
			h.EditNode(node, func(node *v1.Node) { node.Spec.Taints = []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}}[:n%2] })
		},
		func() { h.Balancers.Fail(time.Duration(n) * 20 * time.Millisecond) },
	}
	changes[h.random.IntN(len(changes))]()
}
