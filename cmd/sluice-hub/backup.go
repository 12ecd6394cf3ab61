package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/hub"
)

func backupCommand() *cobra.Command {
	var stateDir string
	var withoutBundles bool
	cmd := &cobra.Command{
		Use:   "backup --state-dir DIR FILE",
		Short: "Back up the database, the bundles, the CA and hub.toml to one file",
		Long: `Write the hub's database, bundles, CA and hub.toml to one file. The hub can keep running
meanwhile. The file contains the CA's private keys, so protect it as carefully as the
hub itself. It does not contain the data of copies that are in progress.

If FILE is -, the backup is written to stdout.`,
		Example: "  sluice-hub backup --state-dir /var/lib/sluice-hub /backups/hub.tar",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "-" {
				return backUpToStdout(cmd, stateDir, !withoutBundles)
			}
			backUp := hub.Backup
			if withoutBundles {
				backUp = hub.BackupWithoutBundles
			}
			if err := backUp(cmd.Context(), stateDir, args[0]); err != nil {
				return err
			}
			return printResult(cmd, map[string]string{"file": args[0]}, "Wrote "+args[0]+".")
		},
	}
	stateDirFlag(cmd, &stateDir)
	cmd.Flags().BoolVar(&withoutBundles, "without-bundles", false, "leave out the bundles of 64 KiB or more")
	return cmd
}

func backUpToStdout(cmd *cobra.Command, stateDir string, withBundles bool) error {
	if cli.JSON(cmd) {
		return cli.Usage("--json cannot be used when the backup is written to stdout")
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return cli.Usage("a backup is not written to a terminal; redirect stdout to a file or a pipe")
	}
	// If the reader goes away, the write must fail without ending the process, so that the snapshot is removed.
	signal.Ignore(syscall.SIGPIPE)
	return hub.StreamBackup(cmd.Context(), stateDir, os.Stdout, withBundles)
}

func restoreCommand() *cobra.Command {
	var stateDir string
	var holdLinks bool
	cmd := &cobra.Command{
		Use:   "restore --state-dir DIR FILE",
		Short: "Restore a hub from a backup into an empty directory",
		Long: `Restore a hub from a backup into an empty directory. The hosts, keys and bundles in the
backup work again, even if they were revoked after the backup was made. Work that was
unfinished at that time is marked as failed, and all tickets become invalid.`,
		Example: "  sluice-hub restore --state-dir /var/lib/sluice-hub /backups/hub.tar",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			restore := hub.Restore
			if holdLinks {
				restore = hub.RestoreHoldingLinks
			}
			restored, err := restore(cmd.Context(), stateDir, args[0])
			if err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, `sluice-hub: warning: the hub is back at %s.
Hosts that were revoked, removed or replaced since then are trusted again. Keys and join
tokens that were revoked or used up are live again, and a rotated key has its old secret.
Repeat those changes; the old hub's audit log lists them. Keys made since then are gone,
and hosts that enrolled since must empty their state directories and enroll again.
`, restored.BackupMade.Format(time.RFC3339))
			if holdLinks {
				const held = "Held hosts: %d. Check them, and then let them link with `sluice provider admit`.\n"
				fmt.Fprintf(os.Stderr, held, restored.HeldProviders)
			} else {
				fmt.Fprintln(os.Stderr, "Hosts link as soon as the hub starts. To look at them first, restore with --hold-links.")
			}
			if restored.LostBundles > 0 {
				fmt.Fprintf(os.Stderr, "Bundles that were not in the backup, and now count as removed: %d.\n", restored.LostBundles)
			}
			return printResult(
				cmd,
				restored,
				fmt.Sprintf("Restored. Tickets are void. Open works that were failed: %d.", restored.FailedWork),
			)
		},
	}
	stateDirFlag(cmd, &stateDir)
	cmd.Flags().BoolVar(&holdLinks, "hold-links", false,
		"refuse each host until it is admitted with \"sluice provider admit\"")
	return cmd
}
