// Package teardown deletes everything that a cluster owns, in dependency order,
// and nothing else.
//
// A provider lists resources and says whose they are. [NewPlan] decides which of
// them go, and [Teardown.Run] deletes each one as soon as its own blockers are
// gone. The package needs no API server, keeps no state between runs and prints
// nothing, so a run may be interrupted and repeated at any point.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/option"
)

// The defaults of [Options].
const (
	DefaultMaxInFlight  = 64
	DefaultStallTimeout = 7 * time.Minute
)

// Options configure a [Teardown]. Only ClusterName is required.
type Options struct {
	// ClusterName must match a resource's mark exactly.
	ClusterName string
	// ClusterCIDRs tell the cluster's Pod routes from others in a shared route
	// table. Without them, such routes stay.
	ClusterCIDRs []netip.Prefix
	// Claimed are resources that the cluster owns although they cannot carry a
	// mark. A shared mark or another cluster's still wins.
	Claimed []cloudprovider.ResourceRef
	// Policy says what goes besides what always does.
	Policy Policy
	// MaxInFlight is the most delete calls that run at once. Zero means 64.
	MaxInFlight int
	// StallTimeout is how long a run goes on without progress before it gives
	// up. It also bounds the first listing. Zero means 7 minutes.
	StallTimeout time.Duration
	// Progress, unless nil, is told what happens. It is called from the
	// goroutine that called [Teardown.Run], which waits for it.
	Progress func(Event)
	// Registerer receives the metrics of cloud calls. If it is nil, they are not
	// published.
	Registerer prometheus.Registerer
}

// Teardown deletes the resources of one cluster.
type Teardown struct {
	cloud cloudprovider.Resources
	opts  Options
}

// New checks the options and calls nothing. If the provider cannot list and
// delete resources, the error wraps [errors.ErrUnsupported].
func New(cloud cloudprovider.CloudProvider, opts Options) (*Teardown, error) {
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	cloud, err = cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: opts.Registerer})
	if err != nil {
		return nil, err
	}
	resources := cloud.Capabilities().Resources
	if resources == nil {
		return nil, fmt.Errorf("provider %q lacks the Resources capability; use one that has it: %w",
			cloud.Name(), errors.ErrUnsupported)
	}
	return &Teardown{cloud: resources, opts: opts}, nil
}

// Validate returns the error that [New] would return for the options, so that a
// command can refuse them before it looks for credentials.
func (o Options) Validate() error {
	_, err := o.complete()
	return err
}

// complete returns the options with their defaults, or what is wrong with them.
func (o Options) complete() (Options, error) {
	o.ClusterCIDRs, o.Claimed = slices.Clone(o.ClusterCIDRs), slices.Clone(o.Claimed)
	err := errors.Join(
		o.checkScope(),
		option.OrDefault("MaxInFlight", &o.MaxInFlight, DefaultMaxInFlight),
		option.OrDefault("StallTimeout", &o.StallTimeout, DefaultStallTimeout),
	)
	return o, err
}

// checkScope refuses whatever could make a run take more than the cluster's own.
func (o Options) checkScope() error {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	switch name := o.ClusterName; {
	case name == "":
		return errors.New("the cluster name is empty; give the name that the cluster's resources are marked with")
	case strings.ContainsAny(name, `*?\`):
		return fmt.Errorf(`the cluster name %q has a filter wildcard (*, ? or \) and could match other clusters; `+
			"give one exact name", name)
	case strings.TrimSpace(name) != name || strings.ContainsFunc(name, unprintable):
		return fmt.Errorf("the cluster name %q has a space at one end or an unprintable character; remove it", name)
	}
	for _, cidr := range o.ClusterCIDRs {
		switch {
		case !cidr.IsValid() || cidr.Bits() == 0:
			return fmt.Errorf("the cluster CIDR %v cannot tell Pod routes from other routes; "+
				"give the Pods' range, such as 10.244.0.0/16", cidr)
		case cidr != cidr.Masked():
			return fmt.Errorf("the cluster CIDR %v has host bits set; write %v if that is the Pods' range", cidr, cidr.Masked())
		}
	}
	for _, ref := range o.Claimed {
		if ref.Type == "" || ref.ID == "" {
			return fmt.Errorf("the claimed resource %q needs both a type and an ID", ref)
		}
	}
	return nil
}

// Plan lists the cluster's resources and returns what [Teardown.Run] would do
// with them. It changes nothing.
func (t *Teardown) Plan(ctx context.Context) (Plan, error) {
	inventory, err := t.firstListing(ctx, func(error) {})
	if err != nil {
		return Plan{}, err
	}
	return NewPlan(inventory, t.opts.Policy)
}

// Run deletes what the cluster owns, and returns once its calls have ended.
//
// The error is nil only if a fresh listing shows nothing more to delete.
// Otherwise it names what is left, and wraps the causes: the context's error,
// [ErrStalled], [ErrProtected], a [CycleError], the provider's refusal, or errors
// of the cloud. The report is true in either case, and empty if not even the first
// listing gave a plan.
func (t *Teardown) Run(ctx context.Context) (Report, error) {
	r, began := newRun(t), time.Now()
	inventory, err := t.firstListing(ctx, func(err error) { r.tell(Event{Type: EventRetrying, Err: err}) })
	if err != nil {
		return Report{}, err
	}
	g, err := newGraph(inventory, t.opts.Policy)
	if err != nil {
		return Report{}, err
	}
	r.freshness.listed(began)
	cause := r.execute(ctx, g)
	report := r.report()
	return report, report.err(cause)
}
