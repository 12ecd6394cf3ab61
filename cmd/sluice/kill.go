package main

import (
	"os"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
)

func killCommand() *cobra.Command {
	var signal string
	cmd := &cobra.Command{
		Use:   "kill ID",
		Short: "Send a signal to a command",
		Long: `Send a signal to a running command, without waiting for the command to end.

KILL goes to all of the command's processes. INT, QUIT, TERM, TSTP, STOP and CONT go to
its process group. Any other signal goes only to its main process.`,
		Example:           "  sluice kill " + exampleID + "\n  sluice kill --signal HUP " + exampleID,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeWork,
		RunE: onCommand(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if signal == "" {
				return cli.Usage("--signal is empty")
			}
			if err := c.Signal(cmd.Context(), args[0], signal); err != nil || !cli.JSON(cmd) {
				return err
			}
			return cli.PrintJSON(os.Stdout, map[string]string{"id": args[0], "signal": signal})
		}),
	}
	cmd.Flags().StringVarP(&signal, "signal", "s", "TERM", "the signal's name or number")
	return cmd
}
