package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"example.com/sluice/hub"
)

func migrateCommand() *cobra.Command {
	var stateDir, path string
	cmd := &cobra.Command{
		Use:   "migrate --state-dir DIR",
		Short: "Move a single hub to PostgreSQL and S3, where it can have replicas",
		Long: `Move a single hub's data to the PostgreSQL database and the S3 bucket that hub.toml
names. Stop the hub first. Hosts, keys, tickets, bundles, audit records, staged work and
stored outputs are all preserved. If the command is interrupted, run it again.`,
		Example: "  sluice-hub migrate --state-dir /var/lib/sluice-hub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(stateDir, path)
			if err != nil {
				return err
			}
			m, err := hub.Migrate(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			for _, id := range m.Damaged {
				fmt.Fprintf(os.Stderr,
					"sluice-hub: warning: the bytes of work %s were damaged in the old spool; that copy will fail.\n", id)
			}
			if m.Already {
				return printResult(cmd, m, "The hub has moved already. Nothing was changed.")
			}
			const format = "Moved, with %d blobs of %d bytes in all. Start the hub. " +
				"A further replica needs a copy of hub.toml and of the folder ca."
			return printResult(cmd, m, fmt.Sprintf(format, m.Blobs, m.Bytes))
		},
	}
	stateDirFlag(cmd, &stateDir)
	configFlag(cmd, &path)
	return cmd
}
