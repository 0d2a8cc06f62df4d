// Command demo shows ccmkit's controllers keeping a cluster and a cloud in
// agreement. The cloud is the fake, and so is the cluster unless --kubeconfig
// names a real one. It exits non-zero if a step does not happen.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/text"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal starts the clean-up, and a second one ends the process.
	context.AfterFunc(ctx, stop)
	if err := newCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", text.Line(err.Error()))
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var (
		size       int
		kubeconfig string
	)
	cmd := &cobra.Command{
		Use:           "demo",
		Short:         "Watch ccmkit's controllers keep a cluster and a simulated cloud in agreement",
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if size < minNodes || size > maxNodes {
				return fmt.Errorf("--nodes is %d; use %d to %d", size, minNodes, maxNodes)
			}
			c, err := connect(cmd.Context(), kubeconfig)
			if err != nil {
				return err
			}
			return run(cmd.Context(), newWorld(c, size), cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntVar(&size, "nodes", 6, fmt.Sprintf("how many Nodes to simulate, from %d to %d", minNodes, maxNodes))
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "",
		"play on this file's cluster, which should be one for testing, and not in memory; $KUBECONFIG is never read")
	return cmd
}

// run plays the story in a world, and removes what it made whatever happens.
func run(ctx context.Context, w *world, out io.Writer) (err error) {
	// The screen tells the story, and logs would break into it.
	ctx = klog.NewContext(ctx, klog.Logger{})
	defer func() { err = errors.Join(err, w.cleanUp(ctx)) }()
	screen := newScreen(out)
	defer screen.close()
	events := newEventLog()
	defer events.close()

	controllers, err := newControllers(w, events.recorder())
	if err != nil {
		return err
	}
	s := &story{world: w, screen: screen, events: events, nodes: controllers.nodes}
	if err := s.setScene(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	group.Go(func() error { return controllers.run(running) })
	group.Go(func() error {
		defer stop()
		return s.play(ctx)
	})
	return group.Wait()
}
