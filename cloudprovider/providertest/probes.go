package providertest

import (
	"context"
	"errors"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// probe is a call that is tried while the cloud cannot answer.
type probe struct {
	method string
	// call returns the provider's error. If it gave none, call says what was
	// untrue about its answer: a true one may have come from a cache.
	call func(context.Context) (lie string, err error)
	// confirm, unless nil, waits until a write that succeeded has taken effect. It has
	// the context of the check, since that of the call may have ended.
	confirm func() error
	// reads marks a lookup or a listing.
	reads bool
	// ofBalancer marks a call about a Service, which must not overlap another.
	ofBalancer bool
	// fallsBack marks a call that the adapter makes again another way if it fails.
	fallsBack bool
}

func readProbe(method string, call func(context.Context) (lie string, err error)) probe {
	return probe{method: method, call: call, reads: true}
}

func writeProbe(method string, write func(context.Context) error, confirm func() error) probe {
	return probe{method: method, confirm: confirm, call: func(ctx context.Context) (string, error) {
		return "", write(ctx)
	}}
}

func lieIf(untrue bool, lie string) string {
	if untrue {
		return lie
	}
	return ""
}

// withProbes sets up a probe of every method that the provider has, and passes them to
// try. A capability that cannot be set up does not keep the others from being tried.
func (s *suite) withProbes(ctx context.Context, try func([]probe) error) error {
	var probes []probe
	var breaches []error
	for _, setUp := range []func(context.Context) ([]probe, error){
		s.diskProbes, s.powerProbes, s.lookupProbes, s.routeProbes, s.balancerProbes, s.resourceProbes,
	} {
		var more []probe
		err := recovering(func() (err error) { more, err = setUp(ctx); return err })
		switch {
		case err == nil:
			probes = append(probes, more...)
		case isSkipped(err):
			s.note("Some calls were not tried: %v.", err)
		default:
			breaches = append(breaches, err)
		}
	}
	if len(probes) == 0 && len(breaches) == 0 {
		return skipped("the harness can make nothing to call the provider about")
	}
	return errors.Join(append(breaches, try(probes))...)
}

// withEachProbe is withProbes for one probe at a time.
func (s *suite) withEachProbe(ctx context.Context, try func(probe) error) error {
	return s.withProbes(ctx, func(probes []probe) error {
		breaches := make([]error, len(probes))
		for i, p := range probes {
			breaches[i] = recovering(func() error { return try(p) })
		}
		return errors.Join(breaches...)
	})
}

// lookupProbes sets up a running machine, and returns lookups of it.
func (s *suite) lookupProbes(ctx context.Context) ([]probe, error) {
	if s.caps.Instances == nil && s.caps.Metadata == nil {
		return nil, nil
	}
	m, err := s.launch(ctx)
	if err != nil {
		return nil, err
	}
	var probes []probe
	if s.caps.Instances != nil {
		if err := s.awaitState(ctx, m.Node, cloudprovider.InstancePresent, findByProviderID); err != nil {
			return nil, err
		}
		probes = slices.Concat([]probe{s.statusProbe(m)}, s.upstreamProbes(ctx, m))
	}
	if s.caps.Metadata != nil {
		// A lagging cloud must have shown the machine before its silence can be judged.
		_ = s.eventually(ctx, func() error { return s.isDescribed(ctx, m) })
		probes = append(probes, s.metadataProbe(m))
	}
	return probes, nil
}

func (s *suite) statusProbe(m *machine) probe {
	return readProbe("LookupInstances", func(ctx context.Context) (string, error) {
		status, err := s.lookupInstance(ctx, m.Node)
		return lieIf(status.State != cloudprovider.InstancePresent,
			"says that a running machine is "+status.State.String()), err
	})
}

func (s *suite) metadataProbe(m *machine) probe {
	p := readProbe("LookupMetadata", func(ctx context.Context) (string, error) {
		got, err := s.lookupMetadata(ctx, false, m.Node)
		if err != nil {
			return "", err
		}
		return lieIf(len(got[0].Addresses) == 0, "says that a running machine has no addresses"), got[0].Err
	})
	p.fallsBack = s.origin != nil && s.origin.FallsBackToName
	return p
}

// upstreamProbes ask an upstream provider its two questions one by one, since the
// failure of the first hides the second.
func (s *suite) upstreamProbes(ctx context.Context, m *machine) []probe {
	if s.origin == nil {
		return nil
	}
	probes := []probe{readProbe("InstanceExists", func(ctx context.Context) (string, error) {
		exists, err := s.origin.InstanceExists(ctx, m.Node)
		return lieIf(!exists, "says that a running machine does not exist"), err
	})}
	if _, err := s.origin.InstanceShutdown(ctx, m.Node); err != nil {
		s.note("InstanceShutdown was not tried, since it fails anyway: %v.", err)
		return probes
	}
	return append(probes, readProbe("InstanceShutdown", func(ctx context.Context) (string, error) {
		down, err := s.origin.InstanceShutdown(ctx, m.Node)
		if down && err == nil {
			s.seen.doubtShutdown("is true for a running machine when the cloud fails")
		}
		return lieIf(down, "says that a running machine is shut down"), err
	}))
}

// routeProbes sets up a machine with a route and one without, and returns calls about them.
func (s *suite) routeProbes(ctx context.Context) ([]probe, error) {
	if s.caps.Routes == nil {
		return nil, nil
	}
	_, route, unrouted, err := s.launchRival(ctx)
	if err != nil {
		return nil, err
	}
	destination := s.newDestination(s.ClusterCIDRs[0])
	return []probe{
		readProbe("ListRoutes", func(ctx context.Context) (string, error) {
			routes, err := s.listRoutes(ctx, route.Destination)
			return lieIf(len(routes) == 0, "leaves out a route that exists"), err
		}),
		writeProbe("CreateRoute", func(ctx context.Context) error {
			_, err := s.createRoute(ctx, destination, unrouted)
			return err
		}, func() error {
			_, err := s.awaitRoute(ctx, destination, unrouted)
			return err
		}),
		writeProbe("DeleteRoute", func(ctx context.Context) error {
			return s.caps.Routes.DeleteRoute(ctx, cloudprovider.DeleteRouteRequest{
				ClusterName: s.ClusterName, Route: route,
			})
		}, func() error { return s.awaitNoRoute(ctx, route) }),
	}, nil
}
