package teardowncmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/teardown"
)

type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatDOT  format = "dot"
)

type flags struct {
	provider, config string
	cidrs, claims    []string
	output           format
	yes              bool
	opts             teardown.Options
}

func (f *flags) bind(cmd *cobra.Command, providers []string) {
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&f.provider, "cloud-provider", "", cli.ProviderUsage(providers))
	set.StringVar(&f.opts.ClusterName, "cluster-name", "",
		"the exact `name` that the cluster's resources are marked with (required)")
	set.StringVar(&f.config, "cloud-config", "", "the provider's configuration `file`; without it, the provider's defaults apply")
	set.StringArrayVar(&f.cidrs, "cluster-cidr", nil,
		"the Pods' `ranges`, with commas between, to find their routes in a shared table")
	set.StringArrayVar(&f.claims, "claim", nil,
		"a resource, as `TYPE/ID`, that the cluster owns although it has no mark; may be repeated")
	set.BoolVar(&f.yes, "yes", false, "delete, and do not only print the plan")
	set.BoolVar(&f.opts.Policy.DeleteData, "delete-data", false, "also delete the cluster's data disks and snapshots")
	set.BoolVar(&f.opts.Policy.DeleteLeftovers, "delete-leftovers", false,
		"also delete unmarked blockers inside an owned network, but never instances")
	set.StringVarP((*string)(&f.output), "output", "o", string(formatText),
		"the `format`: text, json, or dot for the plan's graph")
	set.DurationVar(&f.opts.StallTimeout, "stall-timeout", teardown.DefaultStallTimeout,
		"give up after this long without progress")
	set.IntVar(&f.opts.MaxInFlight, "max-in-flight", teardown.DefaultMaxInFlight, "the most delete calls at once")
}

// options checks the command line, and touches neither files nor the cloud.
func (f *flags) options(providers []string) (teardown.Options, error) {
	opts := f.opts
	err := cli.CheckProvider(f.provider, providers)
	switch {
	case err != nil:
		return opts, err
	case opts.ClusterName == "":
		return opts, errors.New("--cluster-name is missing or empty; give the name that the cluster's resources are marked with")
	case !slices.Contains([]format{formatText, formatJSON, formatDOT}, f.output):
		return opts, fmt.Errorf("--output is %q; use text, json or dot", f.output)
	case f.yes && f.output == formatDOT:
		return opts, errors.New("-o dot draws the plan and cannot report on deleting; drop it or --yes")
	case opts.StallTimeout <= 0:
		return opts, fmt.Errorf("--stall-timeout is %v; use a positive duration, such as %v", opts.StallTimeout, time.Minute)
	case opts.MaxInFlight <= 0:
		return opts, fmt.Errorf("--max-in-flight is %d; use a positive number", opts.MaxInFlight)
	}
	for _, list := range f.cidrs {
		cidrs, err := cidr.ParseExactList(list)
		if err != nil {
			return opts, fmt.Errorf("--cluster-cidr: %w", err)
		}
		opts.ClusterCIDRs = append(opts.ClusterCIDRs, cidrs...)
	}
	for _, claim := range f.claims {
		resourceType, id, _ := strings.Cut(claim, "/")
		if resourceType == "" || id == "" {
			return opts, fmt.Errorf("--claim is %q; write TYPE/ID, with both as the plan shows them", claim)
		}
		opts.Claimed = append(opts.Claimed, cloudprovider.ResourceRef{Type: cloudprovider.ResourceType(resourceType), ID: id})
	}
	return opts, opts.Validate()
}
