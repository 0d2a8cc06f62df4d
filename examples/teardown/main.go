// Teardown deletes everything that a cluster owns in its cloud, and nothing else.
// Without --yes it only prints the plan. For a provider of your own, see
// ccm.NewTeardownCommand.
package main

import (
	"os"

	"github.com/ccmkit/ccmkit/examples/internal/clouds"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/teardowncmd"
)

func main() {
	env := cli.Env{Providers: clouds.Names(), Open: clouds.Open, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(teardowncmd.Command{Env: env}.Run(cli.Interruptible(), os.Args[1:]))
}
