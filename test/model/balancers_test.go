package model_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/test/model"
)

// compareServices gives ccmkit a trial with three Nodes, and with -full also stock.
func compareServices(t *testing.T, scenario func(trial, *model.Services, []*model.Node)) {
	for _, c := range sized([]model.Contender{model.CCMKit}, []model.Contender{model.Stock, model.CCMKit}) {
		t.Run(string(c), func(t *testing.T) {
			model.Run(t, c, func(w *model.World) { scenario(trial{t, c}, w.WithServices(), w.AddMany(3, model.Spec{})) })
		})
	}
}

// settled starts a manager, and waits until it has checked that many balancers.
func settled(s *model.Services, count int) []string {
	names := s.Inherit(count)
	s.Restart()
	time.Sleep(time.Duration(3*count+10) * time.Second)
	s.Balancers.TakeCalls()
	return names
}

func secondsToAnAddress(s *model.Services) float64 {
	name := s.Create()
	return s.SecondsUntil(func() bool { return len(s.Service(name).Status.LoadBalancer.Ingress) > 0 })
}

func secondsUntilAllHave(s *model.Services, backend string) float64 {
	return s.SecondsUntil(func() bool {
		for _, balancer := range s.Balancers.All() {
			if !strings.Contains(balancer.Backends(), backend) {
				return false
			}
		}
		return true
	})
}

func withPort(port int) func(*v1.Service) {
	return func(service *v1.Service) { service.Spec.Ports[0].Port = int32(port) }
}

func TestNewServiceAfterARestart(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		s.Inherit(500)
		s.Restart()
		time.Sleep(5 * time.Second)
		t.hold("seconds", secondsToAnAddress(s), 7.5)
	})
}

func TestDeletedServiceAfterARestart(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		names := s.Inherit(500)
		s.Restart()
		time.Sleep(5 * time.Second)
		// Stock takes Services in no set order, so this is the slowest of several in turn.
		var slowest float64
		for _, name := range names[:10] {
			s.DeleteService(name)
			slowest = max(slowest, s.SecondsUntil(func() bool { return s.Service(name) == nil }))
		}
		t.hold("seconds", slowest, 5)
	})
}

func TestNewServiceBesideFailingOnes(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		s.Restart()
		for range 100 {
			s.Create(model.Broken)
		}
		var slowest float64
		for range 10 { // During their first attempts, and during their retries.
			time.Sleep(30*time.Second + 100*time.Millisecond)
			slowest = max(slowest, secondsToAnAddress(s))
			time.Sleep(2 * time.Minute)
		}
		t.hold("seconds", slowest, 16)
	})
}

func TestBalancersGetANewNode(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		settled(s, 50)
		t.hold("seconds", secondsUntilAllHave(s, s.Add(model.Spec{}).Name+"="), 52)
	})
}

func TestBalancersFollowAnAddress(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, nodes []*model.Node) {
		settled(s, 1)
		s.EditNode(nodes[0], func(node *v1.Node) { node.Status.Addresses[0].Address = "192.0.2.7" })
		t.hold("seconds", secondsUntilAllHave(s, "=192.0.2.7"), 10)
	})
}

func TestUpdateFailsWhileGetSaysAbsent(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		settled(s, 1)
		s.Balancers.Hide(5 * time.Second)
		t.hold("seconds", secondsUntilAllHave(s, s.Add(model.Spec{}).Name+"="), 30)
	})
}

func TestHalfBuiltBalancer(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		s.Restart()
		name := s.Create(model.Broken)
		time.Sleep(time.Minute)
		built := len(s.Balancers.All())
		s.DeleteService(name)
		if built != 1 || math.IsInf(s.SecondsUntil(func() bool { return s.Service(name) == nil }), 1) {
			t.Errorf("%d balancers were half-built, and the Service is %v", built, s.Service(name))
		}
		t.hold("leaks", float64(len(s.Balancers.All())), 0)
	})
}

func TestOverlapOnOneService(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		names, random := settled(s, 5), rand.New(rand.NewPCG(1, 1))
		for i := range 20 {
			s.Edit(names[random.IntN(len(names))], withPort(1000+i))
			s.Add(model.Spec{})
			time.Sleep(time.Duration(random.IntN(6000)) * time.Millisecond)
		}
		time.Sleep(time.Minute)
		t.hold("overlaps", float64(s.Balancers.TakeCalls().Overlaps), 0)
	})
}

func TestIdleDayOfBalancers(t *testing.T) {
	compareServices(t, func(t trial, s *model.Services, _ []*model.Node) {
		settled(s, 10)
		s.TakeAPIWrites()
		time.Sleep(24 * time.Hour)
		t.hold("writes", float64(s.Balancers.TakeCalls().Writes+s.TakeAPIWrites()), 0)
	})
}

// The heap is all growth since the caches were full, once each balancer has been ensured.
func TestCostOfBalancers(t *testing.T) {
	for name, size := range sized(
		map[string]struct{ services, nodes int }{"tiny": {10, 10}},
		map[string]struct{ services, nodes int }{"500-each": {500, 500}, "5000-each": {5000, 5000}, "50-services": {50, 5000}},
	) {
		t.Run(name, func(t *testing.T) {
			compareServices(t, func(t trial, s *model.Services, nodes []*model.Node) {
				s.UnlimitedAPI = true
				s.AddMany(size.nodes-len(nodes), model.Spec{})
				names := s.Inherit(size.services)
				s.FillCaches()
				before := liveHeap(s)
				s.StartController()
				for ensured := 0; ensured < size.services; ensured += s.Balancers.TakeCalls().Ensures {
					time.Sleep(time.Minute)
				}
				time.Sleep(time.Minute)
				t.report("bytes", liveHeap(s)-before)

				port := 1000
				cheapest(t, 5, 10, func() {
					port++
					s.Edit(names[0], withPort(port))
					time.Sleep(3 * time.Second)
				})
				if got := s.Balancers.All()[names[0]].Port; int(got) != port {
					t.Errorf("the balancer has the port %d, want %d", got, port)
				}
			})
		})
	}
}

func liveHeap(s *model.Services) float64 {
	synctest.Wait()
	s.Tidy()
	runtime.GC()
	runtime.GC() // The first leaves what is in pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
