package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// maxRoutesPerSecond is below the rate that the limiter starts at, so that the
// cloud throttles a cluster of any size.
const maxRoutesPerSecond = 40

// story disturbs the world step by step, and watches the controllers mend it.
type story struct {
	*world
	screen *screen
	events *eventLog
	nodes  corelisters.NodeLister
	last   view
}

// The parts that the first machines play.
func (s *story) veteran() *machine { return s.machines[0] }
func (s *story) silent() *machine  { return s.machines[1] }
func (s *story) doomed() *machine  { return s.machines[2] }
func (s *story) holder() *machine  { return s.machines[3] }

// setScene gives the controllers a cluster that was running before them: one
// Node, with its route.
func (s *story) setScene(ctx context.Context) error {
	s.screen.say("The controllers are real. The cloud is simulated, and the cluster is %s.", s.where)
	s.screen.say("Durations are shortened: a heartbeat every %v, and a grace period of %v.", heartbeat, gracePeriod)
	m := s.veteran()
	s.cloud.AddRoute(cloudprovider.Route{Destination: m.podCIDR, Target: cloudprovider.TargetOf(m.Node())})
	s.cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.CreateRoute, fake.DeleteRoute}, Latency: 300 * time.Millisecond})
	return s.join(ctx, m)
}

func (s *story) play(ctx context.Context) error {
	steps := []struct {
		title string
		// play returns what it saw.
		play func(context.Context) (string, error)
	}{
		{"Nodes join, and get their routes through a throttled cloud", s.nodesJoin},
		{"Someone removes a route", s.routeIsRemoved},
		{"A kubelet falls silent, while its machine runs on", s.kubeletFallsSilent},
		{"A machine is terminated", s.machineIsTerminated},
		{"The cloud suddenly knows nobody, as with the wrong region", s.cloudKnowsNobody},
		{"A machine that holds a disk loses power", s.machineLosesPower},
		{"A new Service arrives just after a restart", s.managerRestarts},
	}
	for i, step := range steps {
		s.screen.heading("%d/%d %s", i+1, len(steps), step.title)
		outcome, err := step.play(ctx)
		if err != nil {
			return fmt.Errorf("step %d (%s): %w", i+1, step.title, err)
		}
		s.screen.log("OK: %s.", outcome)
	}
	s.screen.heading("All %d steps happened", len(steps))
	return nil
}

func (s *story) nodesJoin(ctx context.Context) (string, error) {
	start, perSecond := time.Now(), min(max(len(s.machines)/10, 2), maxRoutesPerSecond)
	// Only this step is throttled, so that the later ones show the controllers' own pace.
	defer s.cloud.Inject(fake.Fault{
		Operations: []fake.Operation{fake.CreateRoute},
		Throttle:   rate.NewLimiter(rate.Limit(perSecond), 2),
	})()
	s.screen.log("The cloud accepts %d routes a second, and has not said so", perSecond)
	for _, m := range s.machines[1:] {
		if err := s.join(ctx, m); err != nil {
			return "", err
		}
	}
	err := s.await(ctx, "every Node to be routable", func(v view) bool { return v.count(row.routable) == len(v) })
	calls, rejected := s.cloud.Calls(fake.CreateRoute), 0
	for _, call := range calls {
		if errors.Is(call.Err, cloudprovider.ErrThrottled) {
			rejected++
		}
	}
	return fmt.Sprintf("%d Nodes are routable after %v; the cloud rejected %d of %d calls",
		len(s.machines), since(start), rejected, len(calls)), err
}

// routeIsRemoved takes the veteran's, because for its first minute the
// controller trusts a route that it created over a listing that lacks it.
func (s *story) routeIsRemoved(ctx context.Context) (string, error) {
	start, m := time.Now(), s.veteran()
	s.cloud.RemoveRoutes(m.podCIDR)
	err := s.await(ctx, "the route to come back", func(v view) bool { return v[m].routable() })
	return fmt.Sprintf("the route of %s is back after %v", m.Name, since(start)), err
}

func (s *story) kubeletFallsSilent(ctx context.Context) (string, error) {
	m := s.silent()
	m.kubelet.Pause()
	s.screen.log("%s: its kubelet stops sending heartbeats", m.Name)
	if err := s.await(ctx, m.Name+" to turn Unknown", func(v view) bool { return v[m].unknown() }); err != nil {
		return "", err
	}
	lease, err := s.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, m.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s is Unknown %v after its last heartbeat", m.Name, since(lease.Spec.RenewTime.Time)), nil
}

func (s *story) machineIsTerminated(ctx context.Context) (string, error) {
	start, m := time.Now(), s.doomed()
	s.cloud.SetState(m.Name, fake.Terminated)
	err := s.await(ctx, m.Name+" and its route to go", func(v view) bool { return !v[m].exists() && len(v[m].routes) == 0 })
	return fmt.Sprintf("%s and its route are gone after %v", m.Name, since(start)), err
}

// cloudKnowsNobody endangers the silent Node, which now looks just like one
// whose machine was deleted.
func (s *story) cloudKnowsNobody(ctx context.Context) (string, error) {
	start, m, before := time.Now(), s.silent(), s.last.count(row.exists)
	restore := s.cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.LookupInstances}, KnowsNobody: true})
	defer restore()
	s.screen.log("Every machine is reported as not found, also that of the silent %s", m.Name)
	deleted := func(v view) bool { return v.count(row.exists) < before }
	decided := func(v view) bool { return deleted(v) || s.events.has(m.Name, "DeletionHeld") }
	if err := s.await(ctx, "a decision about "+m.Name, decided); err != nil {
		return "", err
	}
	if seen, err := s.watch(ctx, 2*confirmAfter, deleted); err != nil {
		return "", err
	} else if seen {
		return "", errors.New("a Node was deleted while its machine runs")
	}
	lasted := since(start)
	restore()
	m.kubelet.Resume()
	s.screen.log("The cloud recovers, and so does the kubelet of %s", m.Name)
	err := s.await(ctx, m.Name+" to be Ready", func(v view) bool { return v[m].ready() && v[m].routable() })
	return fmt.Sprintf("no Node was deleted in those %v", lasted), err
}
