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
	"github.com/ccmkit/ccmkit/internal/text"
)

// Env is what a command needs from its process.
type Env struct {
	// Providers are the names that Open knows.
	Providers []string
	// Open returns a provider.
	Open func(context.Context, Cloud) (cloudprovider.CloudProvider, error)
	// Stdout and Stderr receive all that the command prints.
	Stdout, Stderr io.Writer
}

// Interruptible returns a context that ends at Ctrl-C or SIGTERM. A second signal
// kills the process.
func Interruptible() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// Execute runs a command, and prints the error that it returns.
func (e Env) Execute(ctx context.Context, cmd *cobra.Command, args []string) error {
	cmd.SilenceUsage, cmd.SilenceErrors, cmd.DisableFlagsInUseLine = true, true, true
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	cmd.SetOut(e.Stdout)
	cmd.SetErr(e.Stderr)
	err := cmd.ExecuteContext(ctx)
	if err != nil {
		fmt.Fprintf(e.Stderr, "%s: %s\n", cmd.Name(), text.Line(err.Error()))
	}
	return err
}

// Print writes to standard output.
func (e Env) Print(s string) error {
	if _, err := io.WriteString(e.Stdout, s); err != nil {
		return fmt.Errorf("write to standard output: %w", err)
	}
	return nil
}
