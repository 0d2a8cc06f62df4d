package providertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// maxRouteLag is how long the route controller waits for a listing to show a write.
const maxRouteLag = time.Minute

// launching is the launch of a machine, just after a read about another.
func (s *suite) launching(ctx context.Context, method string, found func(*machine) error) change {
	return change{method: method, event: "a launch", stage: func() (stagedChange, error) {
		m, err := s.launch(ctx)
		return stagedChange{
			before: func() error { return found(m) },
			happen: func() (err error) { m, err = s.launch(ctx); return err },
			after:  func() error { return found(m) },
		}, err
	}}
}

func (s *suite) existenceShows(ctx context.Context) error {
	present := func(m *machine) error {
		return s.hasState(ctx, m.Node, cloudprovider.InstancePresent, findByProviderID)
	}
	terminating := change{method: "LookupInstances", event: "a termination", stage: func() (stagedChange, error) {
		m, err := s.launch(ctx)
		return stagedChange{
			before: func() error { return present(m) },
			happen: func() error { return s.terminate(ctx, m) },
			after:  func() error { return s.hasState(ctx, m.Node, cloudprovider.InstanceGone, reportGone) },
		}, err
	}}
	var launchErr, endErr error
	s.seen.launchLag, launchErr = s.showsInTime(ctx, s.launching(ctx, "LookupInstances", present))
	s.seen.terminationLag, endErr = s.showsInTime(ctx, terminating)
	return errors.Join(launchErr, endErr)
}

func (s *suite) isDescribed(ctx context.Context, m *machine) error {
	got, err := s.lookupMetadata(ctx, false, m.Node)
	switch {
	case err != nil:
		return err
	case got[0].Err != nil:
		return fmt.Errorf("LookupMetadata cannot describe %s: %w; %s", m.Name, got[0].Err, findByProviderID)
	case len(got[0].Addresses) == 0:
		return fmt.Errorf("%s has no addresses; give at least one", m.Name)
	}
	return nil
}

// metadataShows tries no termination, since some clouds go on describing such a machine.
func (s *suite) metadataShows(ctx context.Context) error {
	_, err := s.showsInTime(ctx, s.launching(ctx, "LookupMetadata", func(m *machine) error {
		return s.isDescribed(ctx, m)
	}))
	return err
}

func (s *suite) stopShows(ctx context.Context) error {
	if s.Stop == nil {
		return errNoStop
	}
	lag, err := s.showsInTime(ctx, change{
		method: "LookupInstances", event: "a stop",
		stage: func() (stagedChange, error) {
			m, err := s.launch(ctx)
			return stagedChange{
				before: func() error {
					return s.hasState(ctx, m.Node, cloudprovider.InstancePresent, findByProviderID)
				},
				happen: func() error { return m.undergo(ctx, "Stop", s.Stop) },
				after:  func() error { return s.hasState(ctx, m.Node, cloudprovider.InstanceStopped, reportStopped) },
			}, err
		},
	})
	if lag == 0 || err != nil {
		return err
	}
	s.seen.doubtShutdown("is late to show a stop")
	// It is a late start that does harm, so this stands in only if that cannot be tried.
	if s.Start == nil && s.origin != nil && s.origin.TrustShutdown && lag >= noticeableLag {
		return fmt.Errorf("TrustShutdown is set, but InstanceShutdown is stale by %v; %s",
			lag.Round(10*time.Millisecond), doNotTrust)
	}
	return nil
}

// startShows allows an upstream provider no lag at all if its answer fences. Its
// options promise that, whereas the contract lets a cloud lag.
func (s *suite) startShows(ctx context.Context) error {
	if s.Stop == nil || s.Start == nil {
		return skipped("set Harness.Stop and Harness.Start")
	}
	fences := false
	starting := change{method: "LookupInstances", event: "a start", stage: func() (stagedChange, error) {
		m, err := s.launch(ctx)
		if err != nil {
			return stagedChange{}, err
		}
		return stagedChange{
			before: func() error { return s.hasState(ctx, m.Node, cloudprovider.InstanceStopped, reportStopped) },
			happen: func() error { return m.undergo(ctx, "Start", s.Start) },
			after: func() error {
				status, err := s.lookupInstance(ctx, m.Node)
				fences = fences || allowsFencing(status)
				s.wantNotShutDown(ctx, m, "has started again")
				if err == nil && status.State != cloudprovider.InstancePresent {
					return fmt.Errorf("%s is still %v", m.Name, status.State)
				}
				return err
			},
		}, m.undergo(ctx, "Stop", s.Stop)
	}}
	lag, err := s.showsInTime(ctx, starting)
	if lag > 0 && err == nil {
		s.seen.doubtShutdown("is late to show a start")
	}
	if s.origin == nil || !fences {
		return err
	}
	remedy := doNotTrust
	if !s.origin.TrustShutdown {
		remedy = "clear MayResume in Refine only on a fresh answer from the cloud"
	}
	return fmt.Errorf("InstanceShutdown is stale: for %v after a start, its answer lets the machine be fenced; %s",
		lag.Round(10*time.Millisecond), remedy)
}

func (s *suite) routesShow(ctx context.Context) error {
	creating := change{method: "ListRoutes", event: "a new route", stage: func() (stagedChange, error) {
		m, err := s.launch(ctx)
		destination := s.newDestination(s.ClusterCIDRs[0])
		return stagedChange{
			before: func() error { _, err := s.listRoutes(ctx, destination); return err },
			happen: func() error { _, err := s.createRoute(ctx, destination, m); return err },
			after:  func() error { _, err := s.findRoute(ctx, destination, m); return err },
		}, err
	}}
	deleting := change{method: "ListRoutes", event: "a deleted route", stage: func() (stagedChange, error) {
		m, route, err := s.launchRouted(ctx)
		return stagedChange{
			before: func() error { _, err := s.findRoute(ctx, route.Destination, m); return err },
			happen: func() error { return s.deleteRoute(ctx, route) },
			after:  func() error { return s.lacksRoute(ctx, route) },
		}, err
	}}
	for _, c := range []change{creating, deleting} {
		lag, err := s.showsInTime(ctx, c)
		if err != nil {
			return err
		}
		// Reads are up to a second apart.
		if lag > maxRouteLag+time.Second {
			return fmt.Errorf("ListRoutes shows %s only after %v; "+
				"keep the lag within %v, or new Nodes turn unroutable again",
				c.event, lag.Round(time.Second), maxRouteLag)
		}
	}
	return nil
}

func (s *suite) resourcesShow(ctx context.Context) error {
	creating := change{method: "ListResources", event: "a new network", stage: func() (stagedChange, error) {
		var network cloudprovider.ResourceRef
		return stagedChange{
			before: func() error { _, err := s.listResources(ctx, s.ClusterName); return err },
			happen: func() (err error) {
				network, err = s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: s.ClusterName})
				return err
			},
			after: func() error {
				l, err := s.listResources(ctx, s.ClusterName)
				if _, listed := l[network]; err == nil && !listed {
					return fmt.Errorf("%v is not listed", network)
				}
				return err
			},
		}, nil
	}}
	_, err := s.showsInTime(ctx, creating)
	return err
}
