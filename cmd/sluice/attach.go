package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

type attachFlags struct {
	noStdin    bool
	offset     uint64
	detachKeys detachKeys
}

func attachCommand() *cobra.Command {
	var f attachFlags
	cmd := &cobra.Command{
		Use:   "attach ID",
		Short: "Connect to a running command",
		Long: `Show the output that a command has kept, follow it, and pass stdin on if the
command was started with -i or -t. Several callers may attach at once.

If the command has a terminal, it takes the place of yours, and the detach keys
leave it. Otherwise Ctrl-C leaves it, and the end of stdin ends its input, unless
stdin is /dev/null. A background command goes on after you leave.

It exits as the command did, and with 125 for a failure of its own.`,
		Example:           "  sluice attach \"$(sluice exec job-7 -t --background -- sh)\"",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeWork,
		RunE:              withClient(f.run),
	}
	cli.Relays(cmd)
	cmd.Flags().BoolVar(&f.noStdin, "no-stdin", false, "only show the output")
	addOffset(cmd, &f.offset)
	f.detachKeys.add(cmd)
	return cmd
}

func (f *attachFlags) run(cmd *cobra.Command, c *client.Client, args []string) error {
	ctx := cmd.Context()
	before, err := c.Work(ctx, args[0])
	switch {
	case err != nil:
		return err
	case before.Command == nil:
		return copywork.Errorf(
			copywork.InvalidRequest,
			"work %s is of the kind %q, and runs no command",
			before.ID,
			before.Kind,
		)
	case before.State.Ended():
		return copywork.Errorf(copywork.NotRunning, "the command has ended").
			WithRemedy("`sluice work show` tells how, and `sluice logs` has its last output for a while.")
	}
	attachment := client.Attachment{Offset: int64(f.offset), KeepInputOpen: before.Command.Terminal}
	if before.Command.Interactive && !f.noStdin && !isNullDevice(os.Stdin) {
		attachment.Stdin = os.Stdin
		attachment.OnInputClosed = func() { note("the command takes no more input") }
	} else if !f.noStdin {
		defer watchStdin("Only a command that was started with -i takes input. Give --no-stdin")()
	}
	var console *console
	mode := escaped
	if before.Command.Terminal && attachment.Stdin != nil {
		mode = verbatim
		console = newConsole(f.detachKeys)
		attachment.Stdin = console.input
		attachment.Resizes = console.resizes
		console.takeOver(ctx)
	}
	return relay(cmd, mode, func(out commandOutput) (copywork.Receipt, error) {
		attachment.Stdout = out.stdout
		attachment.Stderr = out.stderr
		attachment.OnGap = out.onGap
		r, err := c.Attach(ctx, before.ID, attachment)
		console.giveBack(r)
		if errors.Is(err, client.ErrDetach) || ctx.Err() != nil {
			return before, client.ErrDetach
		}
		return r, err
	})
}

func isNullDevice(f *os.File) bool {
	info, err := f.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(info, null)
}
