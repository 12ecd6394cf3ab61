package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
)

func whoamiCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "whoami",
		Short:             "Show what your key allows, in which sandboxes, and until when",
		Example:           "  sluice whoami\n  sluice whoami --json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			key, err := c.WhoAmI(cmd.Context())
			if err != nil {
				return err
			}
			var rateLimit, quota string
			if key.RateLimit > 0 {
				rateLimit = fmt.Sprintf("%g requests a second", key.RateLimit)
			}
			if key.QuotaBytes > 0 {
				quota = size(key.QuotaBytes)
			}
			return printOne(cmd, key, [][2]string{
				{"id", key.ID},
				{"name", key.Name},
				{"allow", joinPermissions(key.Allow)},
				{"sandbox", cmp.Or(key.Sandbox, "*")},
				{"paths", strings.Join(key.Paths, ",")},
				{"rate limit", rateLimit},
				{"quota", quota},
				{"created", when(key.CreatedAt)},
				{"expires", when(key.ExpiresAt)},
				{"creator", key.CreatedBy},
				{"subject", key.Subject},
			}...)
		}),
	}
}
