package loadbalancers

import (
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// The functions in this file read a state, and change nothing.

const (
	// The back-offs are stock's.
	firstRetry      = 5 * time.Second
	maxEnsureRetry  = 5 * time.Minute
	maxCleanupRetry = 30 * time.Second

	// provisioningTakes is how long a balancer that is "not ready yet" counts as awaited.
	provisioningTakes = 30 * time.Minute
	// insistFor is how long deletes may fail for a balancer that the cloud cannot find.
	insistFor    = 5 * time.Minute
	maxEchoPause = 24 * time.Hour
)

// intent is what a Service asks of the controller.
type intent int

const (
	ignored intent = iota
	wanted
	unwanted
)

func (s *state) intent() intent {
	service := s.service
	balanced := service.Spec.Type == v1.ServiceTypeLoadBalancer
	switch {
	case s.gone:
		return ignored
	case terminating(service) && hasFinalizer(service):
		return unwanted
	case terminating(service):
		return ignored // Whoever took the finalizer off chose to keep the balancer.
	case balanced && !s.foreign:
		return wanted
	case s.served || !balanced && hasFinalizer(service):
		return unwanted
	}
	return ignored
}

// action is a kind of step.
type action int

const (
	nothing action = iota
	ensure
	cleanUp
	update
	check
)

// step is the next thing to do for a Service in one of the loops.
type step struct {
	action   action
	at       time.Time
	priority loop.Priority
}

// nextSync returns the next ensure or cleanup.
func (s *state) nextSync() step {
	next := step{action: ensure, at: s.syncAt, priority: loop.Low}
	if s.cause == awaited {
		next.priority = loop.Normal
	}
	switch intent := s.intent(); {
	case s.cause == settled || intent == ignored:
		return step{}
	case intent == unwanted:
		next.action = cleanUp
	}
	return next
}

// nextUpkeep returns the next update or check, given the backends that are wanted.
func (s *state) nextUpkeep(backends version) step {
	// A balancer that works keeps following the Nodes, even while its ensures fail.
	// One that is missing does not: the update would fail, and the ensure after it
	// would be a repair that nobody asked for.
	works := s.balancer == ensured || s.balancer == elsewhere ||
		hasAddress(s.service) && s.balancer != missing && s.balancer != released
	switch {
	case s.intent() != wanted:
		return step{}
	case works && s.backends.round != backends.round && s.backends.sum != backends.sum:
		return step{action: update, at: s.updateAt, priority: loop.Normal}
	case (s.balancer == ensured || s.balancer == missing) && hasAddress(s.service) && s.failures == 0:
		return step{action: check, at: s.nextCheck(), priority: loop.Low}
	}
	return step{}
}

// nextCheck returns the time of the next check. The first follows the ensure at once, to learn
// whether gets find this balancer, and a second allows for a get that lags.
func (s *state) nextCheck() time.Time {
	switch {
	case s.checks.count == 0:
		return s.checks.ensuredAt
	case s.checks.count == 1 && !s.checks.foundAtAddress:
		return s.checks.ensuredAt.Add(confirmAfter)
	}
	return s.checkAt
}

// retryAfter returns why and when to repeat an ensure or a cleanup that failed.
func (s *state) retryAfter(err error, now time.Time) (cause, time.Time) {
	delay := askedDelay(err)
	switch {
	case delay > 0 && now.Sub(s.failingSince) < provisioningTakes && s.cause == awaited:
		return awaited, now.Add(delay) // The cloud is at work, so this is no failure yet.
	case delay > 0:
		return retry, now.Add(delay)
	case s.intent() == unwanted:
		return retry, now.Add(timing.Backoff(s.failures, firstRetry, maxCleanupRetry))
	}
	return retry, now.Add(timing.Backoff(s.failures, firstRetry, maxEnsureRetry))
}

func askedDelay(err error) time.Duration { return min(cloudprovider.RetryAfter(err), call.MaxPause) }

// mayHaveParts reports whether the provider may have built something that a get does not find.
func (s *state) mayHaveParts() bool {
	return !s.foreign && (s.balancer == begun || s.balancer == ensured || s.balancer == missing)
}

// deletesUnseen reports whether a cleanup of a version of the Service sends its delete
// whatever a get says. The Service counts too, since another process may have built parts.
func (s *state) deletesUnseen(service *v1.Service) bool {
	return s.mayHaveParts() || !s.foreign && s.balancer != elsewhere && showsWork(service)
}

// mayHaveBalancer reports whether the Service's end would leave something of ours behind.
func (s *state) mayHaveBalancer() bool {
	return s.mayHaveParts() || s.balancer == unknown && !s.foreign && hasAddress(s.service)
}

// lostFinalizer reports whether someone took the finalizer off a Service that needs it.
func (s *state) lostFinalizer() bool {
	return s.intent() == wanted && !hasFinalizer(s.service) && (s.mayHaveBalancer() || s.balancer == elsewhere)
}

// abandoned reports whether the Service is past cleaning up, and its balancer is not.
func (s *state) abandoned() bool { return s.intent() == ignored && s.mayHaveBalancer() }

// mayGiveUp reports whether a delete that failed should no longer hold the Service, if
// the cloud finds no balancer. Stock never deletes what the cloud cannot find, so some
// providers fail such a delete for ever.
func (s *state) mayGiveUp(err error, now time.Time) bool {
	if errors.Is(err, cloudprovider.ErrThrottled) || askedDelay(err) > 0 {
		return false
	}
	return errors.Is(err, cloudprovider.ErrNotFound) || s.failures > 0 && now.Sub(s.failingSince) >= insistFor
}

// moved reports whether the cloud's addresses contradict a Service's. A provider may
// give a host name in one answer and an IP address in another, which is no contradiction.
func moved(shown, found v1.LoadBalancerStatus) bool {
	shownIPs, shownNames := addressesOf(shown)
	foundIPs, foundNames := addressesOf(found)
	for _, address := range slices.Concat(foundIPs, foundNames) {
		if slices.Contains(shownIPs, address) || slices.Contains(shownNames, address) {
			return false
		}
	}
	return len(shownIPs) > 0 && len(foundIPs) > 0 || len(shownNames) > 0 && len(foundNames) > 0
}
