package ccm

import (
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
}

func newSettings(opts Options) settings {
	return settings{Options: opts, mayDryRun: opts.DryRun}
}

func (m *manager) bind(sets *cliflag.NamedFlagSets) {
	s := &m.settings
	s.mayDryRun = true

	fs := sets.FlagSet("ccmkit")
	fs.BoolVar(&s.DryRun, "dry-run", s.DryRun,
		"Report what ccmkit's controllers would do, in Events marked as dry runs, and change nothing else. Other controllers and leader election are off.")
	fs.Var(selectorFlag{&s.ExcludeNodes}, "exclude-nodes",
		"A label selector for Nodes that the cloud controllers leave alone. Their routes stay.")
	fs.DurationVar(&s.Wrap.CallTimeout, "cloud-call-timeout", s.Wrap.CallTimeout,
		"The deadline of each cloud call. Zero means 5 minutes.")
	fs.Float64Var(&s.Wrap.MaxCallsPerSecond, "cloud-max-calls-per-second", s.Wrap.MaxCallsPerSecond,
		"The ceiling of the adaptive limiter, for reads, route writes and disk writes each. Zero means 200.")

	fs = sets.FlagSet("ccmkit " + names.CloudNodeLifecycleController)
	fs.StringSliceVar(&s.ProviderIDSchemes, "provider-id-schemes", s.ProviderIDSchemes,
		"Provider ID schemes that are this provider's, besides its name and those of Nodes that it has found.")
	fs.BoolVar(&s.lifecycle.Fence, "fence-dead-nodes", false,
		"Add the out-of-service taint to a silent Node whose machine is stopped or terminated, so that its Pods and disks can move.")
	fs.IntVar(&s.lifecycle.MaxDraining, "max-draining-nodes", 0,
		"The most fenced Nodes that may be draining at once. Zero means 10.")
	fs.BoolVar(&s.Upstream.TrustShutdown, "trust-provider-shutdown", s.Upstream.TrustShutdown,
		"Fence on the word of a provider written for k8s.io/cloud-provider. Set it only if that provider never calls a stopping or suspended machine shut down.")

	fs = sets.FlagSet("ccmkit " + NodeHealthController + " (off unless named in --controllers)")
	fs.DurationVar(&s.health.GracePeriod, "node-monitor-grace-period", nodelifecycle.DefaultGracePeriod,
		"How long a Node may be silent before it is marked Unknown.")
	fs.DurationVar(&s.health.StartupGracePeriod, "node-startup-grace-period", nodelifecycle.DefaultStartupGracePeriod,
		"How long a new Node may take to post its first status.")
	fs.DurationVar(&s.health.AskCloudAfter, "node-ask-cloud-after", nodelifecycle.DefaultAskCloudAfter,
		"How long a Node may be silent before the cloud is asked whether its machine still runs.")
	fs.BoolVar(&s.health.ManageTaints, "manage-node-taints", false,
		"Keep the Nodes' condition taints, in place of kube-controller-manager's node-lifecycle-controller, which must then be off.")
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

	fs = sets.FlagSet("ccmkit " + VolumeAttachmentController + " (off unless named in --controllers)")
	fs.StringVar(&s.attachment.AttacherName, "volume-attacher-name", "",
		"The CSI driver whose VolumeAttachments to serve. No other attacher may serve them.")
	fs.DurationVar(&s.attachment.Engine.MaxLag, "volume-max-lag", 0,
		"How long the cloud may take to show an attach or detach that it has accepted. Only new volumes move for this long after a start. Zero means 20 seconds.")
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
