// Package teardowncmd is the teardown command, apart from the clouds that it links.
package teardowncmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/text"
	"github.com/ccmkit/ccmkit/internal/timing"
	"github.com/ccmkit/ccmkit/teardown"
)

const (
	exitOK          = 0
	exitIncomplete  = 1
	exitUsage       = cli.ExitUsage
	exitInterrupted = cli.ExitInterrupted
)

// quietFor is how long the command waits for the cloud without a word.
const quietFor = 5 * time.Second

const help = `Delete everything that a cluster owns in its cloud, in dependency order, and
nothing else. Without --yes, print the plan and delete nothing.

It is safe to interrupt, and to run again.

Exit status:
  0    the plan was printed; with --yes, nothing that it would delete is left
  1    something is left or protected, the scope is in doubt, or the cloud could
       not be asked
  2    the command line is wrong
  130  interrupted`

const examples = `  teardown --cloud-provider=fake --cluster-name=prod
  teardown --cloud-provider=aws --cluster-name=prod --cluster-cidr=10.244.0.0/16 --yes
  teardown --cloud-provider=gce --cluster-name=prod -o dot | dot -Tsvg > plan.svg`

// Command is the teardown command. It draws on outputs that are terminals.
type Command struct{ cli.Env }

// New returns the command as a subcommand, which opens its provider with open.
func New(open func(context.Context, cli.Cloud) (cloudprovider.CloudProvider, error)) *cobra.Command {
	return cli.Subcommand(Command{cli.Env{Open: open}}.build(), exitIncomplete)
}

// Run runs the command with the given arguments, and returns its exit status.
func (c Command) Run(ctx context.Context, args []string) int {
	cmd := c.build()
	cmd.Example = examples
	return c.Execute(ctx, cmd, args)
}

func (c Command) build() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:   "teardown --cloud-provider=NAME --cluster-name=NAME [flags]",
		Short: "Delete everything that a cluster owns in its cloud",
		Long:  help,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return cli.Usage(fmt.Errorf("%q is not a flag; the command takes no other arguments", args[0]))
			}
			opts, err := f.options(c.Providers)
			if err != nil {
				return cli.Usage(err)
			}
			c.Stdout, c.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
			switch err := c.execute(cmd.Context(), f, opts); {
			case err == nil:
				return nil
			case cmd.Context().Err() != nil:
				return cli.Failure(exitInterrupted, err)
			default:
				return cli.Failure(exitIncomplete, err)
			}
		},
	}
	f.bind(cmd, c.Providers)
	return cmd
}

// open gives up at the stall timeout, even on a provider that takes no context.
func (c Command) open(ctx context.Context, f flags) (cloudprovider.CloudProvider, error) {
	var cloud cloudprovider.CloudProvider
	opened := make(chan error, 1)
	go func() {
		var err error
		cloud, err = c.Open(ctx, cli.Cloud{Name: f.provider, ConfigFile: f.config, ClusterName: f.opts.ClusterName, Strict: true})
		opened <- err
	}()
	defer c.explainWait(f)()
	select {
	case err := <-opened:
		return cloud, err
	case <-timing.After(f.opts.StallTimeout):
		return nil, fmt.Errorf("%w for %v while opening the provider; check its credentials and endpoints",
			teardown.ErrStalled, f.opts.StallTimeout)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// explainWait says what the command waits for, unless done is called soon.
func (c Command) explainWait(f flags) (done func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var saying sync.WaitGroup
	saying.Go(func() {
		if timing.Sleep(ctx, min(quietFor, f.opts.StallTimeout/2)) {
			fmt.Fprintf(c.Stderr, "Waiting for %s to answer. After %v of silence, the command gives up.\n",
				text.Line(f.provider), f.opts.StallTimeout)
		}
	})
	return func() {
		cancel()
		saying.Wait()
	}
}

func (c Command) execute(ctx context.Context, f flags, opts teardown.Options) error {
	cloud, err := c.open(ctx, f)
	if err != nil {
		return err
	}
	target := target{Provider: f.provider, Cluster: opts.ClusterName}
	if f.yes {
		return c.delete(ctx, cloud, opts, target, f)
	}
	t, err := teardown.New(cloud, opts)
	if err != nil {
		return err
	}
	done := c.explainWait(f)
	plan, err := t.Plan(ctx)
	done()
	if err != nil {
		return err
	}
	switch plan = sortedPlan(plan); f.output {
	case formatJSON:
		err = c.Print(planJSON(target, plan))
	case formatDOT:
		err = c.Print(planDOT(target, plan))
	default:
		err = c.Print(planText(target, plan) + planAdvice(plan))
	}
	for _, omission := range plan.NotSearched {
		if omission.Deletable && omission.Err != nil {
			err = errors.Join(err, fmt.Errorf("the plan lacks every %s: %w", omission.Types, omission.Err))
		}
	}
	return err
}

// delete shows the plan and the progress on standard output, unless that is kept
// for JSON.
func (c Command) delete(
	ctx context.Context, cloud cloudprovider.CloudProvider, opts teardown.Options, target target, f flags,
) error {
	forPeople := c.Stdout
	if f.output == formatJSON {
		forPeople = c.Stderr
	}
	p := newProgress(forPeople, target, opts.StallTimeout)
	answered := func() {}
	if !p.screen.live() {
		answered = c.explainWait(f)
	}
	defer answered()
	opts.Progress = func(e teardown.Event) {
		answered()
		p.observe(e)
	}
	t, err := teardown.New(cloud, opts)
	if err != nil {
		return err
	}
	stop := p.start()
	report, err := t.Run(ctx)
	stop()

	report.Kept = sortedKept(report.Kept)
	switch {
	case f.output == formatJSON:
		return errors.Join(err, c.Print(reportJSON(target, report, err)))
	case p.planned == 0 && len(report.Deleted)+len(report.Left) == 0, errors.Is(err, teardown.ErrProtected) && !p.started:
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
