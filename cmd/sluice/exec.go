package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

func execCommand() *cobra.Command {
	var f workFlags
	var env envFlags
	var workdir string
	var timeout durationFlag
	cmd := &cobra.Command{
		Use:   "exec SANDBOX -- CMD...",
		Short: "Run a command in a container",
		Long: `Run a command in a container, as its user, at most once, and after all work that
was staged before. No shell sees the arguments, and the command has no stdin; input
that is piped in gets a warning. The source must have exec = true, and the key must
allow exec.

It exits as the command did, and with 125 for a failure of its own. At a terminal,
control characters are shown as escapes. With --json, the output comes as lines of
JSON, and the last line is the receipt.`,
		Example: `  sluice exec job-7 --workdir /work --timeout 10m -- make test
  sluice exec job-7 --env-file secrets.env -- sh -c 'train < /inputs/data.csv'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errNoDashes
			}
			return checkSandbox(args[0], "--workdir")
		},
		ValidArgsFunction: completeSandboxThenLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			run := client.Command{Args: args[1:], Timeout: time.Duration(timeout)}
			if run.Env, err = env.read(); err != nil {
				return err
			}
			finishWatch := watchStdin()
			defer finishWatch()
			return relay(cmd, func(stdout, stderr io.Writer) (copywork.Receipt, error) {
				run.Stdout, run.Stderr = stdout, stderr
				r, err := c.Exec(cmd.Context(), client.Remote{Sandbox: args[0], Path: workdir}, run, f.Options)
				if err == nil && f.Detach && !cli.JSON(cmd) {
					_, err = fmt.Println(r.ID)
				}
				return r, err
			}, !f.Detach)
		}),
	}
	cli.Relays(cmd)
	requireDashes(cmd)
	flags := cmd.Flags()
	flags.StringVar(&workdir, "workdir", "/", "the command's working directory")
	flags.Var(&timeout, "timeout", "end the command and its children after this long")
	flags.BoolVar(&f.Detach, "detach", false, "print the work's id and return; later work waits for the command")
	env.add(cmd)
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	f.addKeep(cmd)
	return cmd
}

var errNoDashes = copywork.Errorf(copywork.InvalidRequest, "give the sandbox, then --, then the command").
	WithRemedy("For example: sluice exec job-7 -- ls -la")

// requireDashes explains the errors that come from reading a command's flags as sluice's own, when "--" is left out.
func requireDashes(cmd *cobra.Command) {
	// While the flags are parsed, NArg counts the arguments so far. The second argument starts the command.
	commandBegun := func() bool { return cmd.Flags().NArg() > 1 }
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if commandBegun() {
			return errNoDashes
		}
		return err
	})
	cmd.InitDefaultHelpFlag()
	help := cmd.Flags().Lookup("help")
	help.Value = helpUnless{help.Value, commandBegun}
}

// helpUnless is a help flag that fails where it is meant for the command. Otherwise `sluice exec box df -h` would print
// sluice's help and exit 0.
type helpUnless struct {
	pflag.Value
	commandBegun func() bool
}

func (h helpUnless) Set(value string) error {
	if h.commandBegun() {
		return errNoDashes
	}
	return h.Value.Set(value)
}

// relay shows a command's output and how it ended. With exitAlike, it passes on the command's exit code.
func relay(cmd *cobra.Command, run func(stdout, stderr io.Writer) (copywork.Receipt, error), exitAlike bool) error {
	stdout, flushOut := guestOutput(cmd.Context(), os.Stdout)
	stderr, flushErr := guestOutput(cmd.Context(), os.Stderr)
	flushJSON := func() error { return nil }
	if cli.JSON(cmd) {
		stdout, stderr, flushJSON = wire.OutputStreams(func(out wire.Output) error { return cli.PrintJSON(os.Stdout, out) })
	}
	// If the reader of stdout leaves, as head does, the command in the sandbox must end too, and not only this process.
	signal.Ignore(syscall.SIGPIPE)
	var unread atomic.Bool
	r, err := run(pipeWatch{stdout, &unread}, pipeWatch{stderr, &unread})
	if unread.Load() {
		return cli.Status(128 + int(syscall.SIGPIPE))
	}
	if err := conclude(cmd, r, errors.Join(err, flushJSON(), flushOut(), flushErr())); err != nil || !exitAlike {
		return err
	}
	return exitAs(r)
}

// pipeWatch notes that a pipe has lost its reader.
type pipeWatch struct {
	io.Writer
	broken *atomic.Bool
}

func (w pipeWatch) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		w.broken.Store(true)
	}
	return n, err
}

// exitAs prints any notes on how a command ended, and passes its exit code on.
func exitAs(r copywork.Receipt) error {
	if r.Exit == nil {
		return nil
	}
	for _, note := range exitNotes(*r.Exit) {
		fmt.Fprintln(os.Stderr, "sluice: "+copywork.Printable(note))
	}
	return cli.Status(r.Exit.Code)
}

func exitNotes(e copywork.Exit) (notes []string) {
	if e.Message != "" {
		notes = append(notes, e.Message)
	} else if e.Cause != "" {
		notes = append(notes, fmt.Sprintf("what ended the command: %s %s", e.Cause, e.Signal))
	}
	const cut = " was cut at the agent's limit (max_output_bytes); write large results to a file, and collect it"
	if e.StdoutCut {
		notes = append(notes, "stdout"+cut)
	}
	if e.StderrCut {
		notes = append(notes, "stderr"+cut)
	}
	return notes
}
