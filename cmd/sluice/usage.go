package main

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/internal/wire"
)

func usageCommand() *cobra.Command {
	var filter client.AuditFilter
	var by client.UsageGroup
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Add up calls and bytes by key, sandbox or provider",
		Long: `Add up the operations that have ended, by key, sandbox or provider. IN counts the bytes
of files that were sent to sandboxes. OUT counts the bytes of files and command output
that came from them. The totals go back only as far as the audit records do.`,
		Example:           "  sluice usage --by key --since 7d",
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("sandbox", "key")),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			heading := "CALLS FAILED IN OUT " + strings.ToUpper(string(by))
			return printAll(cmd, c.Usage(cmd.Context(), by, filter), heading, func(u client.Usage) []string {
				return []string{
					strconv.FormatInt(u.Calls, 10),
					strconv.FormatInt(u.Failures, 10),
					size(u.BytesIn),
					size(u.BytesOut),
					cmp.Or(wire.KeyLabel(u.Name(), u.KeyName), "-"),
				}
			})
		}),
	}
	choiceFlag(cmd, &by, "by", "what to group the totals by", wire.ByKey, wire.BySandbox, wire.ByProvider)
	addAuditFilters(cmd, &filter)
	return cmd
}
