// Package inspectcmd is the inspect command, apart from the clouds that it links.
package inspectcmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	exitAgree       = 0
	exitDiffer      = 1
	exitUnknown     = 2
	exitInterrupted = cli.ExitInterrupted
)

const help = `Compare a cluster with its cloud, and say what ccmkit's controllers would do
about each Node and why. With a Node's name, show that Node in detail.

It writes nothing. Where the manager has one of the flags below, give the same
value here.

Exit status:
  0    cluster and cloud agree
  1    they differ, or a volume is stuck
  2    it could not tell, or the command line is wrong
  130  interrupted`

const examples = `  inspect --cloud-provider=aws --cluster-name=prod --cluster-cidr=10.244.0.0/16
  inspect --cloud-provider=aws --cluster-name=prod --context=prod-admin worker-7
  inspect --cloud-provider=gce --cluster-name=prod -o json | jq '.nodes[] | select(.differs)'`

// Command is the inspect command.
type Command struct {
	cli.Env
	// Options, unless nil, returns the options that the command's flags add to.
	Options func() inspect.Options

	// connection, unless nil, takes the place of the kubeconfig.
	connection *connection
}

// document is what -o json prints.
type document struct {
	Provider string `json:"provider"`
	Cluster  string `json:"cluster"`
	Context  string `json:"context,omitempty"`
	inspect.Report
	// can explains what was not checked.
	can cloudprovider.Capabilities
}

// Run runs the command with the given arguments, and returns its exit status.
func (c Command) Run(ctx context.Context, args []string) int {
	cmd := c.build()
	cmd.Example = examples
	return c.Execute(ctx, cmd, args)
}

// Subcommand returns the command for a manager to add to its own.
func (c Command) Subcommand() *cobra.Command { return cli.Subcommand(c.build(), exitUnknown) }

func (c Command) build() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:   "inspect --cloud-provider=NAME [flags] [NODE]",
		Short: "Say what ccmkit's controllers would do to a cluster, and why",
		Long:  help,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.complete(args, c.Providers, c.base()); err != nil {
				return cli.Usage(err)
			}
			c.Stdout, c.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return c.execute(cmd.Context(), f)
		},
	}
	f.bind(cmd, c.Providers, c.base())
	return cmd
}

func (c Command) base() inspect.Options {
	if c.Options == nil {
		return inspect.Options{}
	}
	return c.Options()
}

func (c Command) execute(ctx context.Context, f flags) error {
	d := document{Provider: f.cloud.Name, Cluster: f.cloud.ClusterName}
	if err := c.fill(ctx, f, &d); err != nil {
		d.Report = failed(err)
	}
	if ctx.Err() != nil {
		return cli.Failure(exitInterrupted, context.Cause(ctx))
	}
	switch err := c.show(d, f); {
	case err != nil:
		return cli.Failure(exitUnknown, err)
	case d.Verdict == inspect.Unknown:
		return cli.Outcome(exitUnknown, "could not tell whether cluster and cloud agree: "+d.Doubts[0].Message)
	case d.Verdict == inspect.Differ:
		return cli.Outcome(exitDiffer, "cluster and cloud differ")
	}
	return nil
}

// fill returns an error if the inspection could not begin.
func (c Command) fill(ctx context.Context, f flags, d *document) (err error) {
	tooLong := fmt.Errorf("gave up after %v; raise --timeout if that is too short", f.timeout)
	inTime, cancel := context.WithTimeoutCause(ctx, f.timeout, tooLong)
	defer cancel()

	if c.connection == nil {
		if c.connection, err = connect(f.kubeconfig, f.context); err != nil {
			return err
		}
	}
	d.Context, f.cloud.APIServer, f.opts.Now = c.connection.context, c.connection.config, c.connection.now

	// A provider may take no context while it opens. What it starts may outlast the deadline.
	var cloud cloudprovider.CloudProvider
	opened := make(chan error, 1)
	go func() {
		var err error
		cloud, err = c.Open(ctx, f.cloud)
		opened <- err
	}()
	select {
	case err = <-opened:
	case <-inTime.Done():
		err = fmt.Errorf("open the cloud provider %q: %w", f.cloud.Name, context.Cause(inTime))
	}
	if err != nil {
		return err
	}

	if d.Report, err = inspect.Run(inTime, c.connection.client, cloud, f.opts); err != nil {
		return err
	}
	d.can = cloud.Capabilities()
	if f.opts.RouteQuota > 0 {
		for i := range d.RouteQuotas {
			d.RouteQuotas[i].Source = "--route-quota"
		}
	}
	if f.node != "" {
		d.Report = d.About(f.node)
	}
	return nil
}

// failed returns the report of an inspection that could not begin. Scripts find every list in it.
func failed(err error) inspect.Report {
	return inspect.Report{
		Verdict: inspect.Unknown, Doubts: []inspect.Doubt{{Message: err.Error(), Nodes: []string{}}}, Nodes: []inspect.Node{},
		OrphanRoutes: []inspect.Route{}, ForeignRoutes: []inspect.Route{}, RouteQuotas: []inspect.Quota{},
		VolumeConflicts: []inspect.Conflict{}, StuckAttachments: []inspect.Attachment{}, WaitingServices: []inspect.Service{},
	}
}

// show prints the doubts last, where they are seen below any number of Nodes.
func (c Command) show(d document, f flags) (err error) {
	switch {
	case f.output == formatJSON:
		err = c.Print(cli.JSON(d))
	case len(d.Nodes) == 0 && d.Verdict == inspect.Unknown:
		// The doubts say it all.
	case f.node != "":
		err = c.Print(detail(d))
	default:
		err = c.Print(overview(d, len(f.cidrs) > 0))
	}
	for _, doubt := range d.Doubts {
		fmt.Fprintln(c.Stderr, "inspect:", text.Line(doubt.Message))
	}
	return err
}
