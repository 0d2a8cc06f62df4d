package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/text"
)

// The exit statuses that the commands share.
const (
	ExitUsage       = 2
	ExitInterrupted = 130
)

// exitError ends a command with a status other than 0.
type exitError struct {
	status int
	cause  error
	// usage means that the command line is wrong, and printed that the output has said it all.
	usage, printed bool
}

func (e *exitError) Error() string { return text.Line(e.cause.Error()) }
func (e *exitError) Unwrap() error { return e.cause }

// ExitCode returns the status that the command's help describes.
func (e *exitError) ExitCode() int { return e.status }

// Usage returns the error of a wrong command line.
func Usage(cause error) error { return &exitError{status: ExitUsage, cause: cause, usage: true} }

// Failure returns an error that ends a command with a status. A cause that has one keeps it.
func Failure(status int, cause error) error {
	if exit, ok := errors.AsType[*exitError](cause); ok {
		return exit
	}
	return &exitError{status: status, cause: cause}
}

// Outcome is Failure for a result that the command has printed already.
func Outcome(status int, summary string) error {
	return &exitError{status: status, cause: errors.New(summary), printed: true}
}

// exitOf takes an error with no status for one of cobra's, which are about the command line.
func exitOf(err error) *exitError {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit
	}
	return &exitError{status: ExitUsage, cause: err, usage: true}
}

// reportErrors makes a command print its errors itself, in place of cobra.
func reportErrors(cmd *cobra.Command) {
	cmd.SilenceUsage, cmd.SilenceErrors, cmd.DisableFlagsInUseLine = true, true, true
	onError(cmd, func(err error) error {
		exit := exitOf(err)
		if !exit.printed {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\n", cmd.Name(), exit)
		}
		if exit.usage {
			fmt.Fprintf(cmd.ErrOrStderr(), "Run %s --help for the flags.\n", cmd.CommandPath())
		}
		return exit
	})
}

// onError passes every error of a command's flags and of its RunE through handle.
func onError(cmd *cobra.Command, handle func(error) error) {
	run, flagError := cmd.RunE, cmd.FlagErrorFunc()
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return handle(flagError(cmd, err)) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil {
			return handle(err)
		}
		return nil
	}
}

// processStdout tells the process's own output from one that a test has put in its place.
var processStdout = os.Stdout

// Subcommand readies a command to be added to a manager's. Failed is its status
// for a provider that ends the process through klog.
//
// A manager's main turns every error into status 1. So the command ends the process
// itself with any status but 0, unless its caller has redirected its output.
func Subcommand(cmd *cobra.Command, failed int) *cobra.Command {
	ownsProcess := func() bool { return cmd.OutOrStdout() == processStdout }
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := untilSignal(cmd.Context())
		defer cmd.SetContext(cmd.Context())
		cmd.SetContext(ctx)
		if ownsProcess() {
			// The context stays alive, since some providers take its end for a fatal error.
			klog.OsExit = func(int) { os.Exit(failed) }
		} else {
			defer stop()
		}
		return run(cmd, args)
	}
	reportErrors(cmd)
	onError(cmd, func(err error) error {
		if ownsProcess() {
			klog.Flush()
			os.Exit(exitOf(err).status)
		}
		return err
	})
	// A manager's command prints its own flags in the help of every subcommand.
	plain := &cobra.Command{}
	cmd.SetUsageFunc(plain.UsageFunc())
	cmd.SetHelpFunc(plain.HelpFunc())
	return cmd
}
