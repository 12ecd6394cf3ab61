package main

import (
	"github.com/spf13/cobra"

	"example.com/sluice/hub"
)

func adminKeyCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:     "admin-key --state-dir DIR",
		Short:   "Make a new admin key without needing an existing key, and print it",
		Example: `  export SLUICE_KEY="$(sluice-hub admin-key --state-dir /var/lib/sluice-hub)"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			key, err := hub.AdminKey(cmd.Context(), stateDir)
			if err != nil {
				return err
			}
			return printResult(cmd, map[string]string{"key": key}, key)
		},
	}
	stateDirFlag(cmd, &stateDir)
	return cmd
}
