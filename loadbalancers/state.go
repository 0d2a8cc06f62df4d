package loadbalancers

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/internal/timing"
)

// state is what is known of one Service. A namesake has a state of its own.
type state struct {
	// service is the latest version known, and is never changed.
	service *v1.Service
	// ahead means that service came in a reply, and the informer has yet to catch up.
	ahead bool
	// gone means that the Service no longer exists.
	gone bool
	// foreign means that it has a class which is another controller's.
	foreign bool
	// inherited means that it had an address when this process first saw it.
	inherited bool
	// served means that it has wanted a balancer since its last cleanup.
	served bool
	// edits counts the changes that called for an ensure or a cleanup.
	edits int

	balancer balancerState
	// backends are those that the balancer is known to have.
	backends version

	// cause and syncAt say why and when the next ensure or cleanup is due.
	cause  cause
	syncAt time.Time
	// failures counts those that have failed in a row, from failingSince on.
	failures     int
	failingSince time.Time
	echo         echo

	// updateAt is the earliest time for an update.
	updateAt time.Time
	// checkAt is the time of the next periodic check.
	checkAt time.Time
	checks  checks
	// restores are the times that the finalizer was put back.
	restores timing.Rewrites
	// counted is the state under which the gauge counts the Service.
	counted gaugeState
}

// balancerState is what is known of a Service's balancer.
//
//	unknown ──▶ begun ──▶ ensured ◀──▶ missing
//	              │  ╲       │            │
//	              ▼   ╲      ▼            │
//	      elsewhere    ─▶ released ◀──────╯
type balancerState int

const (
	// unknown means that only the cloud can say whether there is one.
	unknown balancerState = iota
	// begun means that the provider may have built any part of it.
	begun
	// ensured means that it was whole once.
	ensured
	// missing means that checks no longer find it.
	missing
	// elsewhere means that the provider leaves it to another controller.
	elsewhere
	// released means that it was deleted, or was reported as left behind.
	released
)

// cause is why an ensure or a cleanup is due.
type cause int

const (
	// settled means that none is.
	settled cause = iota
	// awaited is for work that someone is waiting for.
	awaited
	// retry follows a failure.
	retry
	// recheck is the one ensure after a start, for what changed while nobody watched.
	recheck
)

// checks is what gets have shown of a balancer. Some providers' gets never find a balancer,
// or give another address than the ensure did. So an answer counts against the balancer
// only once an earlier one has agreed with the ensure.
type checks struct {
	// ensuredAt and edits are those of the ensure that the answers follow.
	ensuredAt time.Time
	edits     int
	count     int
	// found and foundAtAddress are each true of at least one answer.
	found, foundAtAddress bool
	// misses counts the answers in a row that did not show the balancer as it was.
	misses int
	// absentSince is when a cleanup first found neither the balancer nor a witness.
	absentSince time.Time
}

// ensured takes an ensure that succeeded. An edit may have made the balancer one of a kind
// that gets do not find, so what they showed before it no longer counts.
func (c *checks) ensured(edits int, now time.Time) {
	if c.misses = 0; !c.found || c.edits != edits {
		*c = checks{ensuredAt: now, edits: edits}
	}
}

// echo follows a provider that annotates the Service during each ensure, which calls
// for another ensure.
type echo struct {
	// keys are the annotations that changed during the last ensure.
	keys sets.Set[string]
	// repeats counts the ensures before it, in a row, during which the same ones did.
	repeats int
	// edits is the Service's count when that ensure ended.
	edits int
}

// newState returns the state of a Service that is seen for the first time.
func newState(service *v1.Service, classes []string) *state {
	s := &state{service: service, foreign: foreign(service, classes), inherited: hasAddress(service), cause: awaited}
	s.served = s.intent() == wanted
	if !s.foreign && showsWork(service) {
		s.balancer = begun
	}
	return s
}

// observe takes a later version of the Service.
func (s *state) observe(service *v1.Service, classes []string) {
	before, intentBefore := s.service, s.intent()
	s.service, s.foreign = service, foreign(service, classes)
	intent := s.intent()
	s.served = s.served || intent == wanted
	if intent != intentBefore {
		s.failures = 0
	}
	if intent != intentBefore || intent == wanted && edited(before, service) {
		s.edits++
		s.plan(awaited, time.Time{})
	}
}

// plan sets the next ensure or cleanup. The zero time means at once.
func (s *state) plan(cause cause, at time.Time) { s.cause, s.syncAt = cause, at }

// started notes that an ensure or a delete is about to reach the provider.
func (s *state) started() {
	if s.balancer != ensured && s.balancer != missing {
		s.balancer = begun
	}
}

// synced takes the outcome of an ensure or a cleanup that was made for so many edits.
func (s *state) synced(edits int, err error, now time.Time) {
	if s.failures == 0 {
		s.failingSince = now
	}
	if s.failures++; err == nil {
		s.failures = 0
	}
	switch {
	case s.edits != edits: // The later edit has made its own plan.
	case err != nil:
		s.plan(s.retryAfter(err, now))
	default:
		s.plan(settled, time.Time{})
	}
}

// dampEcho spaces out the ensures that only a provider's own annotations ask for. It
// cannot drop them, since a user may have made the edit.
func (s *state) dampEcho(sent attempt, err error, now time.Time) {
	last := s.echo
	s.echo = echo{}
	if s.edits == sent.edits || s.intent() != wanted || specEdited(&sent.service.Spec, &s.service.Spec) {
		return
	}
	s.echo = echo{keys: editedAnnotations(sent.service, s.service), edits: s.edits}
	if last.edits != sent.edits || len(last.keys) == 0 || !last.keys.Equal(s.echo.keys) {
		return
	}
	s.echo.repeats = last.repeats + 1
	if err != nil {
		s.plan(s.retryAfter(err, now))
	} else {
		s.plan(retry, now.Add(timing.Backoff(2*s.echo.repeats-1, firstRetry, maxEchoPause)))
	}
}
