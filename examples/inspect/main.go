// Inspect says what ccmkit's controllers would do to a cluster, and why. It
// writes nothing. For a provider of your own, see ccm.NewInspectCommand.
package main

import (
	"os"

	"github.com/ccmkit/ccmkit/examples/internal/clouds"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/inspectcmd"
)

func main() {
	env := cli.Env{Providers: clouds.Names(), Open: clouds.OpenPopulated, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(inspectcmd.Command{Env: env}.Run(cli.Interruptible(), os.Args[1:]))
}
