// Package command is the inspect command, apart from the clouds that it links.
package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/examples/inspect/internal/inspection"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	exitAgree       = 0
	exitDiffer      = 1
	exitUnknown     = 2
	exitInterrupted = 130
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
	// Prepare, unless nil, sees the Nodes before the cloud is asked about them.
	Prepare func(cloudprovider.CloudProvider, []*v1.Node)

	// connection, unless nil, takes the place of the kubeconfig.
	connection *connection
}

// document is what -o json prints.
type document struct {
	Provider string `json:"provider"`
	Cluster  string `json:"cluster"`
	Context  string `json:"context,omitempty"`
	inspection.Report
}

// Run runs the command with the given arguments, and returns its exit status.
func (c Command) Run(ctx context.Context, args []string) int {
	var f flags
	var verdict inspection.Verdict
	root := &cobra.Command{
		Use:     "inspect --cloud-provider=NAME [flags] [NODE]",
		Long:    help,
		Example: examples,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.complete(args, c.Providers); err != nil {
				return err
			}
			d := c.inspect(cmd.Context(), f)
			if verdict = d.Verdict; ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return c.show(d, f)
		},
	}
	f.bind(root, c.Providers)

	switch err := c.Execute(ctx, root, args); {
	case err != nil && verdict == "":
		fmt.Fprintln(c.Stderr, "Run inspect --help for the flags.")
		return exitUnknown
	case err != nil && ctx.Err() != nil:
		return exitInterrupted
	case err != nil || verdict == inspection.Unknown:
		return exitUnknown
	case verdict == inspection.Differ:
		return exitDiffer
	default:
		return exitAgree
	}
}

func (c Command) inspect(ctx context.Context, f flags) document {
	ctx, cancel := context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("gave up after %v; raise --timeout if that is too short", f.timeout))
	defer cancel()
	d := document{Provider: f.cloud.Name, Cluster: f.cloud.ClusterName}
	failed := func(err error) document {
		d.Report = inspection.Failed(err)
		return d
	}

	if c.connection == nil {
		var err error
		if c.connection, err = connect(f.kubeconfig, f.context); err != nil {
			return failed(err)
		}
	}
	d.Context = c.connection.context
	cloud, err := c.Open(ctx, f.cloud)
	if err != nil {
		return failed(err)
	}
	f.opts.Now, f.opts.Prepare = c.connection.now, c.Prepare
	if d.Report = inspection.Run(ctx, c.connection.client, cloud, f.opts); f.node != "" {
		d.Report = d.About(f.node)
	}
	return d
}

// show prints the doubts last, where they are seen below any number of Nodes.
func (c Command) show(d document, f flags) (err error) {
	switch {
	case f.output == formatJSON:
		err = c.Print(cli.JSON(d))
	case len(d.Nodes) == 0 && d.Verdict == inspection.Unknown:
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
