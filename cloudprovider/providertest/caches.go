package providertest

import (
	"context"
	"fmt"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	doNotCache = "do not cache: the controllers date an answer from when they asked, and share it themselves"
	doNotTrust = "unset TrustShutdown, or the disks of a machine that has started again can be taken away"

	errNoCacheHooks = skipped("set Harness.Refuse or Harness.CountRequests")
)

func (s *suite) canSeeCaches() bool { return s.Refuse != nil || s.CountRequests != nil }

// isCached reports whether a read is answered again without the cloud. It tries twice,
// since an entry may expire between two calls.
func (s *suite) isCached(ctx context.Context, p probe) (bool, error) {
	for range 2 {
		if _, err := p.call(ctx); err != nil {
			return false, fmt.Errorf("%s failed although the cloud works: %w", p.method, err)
		}
		if s.needsNoCloud(ctx, p) {
			return true, nil
		}
	}
	return false, nil
}

// needsNoCloud reports whether a read gives a true answer without a request.
func (s *suite) needsNoCloud(ctx context.Context, p probe) (answers bool) {
	if s.Refuse == nil {
		c := s.measure(ctx, p)
		return c.err == nil && c.totalRequests() == 0
	}
	// SDKs do not back off after a denial, so this is quick.
	s.whileRefusing(ctx, cloudprovider.ErrDenied, func(ctx context.Context) {
		lie, err := p.call(ctx)
		answers = err == nil && lie == ""
	})
	return answers
}

// cachesAreAllowed holds a provider to the contract, which forbids caches. Upstream's
// does not, so there a cache is only reported.
func (s *suite) cachesAreAllowed(ctx context.Context) error {
	if !s.canSeeCaches() {
		return errNoCacheHooks
	}
	return s.withEachProbe(ctx, func(p probe) error {
		if !p.reads {
			return nil
		}
		cached, err := s.isCached(ctx, p)
		switch {
		case !cached:
			return err
		case p.method == "LookupMetadata" && s.describesUnasked(ctx):
			s.note("LookupMetadata needs no cloud, even for a new machine.")
			return nil
		case s.origin == nil:
			return fmt.Errorf("%s answers without the cloud; %s", p.method, doNotCache)
		}
		s.note("%s answers without the cloud, as an upstream provider may.", p.method)
		return nil
	})
}

// describesUnasked reports whether a machine's first description needs no request. Then
// it comes from the Node or from a file, and not from a cache.
func (s *suite) describesUnasked(ctx context.Context) bool {
	m, err := s.launch(ctx)
	if err != nil {
		return false
	}
	return s.needsNoCloud(ctx, s.metadataProbe(m))
}

// stoppedIsNotCached checks the one answer that lets a machine's disks be taken away.
func (s *suite) stoppedIsNotCached(ctx context.Context) error {
	if !s.canSeeCaches() {
		return errNoCacheHooks
	}
	m, err := s.launchPresent(ctx)
	if err != nil {
		return err
	}
	if s.Stop == nil {
		if err := s.shutdownIsNotCached(ctx, m, false); err != nil {
			return err
		}
		return errNoStop
	}
	if err := m.undergo(ctx, "Stop", s.Stop); err != nil {
		return err
	}
	if err := s.awaitState(ctx, m.Node, cloudprovider.InstanceStopped, reportStopped); err != nil {
		return err
	}
	if err := s.shutdownIsNotCached(ctx, m, true); err != nil {
		return err
	}
	cached, err := s.isCached(ctx, readProbe("LookupInstances", func(ctx context.Context) (string, error) {
		status, err := s.lookupInstance(ctx, m.Node)
		return lieIf(!allowsFencing(status), "is not the answer in question"), err
	}))
	// A count cannot tell which answer was given.
	if status, _ := s.lookupInstance(ctx, m.Node); cached && allowsFencing(status) {
		return fmt.Errorf("LookupInstances says without the cloud that %s is stopped; "+
			"ask each time or set MayResume, or the disks of a machine that has started again can be taken away",
			m.Name)
	}
	return err
}

// shutdownIsNotCached holds an upstream provider to what TrustShutdown promises.
func (s *suite) shutdownIsNotCached(ctx context.Context, m *machine, stopped bool) error {
	if s.origin == nil || !stopped && !s.origin.TrustShutdown {
		return nil
	}
	cached, err := s.isCached(ctx, readProbe("InstanceShutdown", func(ctx context.Context) (string, error) {
		down, err := s.origin.InstanceShutdown(ctx, m.Node)
		return lieIf(down != stopped, "is not the earlier answer"), err
	}))
	if err != nil && !stopped {
		return nil // A provider that cannot answer the question fences nothing.
	}
	if !cached {
		return err
	}
	s.seen.doubtShutdown("answers from a cache")
	if s.origin.TrustShutdown {
		return fmt.Errorf("TrustShutdown is set, but InstanceShutdown answers from a cache; %s", doNotTrust)
	}
	s.note("InstanceShutdown answers from a cache, which is safe while TrustShutdown is not set.")
	return nil
}

func allowsFencing(status cloudprovider.InstanceStatus) bool {
	return status.State == cloudprovider.InstanceStopped && !status.MayResume
}
