package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"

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
		Long: `Show a running command's buffered output, and then follow its new output. If the command
was started with -i or -t, also forward stdin to it. Several clients may attach at once.

If the command has a terminal, your terminal is connected to it until you press the
detach keys. Otherwise Ctrl-C detaches, and the end of stdin closes the command's input,
unless stdin is /dev/null. A background command keeps running after you detach.

attach exits with the command's status, or with 125 if attach itself fails.`,
		Example:           "  sluice attach \"$(sluice exec job-7 -t --background -- sh)\"",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeWork,
		RunE:              onCommand(f.run),
	}
	cli.Relays(cmd)
	cmd.Flags().BoolVar(&f.noStdin, "no-stdin", false, "show the output, but do not forward stdin")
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
			WithRemedy("`sluice work show` shows how it ended, and `sluice logs` prints any output that is still kept.")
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
		attachment.OnInputClosed = func() {
			note("the command takes no more input; use %s to detach", cmp.Or(f.detachKeys.text, "a signal"))
		}
		console.takeOver(ctx)
	}
	return relay(cmd, mode, func(out commandOutput) (copywork.Receipt, error) {
		attachment.Stdout = out.stdout
		attachment.Stderr = out.stderr
		attachment.OnGap = out.onGap
		var r copywork.Receipt
		var err error
		if mode == verbatim {
			attachment.Offset, err = replay(ctx, c, before.ID, out.logOptions(attachment.Offset, false))
		}
		if err == nil {
			r, err = c.Attach(ctx, before.ID, attachment)
		}
		console.giveBack(r)
		if errors.Is(err, client.ErrDetach) || ctx.Err() != nil {
			return before, client.ErrDetach
		}
		return r, err
	})
}

// terminalQueries matches the sequences to which a terminal answers: requests for the cursor's position, its status,
// its identity, its modes, its size, its colours and its settings.
var terminalQueries = regexp.MustCompile(`\x1b(\[[?>=]?[0-9;]*([nc]|\$p)|\[>0?q|\[\?u|\[(1[13-9]|2[01])[0-9;]*t|` +
	`\][0-9;a-z]*;\?(\x07|\x1b\\)|P[+$]q[^\x1b]*\x1b\\)`)

// replay shows the output that a command has kept, and returns the offset after it. It leaves out old queries, because
// the terminal would answer them again, as if the user had typed the answers.
func replay(ctx context.Context, c *client.Client, id string, opts client.LogOptions) (offset int64, err error) {
	var kept bytes.Buffer
	screen, onGap, offset := opts.Stdout, opts.OnGap, opts.Offset
	opts.Stdout = &kept
	opts.Stderr = &kept
	opts.OnGap = func(gap copywork.Gap) {
		if gap.Bytes > 0 { // The attachment reports the other kind, which comes after the output.
			offset += gap.Bytes
			onGap(gap)
		}
	}
	if _, err := c.Logs(ctx, id, opts); err != nil {
		return 0, err
	}
	_, err = screen.Write(terminalQueries.ReplaceAll(kept.Bytes(), nil))
	return offset + int64(kept.Len()), err
}

func isNullDevice(f *os.File) bool {
	info, err := f.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(info, null)
}
