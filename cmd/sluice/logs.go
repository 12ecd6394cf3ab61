package main

import (
	"errors"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func logsCommand() *cobra.Command {
	var follow bool
	var offset uint64
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Show a command's output",
		Long: `Print a command's buffered output on stdout and stderr. If some of the output is no
longer kept, a message says how much is missing. --offset counts the bytes of both
streams together, including any missing bytes.

logs does not exit with the command's status. Use "sluice work wait" for that.`,
		Example:           "  sluice logs --follow " + exampleID,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeWork,
		RunE: onCommand(func(cmd *cobra.Command, c *client.Client, args []string) error {
			r, err := showOutput(cmd, escaped, func(out commandOutput) (copywork.Receipt, error) {
				return c.Logs(cmd.Context(), args[0], out.logOptions(int64(offset), follow))
			})
			if errors.Is(err, errNoReader) {
				return err
			}
			if err == nil && r.Error != nil {
				note("%s [%s]", r.Error.Message, r.Error.Code)
			}
			return conclude(cmd, r, err)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the command has ended")
	addOffset(cmd, &offset)
	return cmd
}

func (out commandOutput) logOptions(offset int64, follow bool) client.LogOptions {
	return client.LogOptions{Offset: offset, Follow: follow, Stdout: out.stdout, Stderr: out.stderr, OnGap: out.onGap}
}

func addOffset(cmd *cobra.Command, offset *uint64) {
	cmd.Flags().Uint64Var(offset, "offset", 0, "start at this byte of the output")
}
