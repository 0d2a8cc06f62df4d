// Teardown deletes everything that a cluster owns in its cloud, and nothing else.
// Without --yes it only prints the plan.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/examples/internal/clouds"
	"github.com/ccmkit/ccmkit/examples/teardown/internal/command"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills the process.
	cmd := command.Command{Providers: clouds.Names(), Open: open, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(cmd.Run(ctx, os.Args[1:]))
}

func open(ctx context.Context, provider, configFile, clusterName string) (cloudprovider.CloudProvider, error) {
	return clouds.Open(ctx, clouds.Options{Name: provider, ConfigFile: configFile, ClusterName: clusterName})
}
