package inspectcmd

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

type flags struct {
	kubeconfig, context string
	cloud               cli.Cloud
	cidrs               []string
	exclude             string
	output              format
	timeout             time.Duration
	// node is the one to show in detail, if any.
	node string
	opts inspect.Options
}

func (f *flags) bind(cmd *cobra.Command, providers []string, base inspect.Options) {
	if base.ExcludeNodes != nil {
		f.exclude = base.ExcludeNodes.String()
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig `file`; without it, $KUBECONFIG or ~/.kube/config")
	set.StringVar(&f.context, "context", "", "the kubeconfig context, by `name`; without it, the current one")
	set.StringVar(&f.cloud.Name, "cloud-provider", "", cli.ProviderUsage(providers))
	set.StringVar(&f.cloud.ConfigFile, "cloud-config", "",
		"the provider's configuration `file`; without it, the provider's defaults apply")
	set.StringVar(&f.cloud.ClusterName, "cluster-name", "kubernetes", "the cluster's `name` in the cloud")
	set.StringArrayVar(&f.cidrs, "cluster-cidr", nil,
		"the Pods' `ranges`, with commas between; without it, routes are not checked")
	set.IntVar(&f.opts.RouteQuota, "route-quota", 0,
		"the most routes that the cloud allows; without it, what the provider states")
	set.StringVarP((*string)(&f.output), "output", "o", string(formatText), "the `format`: text or json")
	set.DurationVar(&f.timeout, "timeout", 2*time.Minute, "give up after this long")

	const same = "as the manager's: "
	set.StringVar(&f.exclude, "exclude-nodes", f.exclude, same+"a label `selector` for Nodes to leave alone")
	set.BoolVar(&f.opts.Lifecycle.Fence, "fence-dead-nodes", false, same+"fence Nodes whose machines are off")
	set.IntVar(&f.opts.Lifecycle.MaxDraining, "max-draining-nodes", 0,
		same+"the most fenced Nodes that drain at once; without it, 10")
	set.DurationVar(&f.opts.Lifecycle.StopSilentAfter, "stop-silent-nodes-after", 0,
		same+"the silence after which a machine is stopped")
	set.DurationVar(&f.opts.Health.GracePeriod, "node-monitor-grace-period", nodelifecycle.DefaultGracePeriod,
		same+"how long a Node may be silent")
	set.DurationVar(&f.opts.Health.StartupGracePeriod, "node-startup-grace-period", nodelifecycle.DefaultStartupGracePeriod,
		same+"how long a new Node may be silent")
	set.DurationVar(&f.opts.Health.AskCloudAfter, "node-ask-cloud-after", nodelifecycle.DefaultAskCloudAfter,
		same+"the silence after which the cloud's word counts")
}

// complete checks the command line, and touches neither files nor servers.
func (f *flags) complete(args, providers []string, base inspect.Options) error {
	err := cli.CheckProvider(f.cloud.Name, providers)
	switch health := f.opts.Health; {
	case err != nil:
		return err
	case f.cloud.ClusterName == "":
		return errors.New("--cluster-name is empty; give the name that the manager has")
	case f.output != formatText && f.output != formatJSON:
		return fmt.Errorf("--output is %q; use text or json", f.output)
	case f.timeout <= 0:
		return fmt.Errorf("--timeout is %v; use a positive duration, such as %v", f.timeout, time.Minute)
	case f.opts.RouteQuota < 0:
		return fmt.Errorf("--route-quota is %d; use a positive number", f.opts.RouteQuota)
	case f.opts.Lifecycle.MaxDraining < 0:
		return fmt.Errorf("--max-draining-nodes is %d; use a positive number", f.opts.Lifecycle.MaxDraining)
	case f.opts.Lifecycle.StopSilentAfter < 0:
		return fmt.Errorf("--stop-silent-nodes-after is %v; use a positive duration", f.opts.Lifecycle.StopSilentAfter)
	case f.opts.Lifecycle.StopSilentAfter > 0 && !f.opts.Lifecycle.Fence:
		return errors.New("--stop-silent-nodes-after needs --fence-dead-nodes; give both, as to the manager")
	case min(health.GracePeriod, health.StartupGracePeriod, health.AskCloudAfter) < 0:
		return errors.New("a grace period or --node-ask-cloud-after is negative; use a positive duration")
	case len(args) > 1:
		return fmt.Errorf("%q is more than one name; give one Node's, or none to see all", args)
	case len(args) == 1:
		// That prefix is what `kubectl get nodes -o name` prints.
		if f.node = strings.TrimPrefix(args[0], "node/"); f.node == "" {
			return errors.New("the Node's name is empty; give one, or none to see all")
		}
	}
	// Not every selector survives being printed and parsed, so the default is used as it is.
	if f.opts.ExcludeNodes = base.ExcludeNodes; base.ExcludeNodes == nil || f.exclude != base.ExcludeNodes.String() {
		if f.opts.ExcludeNodes, err = labels.Parse(f.exclude); err != nil {
			return fmt.Errorf("--exclude-nodes: %w", err)
		}
	}
	if f.opts.ClusterCIDRs, err = cli.ClusterCIDRs(f.cidrs); err != nil {
		return err
	}
	f.opts.ClusterName, f.cloud.Routes = f.cloud.ClusterName, len(f.opts.ClusterCIDRs) > 0
	f.opts.LoadBalancerClasses = base.LoadBalancerClasses
	lifecycle := &f.opts.Lifecycle
	lifecycle.ProviderIDSchemes, lifecycle.MinNodeAge = base.Lifecycle.ProviderIDSchemes, base.Lifecycle.MinNodeAge
	lifecycle.ConfirmAfter, lifecycle.UnwitnessedInterval = base.Lifecycle.ConfirmAfter, base.Lifecycle.UnwitnessedInterval
	return f.opts.Validate()
}
