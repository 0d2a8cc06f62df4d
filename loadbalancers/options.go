package loadbalancers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/internal/option"
)

const defaultCheckPeriod = 15 * time.Minute

// Options configure [New]. The zero value works.
type Options struct {
	// ClusterName is passed to the provider with each call. Many providers name
	// their balancers after it.
	ClusterName string
	// Workers is the most ensures and deletes in flight. As in stock, as many updates
	// and gets may run beside them. Zero means 1, which is all that some providers allow.
	Workers int
	// Classes are the values of spec.loadBalancerClass to serve, besides Services
	// that have none.
	Classes []string
	// NodeLabels are the keys of the labels by which the provider chooses or
	// describes backends. A change to one of them updates the balancers.
	NodeLabels []string
	// CheckPeriod is how often the cloud is asked whether a balancer is still there.
	// Checks are at least 5 seconds apart, so with many balancers each is checked
	// less often. Zero means 15 minutes.
	CheckPeriod time.Duration
	// RepairLoadBalancers ensures a balancer that a check finds missing or at another
	// address. Without it that is only reported, since a new one may have a new address.
	RepairLoadBalancers bool
	// DryRun reports each decision as an Event, and changes nothing.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// complete returns the options with their defaults, or what is wrong with them.
func (o Options) complete() (Options, error) {
	o.Classes, o.NodeLabels = slices.Clone(o.Classes), slices.Clone(o.NodeLabels)
	err := errors.Join(
		option.OrDefault("Workers", &o.Workers, 1),
		option.OrDefault("CheckPeriod", &o.CheckPeriod, defaultCheckPeriod),
		cleanNames("load balancer class", o.Classes, "example.com/internal"),
		cleanNames("Node label", o.NodeLabels, "example.com/pool"),
	)
	return o, err
}

// cleanNames trims names, and refuses one that no object could have.
func cleanNames(what string, names []string, example string) error {
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
		if len(content.IsLabelKey(names[i])) > 0 {
			return fmt.Errorf("%q is not the name of a %s; give one name with no value, such as %s", name, what, example)
		}
	}
	return nil
}
