package ccm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/volumes"
)

// settings are the options, and what only flags can set.
type settings struct {
	Options
	// mayDryRun is whether DryRun is true, or a flag may yet make it so.
	mayDryRun  bool
	lifecycle  cloudnode.LifecycleOptions
	health     nodelifecycle.Options
	attachment volumes.AttachmentOptions
	// lifecycleSyncs stands in for a flag that k8s.io v0.36 lacks.
	lifecycleSyncs int32
}

func newSettings(opts Options) settings {
	return settings{Options: opts, mayDryRun: opts.DryRun}
}

// flagGroup holds the flags that have an effect only while one controller runs.
// If controller is empty, any of ours will do.
type flagGroup struct {
	controller string
	flags      *pflag.FlagSet
}

func (m *manager) bind(sets *cliflag.NamedFlagSets) {
	s := &m.settings
	s.mayDryRun = true
	s.bindMissingFlags(sets)

	optional := optionalKinds()
	for _, group := range []struct {
		controller string
		bind       func(*pflag.FlagSet)
	}{
		{"", s.bindShared},
		{names.NodeRouteController, s.bindRoutes},
		{names.CloudNodeLifecycleController, s.bindLifecycle},
		{names.ServiceLBController, s.bindLoadBalancers},
		{NodeHealthController, s.bindHealth},
		{VolumeAttachmentController, s.bindAttachment},
	} {
		if group.controller == names.ServiceLBController && !s.LoadBalancers {
			continue
		}
		heading := strings.TrimSpace("ccmkit " + group.controller)
		if _, off := optional[group.controller]; off {
			heading += " (off unless named in --controllers)"
		}
		group.bind(sets.FlagSet(heading))
		m.flagGroups = append(m.flagGroups, flagGroup{group.controller, sets.FlagSet(heading)})
	}
}

// givenFlags returns those of a controller's flags that differ from their defaults.
func (m *manager) givenFlags(controller string) string {
	var given []string
	for _, group := range m.flagGroups {
		group.flags.VisitAll(func(f *pflag.Flag) {
			if group.controller == controller && f.Value.String() != f.DefValue {
				given = append(given, "--"+f.Name)
			}
		})
	}
	return strings.Join(given, " and ")
}

// checkFlags refuses flags that no controller would read, given --controllers.
func (m *manager) checkFlags(controllers []string) error {
	on := func(key string) bool { return m.mayStart(key, controllers) }
	for _, group := range m.flagGroups {
		given := m.givenFlags(group.controller)
		key, ours := m.keys[group.controller]
		switch {
		case given == "":
		case group.controller == "":
			if !slices.ContainsFunc(slices.Collect(maps.Values(m.keys)), on) {
				return errIgnored(given, "all of ccmkit's controllers are off; name one in --controllers")
			}
		case !ours:
			return errIgnored(given,
				"this manager does not have ccmkit's "+group.controller+"; hand that controller to ccm.Extend")
		case !on(key):
			return errIgnored(given, key+" is off; name it in --controllers")
		}
	}
	return nil
}

func errIgnored(flags, why string) error {
	return fmt.Errorf("%s would have no effect, because %s, or remove %[1]s", flags, why)
}

func (s *settings) bindShared(fs *pflag.FlagSet) {
	fs.BoolVar(&s.DryRun, "dry-run", s.DryRun,
		"Report what ccmkit's controllers would do, in Events marked as dry runs, and change nothing else. "+
			"Other controllers and leader election are off.")
	fs.Var(selectorFlag{&s.ExcludeNodes}, "exclude-nodes",
		"A label selector for Nodes that the cloud controllers leave alone. Their routes stay.")
	fs.DurationVar(&s.Wrap.CallTimeout, "cloud-call-timeout", s.Wrap.CallTimeout,
		"The deadline of each cloud call. Zero means 5 minutes.")
	fs.Float64Var(&s.Wrap.MaxCallsPerSecond, "cloud-max-calls-per-second", s.Wrap.MaxCallsPerSecond,
		"The ceiling of the adaptive limiter, for reads and for each kind of write. Zero means 200.")
}

func (s *settings) bindRoutes(fs *pflag.FlagSet) {
	fs.IntVar(&s.RouteMaxInFlight, "route-max-in-flight", s.RouteMaxInFlight,
		"The most route creates and deletes that run at once. Zero means 200.")
}

func (s *settings) bindLifecycle(fs *pflag.FlagSet) {
	fs.DurationVar(&s.ConfirmAfter, "node-deletion-confirm-after", s.ConfirmAfter,
		"The time between the two answers that delete a Node. Keep it above the kubelets' Lease renewal interval. "+
			"Zero means 15 seconds.")
	fs.DurationVar(&s.MinNodeAge, "node-deletion-min-age", s.MinNodeAge,
		"How old a Node must be to be deleted, if the cloud has never found its machine. Zero means 5 minutes.")
	fs.DurationVar(&s.UnwitnessedInterval, "node-deletion-unwitnessed-interval", s.UnwitnessedInterval,
		"The least time between deletions of Nodes that are merely not found, while no Node is Ready. Zero means a minute.")
	fs.StringSliceVar(&s.ProviderIDSchemes, "provider-id-schemes", s.ProviderIDSchemes,
		"Provider ID schemes that are this provider's, besides its name and those of Nodes that it has found. "+
			"An empty entry, as in ',' or 'acme,', stands for IDs with no scheme.")
	fs.BoolVar(&s.lifecycle.Fence, "fence-dead-nodes", false,
		"Add the out-of-service taint to a silent Node whose machine is stopped or terminated, "+
			"so that its Pods and disks can move.")
	fs.IntVar(&s.lifecycle.MaxDraining, "max-draining-nodes", 0,
		"The most fenced Nodes that may be draining at once. Zero means 10.")
	fs.DurationVar(&s.lifecycle.StopSilentAfter, "stop-silent-nodes-after", 0,
		"Power off the machine of a Node that holds a volume and has been silent for this long, so that it can be fenced. "+
			"Unflushed data is lost, and nothing starts the machine again. It needs --fence-dead-nodes. Zero means never.")
	fs.IntVar(&s.lifecycle.MaxStopsPerHour, "max-stops-per-hour", 0,
		"The most machines that --stop-silent-nodes-after stops in any hour. Zero means 3.")
	fs.BoolVar(&s.Upstream.TrustShutdown, "trust-provider-shutdown", s.Upstream.TrustShutdown,
		"Fence on the word of a provider written for k8s.io/cloud-provider. "+
			"Set it only if that provider never calls a stopping or suspended machine shut down.")
}

func (s *settings) bindHealth(fs *pflag.FlagSet) {
	fs.DurationVar(&s.health.GracePeriod, "node-monitor-grace-period", nodelifecycle.DefaultGracePeriod,
		"How long a Node may be silent before it is marked Unknown.")
	fs.DurationVar(&s.health.StartupGracePeriod, "node-startup-grace-period", nodelifecycle.DefaultStartupGracePeriod,
		"How long a new Node may take to post its first status.")
	fs.DurationVar(&s.health.AskCloudAfter, "node-ask-cloud-after", nodelifecycle.DefaultAskCloudAfter,
		"How long a Node may be silent before the cloud is asked whether its machine still runs.")
	fs.BoolVar(&s.health.ManageTaints, "manage-node-taints", false,
		"Keep the Nodes' condition taints, in place of kube-controller-manager's node-lifecycle-controller, "+
			"which must then be off.")
	policy := nodelifecycle.DefaultEvictionPolicy()
	s.health.Eviction = policy
	fs.Float64Var(&policy.Rate, "node-eviction-rate", policy.Rate,
		"With --manage-node-taints, how many Nodes a second get a NoExecute taint in a healthy zone.")
	fs.Float64Var(&policy.SecondaryRate, "secondary-node-eviction-rate", policy.SecondaryRate,
		"The same for an unhealthy zone that is large. In a small one, none do.")
	fs.IntVar(&policy.LargeClusterSize, "large-cluster-size-threshold", policy.LargeClusterSize,
		"A zone with more Nodes than this is large.")
	fs.Float64Var(&policy.UnhealthyZoneThreshold, "unhealthy-zone-threshold", policy.UnhealthyZoneThreshold,
		"The share of a zone's Nodes, three at least, that must be not Ready for it to be unhealthy.")
}

func (s *settings) bindAttachment(fs *pflag.FlagSet) {
	fs.StringVar(&s.attachment.AttacherName, "volume-attacher-name", "",
		"The CSI driver whose VolumeAttachments to serve. No other attacher may serve them.")
	fs.DurationVar(&s.attachment.Engine.MaxLag, "volume-max-lag", 0,
		"How long the cloud may take to show an attach or detach that it has accepted. "+
			"Only new volumes move for this long after a start. Zero means 20 seconds.")
}

type selectorFlag struct{ to *labels.Selector }

func (selectorFlag) Type() string { return "selector" }

func (f selectorFlag) String() string {
	if *f.to == nil {
		return ""
	}
	return (*f.to).String()
}

func (f selectorFlag) Set(text string) (err error) {
	*f.to, err = labels.Parse(text)
	return err
}
