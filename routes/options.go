package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/internal/option"
)

const (
	defaultClusterName = "kubernetes"
	defaultDriftPeriod = 5 * time.Minute
	defaultMaxInFlight = 200
)

// Options configure [New], [Reconcile] and [Plan]. Only ClusterCIDRs is required.
type Options struct {
	// ClusterName is passed to the provider with each call. Empty means
	// "kubernetes".
	ClusterName string
	// ClusterCIDRs are the ranges that Pod CIDRs come from. Every route wholly
	// inside one of them is the controller's to delete, unless it leads to another
	// cluster's machine. No other route is.
	ClusterCIDRs []netip.Prefix
	// DriftPeriod is the longest time between two listings of the cloud's
	// routes. Nodes that join or leave do not wait for it. Zero means 5 minutes.
	DriftPeriod time.Duration
	// MaxInFlight caps the creates and deletes that run at once. Where writes collide
	// or get lost, fewer do by themselves. Zero means 200.
	MaxInFlight int
	// ExcludeNodes selects Nodes to leave alone: they get no route and no
	// condition, and the routes that they have stay. Nil or empty selects none.
	ExcludeNodes labels.Selector
	// DryRun reports each decision as an Event, and changes nothing.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// complete returns the options with their defaults, or what is wrong with them.
func (o Options) complete() (Options, error) {
	if len(o.ClusterCIDRs) == 0 {
		return o, errors.New("ClusterCIDRs is empty; " +
			"set it (--cluster-cidr) to the ranges that Pod CIDRs come from, such as 10.244.0.0/16")
	}
	o.ClusterCIDRs = slices.Clone(o.ClusterCIDRs)
	for i, cidr := range o.ClusterCIDRs {
		if !isPodRange(cidr) {
			return o, fmt.Errorf("ClusterCIDRs[%d] is %v; "+
				"use an IPv4 or IPv6 range that holds only Pods, such as 10.244.0.0/16", i, cidr)
		}
		o.ClusterCIDRs[i] = cidr.Masked()
	}
	o.ClusterName = cmp.Or(o.ClusterName, defaultClusterName)
	err := errors.Join(
		option.OrDefault("DriftPeriod", &o.DriftPeriod, defaultDriftPeriod),
		option.OrDefault("MaxInFlight", &o.MaxInFlight, defaultMaxInFlight),
	)
	return o, err
}

// isPodRange rules out the default route, which is never a cluster's to touch,
// and IPv4 written as IPv6, which no listing would match.
func isPodRange(p netip.Prefix) bool {
	return p.IsValid() && p.Bits() > 0 && !p.Addr().Is4In6()
}
