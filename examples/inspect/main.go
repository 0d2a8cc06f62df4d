// Inspect says what ccmkit's controllers would do to a cluster, and why. It
// writes nothing.
package main

import (
	"os"

	"github.com/ccmkit/ccmkit/examples/inspect/internal/command"
	"github.com/ccmkit/ccmkit/examples/internal/clouds"
	"github.com/ccmkit/ccmkit/internal/cli"
)

func main() {
	env := cli.Env{Providers: clouds.Names(), Open: clouds.Open, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(command.Command{Env: env, Prepare: clouds.Populate}.Run(cli.Interruptible(), os.Args[1:]))
}
