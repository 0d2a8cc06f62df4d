// Package cli is what the inspect and teardown commands share. It links no cloud SDK.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Env is what a command needs from its process.
type Env struct {
	// Providers are the names that Open knows. If it is empty, Open checks the name.
	Providers []string
	// Open returns a provider.
	Open func(context.Context, Cloud) (cloudprovider.CloudProvider, error)
	// Stdout and Stderr receive all that the command prints.
	Stdout, Stderr io.Writer
}

// Interruptible returns a context that ends at Ctrl-C or SIGTERM. A second signal
// kills the process.
func Interruptible() context.Context {
	ctx, _ := untilSignal(context.Background())
	return ctx
}

func untilSignal(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// Execute runs a command as a program of its own, and returns its exit status.
func (e Env) Execute(ctx context.Context, cmd *cobra.Command, args []string) int {
	reportErrors(cmd)
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	cmd.SetOut(e.Stdout)
	cmd.SetErr(e.Stderr)
	if err := cmd.ExecuteContext(ctx); err != nil {
		return exitOf(err).status
	}
	return 0
}

// Print writes to standard output.
func (e Env) Print(s string) error {
	if _, err := io.WriteString(e.Stdout, s); err != nil {
		return fmt.Errorf("write to standard output: %w", err)
	}
	return nil
}
