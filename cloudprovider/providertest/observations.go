package providertest

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// observations are what the checks learn about a provider, on which the advice rests.
type observations struct {
	// outcomes holds the result of each check that the provider is due, by its rule.
	outcomes                  map[string]error
	launchLag, terminationLag time.Duration
	// cachedReads are the methods whose lag has been traced to a cache.
	cachedReads sets.Set[string]
	// kindless is an error of throttling or denial that came with no kind.
	kindless error

	// mu guards the rest, which calls that run at once may write.
	mu sync.Mutex
	// schemes are those of the provider IDs whose machines the provider found.
	schemes sets.Set[string]
	// shutdownDoubt and balancerDoubt are the first reasons not to rely on those calls.
	shutdownDoubt, balancerDoubt  string
	slowestRoute, slowestBalancer time.Duration
}

func newObservations() *observations {
	return &observations{outcomes: map[string]error{}, cachedReads: sets.New[string](), schemes: sets.New[string]()}
}

func (o *observations) found(node *v1.Node) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if scheme, _, ok := strings.Cut(node.Spec.ProviderID, "://"); ok {
		o.schemes.Insert(scheme)
	} else if node.Spec.ProviderID != "" {
		o.schemes.Insert("")
	}
}

// doubtShutdown takes the rest of a sentence that begins with "InstanceShutdown".
func (o *observations) doubtShutdown(reason string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shutdownDoubt = cmp.Or(o.shutdownDoubt, "InstanceShutdown "+reason)
}

func (o *observations) doubtBalancers(reason string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.balancerDoubt = cmp.Or(o.balancerDoubt, reason)
}

// timeCall raises slowest, which is one of the fields, to the time since start.
func (o *observations) timeCall(slowest *time.Duration, start time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	*slowest = max(*slowest, time.Since(start))
}

// wantNotShutDown asks an upstream provider itself about a machine that may run code,
// since without TrustShutdown the adapter makes any answer harmless.
func (s *suite) wantNotShutDown(ctx context.Context, m *machine, state string) {
	if s.origin == nil {
		return
	}
	if down, err := s.origin.InstanceShutdown(ctx, m.Node); err != nil {
		s.seen.doubtShutdown("fails for a machine that " + state)
	} else if down {
		s.seen.doubtShutdown("is true for a machine that " + state)
	}
}
