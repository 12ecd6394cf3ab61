package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

func workCommand() *cobra.Command {
	return group(
		"work",
		"List, wait for and cancel work, and fetch its output",
		"  sluice work wait \"$(sluice cp --detach big.tar job-7:/inputs/)\"",
		workListCommand(),
		onWork("show", "Show a work's receipt", func(cmd *cobra.Command, c *client.Client, id string) error {
			r, err := c.Work(cmd.Context(), id)
			if err != nil {
				return err
			}
			return printReceipt(cmd, r)
		}),
		workWaitCommand(),
		onWork(
			"cancel",
			"Cancel a work, and show whether it had already taken effect",
			func(cmd *cobra.Command, c *client.Client, id string) error {
				r, err := c.Cancel(cmd.Context(), id)
				if err != nil {
					return err
				}
				return printReceipt(cmd, r)
			},
		),
		workGetCommand(),
	)
}

func workWaitCommand() *cobra.Command {
	wait := func(cmd *cobra.Command, c *client.Client, id string) error {
		r, err := c.Wait(cmd.Context(), id)
		if err != nil || cli.JSON(cmd) {
			err = conclude(cmd, r, err)
		} else {
			err = printReceipt(cmd, r)
		}
		if err == nil && r.Exit != nil {
			return cli.Status(r.Exit.Code)
		}
		return err
	}
	cmd := onWork("wait", "Wait for a work to end, and exit with its status", wait)
	cmd.Annotations = map[string]string{observedWork: firstArgument}
	return cmd
}

const exampleID = "06f9x3m2k8r4t7vq1c5hzb0ade"

func onWork(verb, short string, act action) *cobra.Command {
	return actionCommand(verb+" ID", short, "  sluice work "+verb+" "+exampleID, completeWork, act)
}

func printReceipt(cmd *cobra.Command, r copywork.Receipt) error {
	warnOfSkips(r)
	var failure, copied string
	if r.Error != nil {
		failure = r.Error.Message + " [" + string(r.Error.Code) + "]"
	}
	if r.State.Ended() {
		copied = amount(r)
	}
	if r.Deleted > 0 {
		copied += ", and " + entries(r.Deleted) + " deleted"
	}
	exit := ""
	if r.Exit != nil {
		exit = strings.Join(append([]string{strconv.Itoa(r.Exit.Code)}, exitNotes(*r.Exit)...), "; ")
	}
	return printOne(cmd, r, [][2]string{
		{
			"id",
			r.ID,
		},
		{"kind", string(r.Kind)},
		{"state", string(r.State)},
		{"path", subject(r)},
		{"command", commandLine(r.Command)},
		{"key", wire.KeyLabel(r.Key, r.KeyName)},
		{"request id", r.RequestID},
		{"created", when(r.CreatedAt)},
		{"progress", describeProgress(r)},
		{"waiting for", waitingFor(r)},
		{"amount", copied},
		{"sha256", r.SHA256},
		{"exit", exit},
		{"error", failure},
	}...)
}

func workGetCommand() *cobra.Command {
	var f workFlags
	cmd := &cobra.Command{
		Use:   "get ID DST",
		Short: "Download the output of a detached copy or command",
		Long: `Download the files that "sluice cp --detach" or "sluice collect --detach" has stored on
the hub, even if the sandbox no longer exists. They are written to DST as cp would write
them. If DST is "-", the file, or a tar of the directory's contents, is written to
stdout.

For a detached command, DST must be "-". The command's output is printed on stdout and
stderr.`,
		Example: "  sluice work get \"$(sluice cp --detach job-7:/outputs)\" ./results",
		Args: cobra.MatchAll(
			cobra.ExactArgs(2),
			func(_ *cobra.Command, args []string) error { return checkGet(args[1], &f) },
		),
		ValidArgsFunction: completeWork,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if args[1] == "-" {
				r, err := c.Work(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				if r.Kind == copywork.KindExec || r.Kind == copywork.KindProcess {
					return relay(cmd, escaped, func(out commandOutput) (copywork.Receipt, error) {
						return fetchOutput(cmd.Context(), c, r, out)
					})
				}
			}
			return f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
				if args[1] != "-" {
					return c.Fetch(cmd.Context(), args[0], args[1], opts)
				}
				return fetchToStdout(cmd, func(w io.Writer) (copywork.Receipt, error) {
					return c.FetchTo(cmd.Context(), args[0], w, opts)
				})
			})
		}),
	}
	f.addReceiver(cmd)
	f.addReplace(cmd)
	f.addLinks(cmd)
	return cmd
}

func fetchOutput(
	ctx context.Context,
	c *client.Client,
	r copywork.Receipt,
	out commandOutput,
) (copywork.Receipt, error) {
	if r.Kind == copywork.KindExec {
		return c.FetchOutput(ctx, r.ID, out.stdout, out.stderr)
	}
	r, err := c.Logs(ctx, r.ID, out.logOptions(0, true))
	return r, cmp.Or(err, r.Err())
}

func checkGet(dst string, f *workFlags) error {
	if dst == "-" {
		return f.checkNoLocalCopy()
	}
	return checkLocal(dst)
}

// onCommand makes a RunE of a function whose argument is the id of a command's work. People often give a sandbox.
func onCommand(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		err := run(cmd, c, args)
		if errors.Is(err, copywork.NotFound) && len(args[0]) != len(exampleID) {
			return copywork.AsError(err).WithRemedy("Give the id of a command. `sluice ps SANDBOX` lists them.")
		}
		return err
	})
}
