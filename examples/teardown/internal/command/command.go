// Package command is the teardown command, apart from the clouds that it links.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/examples/internal/cli"
	"github.com/ccmkit/ccmkit/internal/text"
	"github.com/ccmkit/ccmkit/teardown"
)

const (
	exitOK          = 0
	exitIncomplete  = 1
	exitUsage       = 2
	exitInterrupted = 130
)

const help = `Delete everything that a cluster owns in its cloud, in dependency order, and
nothing else. Without --yes, print the plan and delete nothing.

It is safe to interrupt, and to run again.

Exit status:
  0    the plan was printed; with --yes, nothing that it would delete is left
  1    something is left, or the cloud could not be asked
  2    the command line is wrong
  130  interrupted`

const examples = `  teardown --cloud-provider=fake --cluster-name=prod
  teardown --cloud-provider=aws --cluster-name=prod --cluster-cidr=10.244.0.0/16 --yes
  teardown --cloud-provider=gce --cluster-name=prod -o dot | dot -Tsvg > plan.svg`

// Command is the teardown command. It draws on outputs that are terminals.
type Command struct{ cli.Env }

// Run runs the command with the given arguments, and returns its exit status.
func (c Command) Run(ctx context.Context, args []string) int {
	var f flags
	started := false
	root := &cobra.Command{
		Use:     "teardown --cloud-provider=NAME --cluster-name=NAME [flags]",
		Long:    help,
		Example: examples,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%q is not a flag; the command takes no other arguments", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts, err := f.options(c.Providers)
			if err != nil {
				return err
			}
			started = true
			return c.execute(cmd.Context(), f, opts)
		},
	}
	f.bind(root, c.Providers)
	switch err := c.Execute(ctx, root, args); {
	case err == nil:
		return exitOK
	case !started:
		fmt.Fprintln(c.Stderr, "Run teardown --help for the flags.")
		return exitUsage
	case ctx.Err() != nil:
		return exitInterrupted
	default:
		return exitIncomplete
	}
}

func (c Command) execute(ctx context.Context, f flags, opts teardown.Options) error {
	cloud, err := c.Open(ctx, cli.Cloud{Name: f.provider, ConfigFile: f.config, ClusterName: opts.ClusterName})
	if err != nil {
		return err
	}
	target := target{Provider: f.provider, Cluster: opts.ClusterName}
	if f.yes {
		return c.delete(ctx, cloud, opts, target, f.output)
	}
	t, err := teardown.New(cloud, opts)
	if err != nil {
		return err
	}
	plan, err := t.Plan(ctx)
	if err != nil {
		return err
	}
	switch plan = sortedPlan(plan); f.output {
	case formatJSON:
		return c.Print(planJSON(target, plan))
	case formatDOT:
		return c.Print(planDOT(target, plan))
	default:
		return c.Print(planText(target, plan) + planAdvice(plan))
	}
}

// delete shows the plan and the progress on standard output, unless that is kept
// for JSON.
func (c Command) delete(ctx context.Context, cloud cloudprovider.CloudProvider, opts teardown.Options, target target, output format) error {
	forPeople := c.Stdout
	if output == formatJSON {
		forPeople = c.Stderr
	}
	p := newProgress(forPeople, target, opts.StallTimeout)
	opts.Progress = p.observe
	t, err := teardown.New(cloud, opts)
	if err != nil {
		return err
	}
	stop := p.start()
	report, err := t.Run(ctx)
	stop()

	report.Kept = sortedKept(report.Kept)
	switch {
	case output == formatJSON:
		return errors.Join(err, c.Print(reportJSON(target, report, err)))
	case p.planned == 0 && len(report.Deleted)+len(report.Left) == 0:
		return err // The plan or the error has said it all.
	case ctx.Err() != nil && len(report.Left) > 0:
		err = fmt.Errorf("interrupted with %d left to delete", len(report.Left))
	}
	return errors.Join(err, c.Print(reportText(report, p.elapsed(), err == nil)))
}

// target is what the user asked about.
type target struct {
	Provider string `json:"provider"`
	Cluster  string `json:"cluster"`
}

func (t target) describe(plan teardown.Plan) string {
	return text.Line(fmt.Sprintf("Cluster %s on %s, account %s, region %s", t.Cluster, t.Provider,
		cmp.Or(plan.Account, "unknown"), cmp.Or(plan.Region, "unknown")))
}
