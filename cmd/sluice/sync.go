package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func syncCommand() *cobra.Command {
	var f workFlags
	var watch bool
	cmd := &cobra.Command{
		Use:   "sync SRC DST",
		Short: "Make a directory's contents match another's, sending only what differs",
		Long: `Make the contents of the directory DST match those of SRC. Exactly one side must be
SANDBOX:PATH. Unlike in rsync, a slash at the end of SRC makes no difference.

An entry is sent if its type, size, mode or modification time differs. If both sides
have a version of a large file, only the changed blocks are sent. DST does not change
until all differences have arrived and been verified. --delete runs last, and does not
delete entries that were excluded or skipped.

With --watch, the command keeps running, and syncs each change in SRC as it happens,
until you interrupt it.`,
		Example: `  sluice sync ./src job-7:/work --delete --exclude .git
  sluice sync job-7:/outputs ./results --update
  sluice sync . job-7:/work --gitignore --delete --watch
  sluice sync ./src job-7:/work --delete --dry-run`,
		Args: cobra.MatchAll(
			cobra.ExactArgs(2),
			func(_ *cobra.Command, args []string) error { return checkSync(args, &f, watch) },
		),
		ValidArgsFunction: completeRemoteOrLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if watch {
				return watchSync(cmd, c, args, &f)
			}
			return f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
				if src, out := parseRemote(args[0]); out {
					return c.SyncOut(cmd.Context(), src, args[1], opts)
				}
				return c.SyncIn(cmd.Context(), args[0], mustRemote(args[1]), opts)
			})
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.Delete, "delete", false, "delete entries in DST that are not in SRC")
	flags.BoolVar(&f.Checksum, "checksum", false, "compare files by SHA-256 instead of by modification time")
	flags.BoolVarP(&f.Update, "update", "u", false, "keep a file in DST that is newer than the one in SRC")
	flags.BoolVarP(&f.DryRun, "dry-run", "n", false, "list the changes without making them")
	flags.BoolVar(&watch, "watch", false, "keep running, and sync each change in SRC as it happens")
	f.addSender(cmd)
	f.addReceiver(cmd)
	f.addLinks(cmd)
	return cmd
}

func checkSync(args []string, f *workFlags, watch bool) error {
	switch out := isRemote(args[0]); {
	case slices.Contains(args, "-"):
		return errors.New("a sync is between two directories; for a tar, use `sluice cp`")
	case isRemote(args[1]) == out:
		return errors.New("one side must be SANDBOX:PATH, and the other local; start a local name that has a colon with ./")
	case watch && (f.DryRun || f.Detach || f.ID != ""):
		return errors.New("--watch cannot be combined with --dry-run, --detach or --id")
	case out && (f.Detach || f.ID != ""):
		return errors.New("--detach and --id apply only to a sync into a sandbox")
	case f.DryRun && f.Detach:
		return errors.New("--dry-run cannot be combined with --detach")
	}
	return nil
}

// watchSync prints each round of a watched sync. An interrupt is how it is meant to end, so that is no failure once a
// round has succeeded.
func watchSync(cmd *cobra.Command, c *client.Client, args []string, f *workFlags) error {
	opts, err := f.options()
	if err != nil {
		return err
	}
	begun := false
	var lastFailure string
	// An outage fails one round after another in the same way, which is worth only one warning.
	warnOnce := func(failure error) {
		if failure.Error() != lastFailure {
			warn("%v [%s]; trying again", failure, copywork.AsError(failure).Code)
		}
		lastFailure = failure.Error()
	}
	report := func(r copywork.Receipt, failure error) error {
		bar.clear()
		if failure != nil {
			warnOnce(failure)
			return nil
		}
		lastFailure = ""
		if err := conclude(cmd, r, nil); err != nil {
			return err
		}
		if !f.quiet && !cli.JSON(cmd) {
			fmt.Fprintf(os.Stderr, "%s %s.\n", time.Now().Format(time.TimeOnly), f.outcome(r))
			if !begun {
				fmt.Fprintln(os.Stderr, "Watching for changes. Press Ctrl-C to stop.")
			}
		}
		begun = true
		return nil
	}
	if src, out := parseRemote(args[0]); out {
		err = c.WatchSyncOut(cmd.Context(), src, args[1], opts, report)
	} else {
		err = c.WatchSyncIn(cmd.Context(), args[0], mustRemote(args[1]), opts, report)
	}
	bar.clear()
	if begun && cmd.Context().Err() != nil {
		return nil //nolint:nilerr // The user has ended the watch.
	}
	return err
}

func printChanges(w io.Writer, changes []copywork.Change) error {
	out := bufio.NewWriter(w)
	for _, c := range changes {
		if c.Type == copywork.TypeDir {
			c.Path += "/"
		}
		fmt.Fprintf(out, "%-6s %s\n", c.Action, copywork.Printable(c.Path))
	}
	return out.Flush()
}
