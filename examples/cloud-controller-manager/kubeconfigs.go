package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ccmkit/ccmkit/internal/cli"
)

// limitKubeconfigs makes upstream's command refuse a kubeconfig that is huge or never ends.
func limitKubeconfigs(command *cobra.Command) {
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		var files cli.Kubeconfigs
		defer files.Release()
		for _, name := range []string{"kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"} {
			flag := command.Flag(name).Value
			path := flag.String()
			if err := files.Check(&path); err != nil {
				return fmt.Errorf("read --%s: %w", name, err)
			}
			if err := flag.Set(path); err != nil {
				return err
			}
		}
		return run(command, args)
	}
}
