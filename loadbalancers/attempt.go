package loadbalancers

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/call"
)

// freshFor is how old the facts behind a write to the cloud may be when it is sent.
// It is less than it takes for another process to win the leader election.
const freshFor = 10 * time.Second

// attempt is the facts that one call to the cloud rests on.
type attempt struct {
	// asOf is a time at which they were still true.
	asOf   time.Time
	intent intent
	edits  int
	// service and nodes are shared. The provider gets copies. A delete has no nodes.
	service  *v1.Service
	nodes    []*v1.Node
	backends version
	class    call.Class
	cause    cause
}

// prepare takes down what is known of a Service, which was read no earlier than asOf.
func (c *Controller) prepare(s *state, asOf time.Time) attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := attempt{asOf: asOf, intent: s.intent(), edits: s.edits, cause: s.cause, service: s.service}
	if s.failures > 0 {
		a.class = call.Retry
	} else if s.cause == recheck {
		a.class = call.Background
	}
	return a
}

// stillWanted returns the question that is asked after the wait for the limiter, just
// before the call. If the answer is yes, it runs starting with c.mu held.
func (c *Controller) stillWanted(s *state, a attempt, starting func()) func() bool {
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.intent() != a.intent {
			return false
		}
		// Guard: a write to a balancer rests on fresh facts.
		if time.Since(a.asOf) > freshFor {
			return false
		}
		starting()
		return true
	}
}

// errOutdated is a write that could not be sent, or finished, while its facts held.
var errOutdated = errors.New("what was known of the Service went out of date; the cloud or the API server may be slow")

// errMoot is a step that the Service no longer needs.
var errMoot = errors.New("the step is no longer needed")

// sendFresh makes a second try, on new facts, if those of the first were outdated. That
// is the usual end of a long wait for the limiter.
func sendFresh(ctx context.Context, try func() error) error {
	for range 2 {
		err := try()
		if ctx.Err() != nil {
			return errMoot
		}
		if !errors.Is(err, call.ErrUnwanted) {
			return err
		}
	}
	return errOutdated
}
