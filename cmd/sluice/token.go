package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
)

func tokenCommand() *cobra.Command {
	var req client.TokenRequest
	create := &cobra.Command{
		Use: "create", Short: "Make a join token, and print it", Example: "  sluice token create --uses 50 --ttl 1h",
		Args: cobra.MatchAll(cobra.NoArgs, noneEmpty("replace", "ttl", "pool"), func(*cobra.Command, []string) error {
			if req.Uses < 1 {
				return fmt.Errorf("--uses must be at least 1, not %d", req.Uses)
			}
			return nil
		}),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			token, err := c.CreateToken(cmd.Context(), req)
			if err != nil {
				return err
			}
			return printLine(cmd, token, token.Secret)
		}),
	}
	create.Flags().IntVar(&req.Uses, "uses", 1, "how many hosts may enroll with the token")
	create.Flags().Var((*durationFlag)(&req.TTL), "ttl", "how long the token is valid (default 24h)")
	create.Flags().
		StringVar(&req.Replace, "replace", "",
			"let the new host take over the name of this `PROVIDER`, and revoke the old host")
	create.Flags().BoolVar(&req.Ephemeral, "ephemeral", false,
		"remove the enrolled hosts once they have been offline for a while")
	create.Flags().StringVar(&req.Pool, "pool", "", "put the enrolled hosts in this `POOL`, which is created if necessary")
	_ = create.RegisterFlagCompletionFunc("replace", completeProvider)
	return group(
		"token",
		"Manage the tokens with which hosts enroll",
		create.Example,
		create,
		listCommand("token", "List the join tokens", func(cmd *cobra.Command, c *client.Client) error {
			return printAll(
				cmd,
				c.Tokens(cmd.Context()),
				"ID STATE USED EXPIRES EPHEMERAL REPLACES POOL",
				func(t client.Token) []string {
					state := credentialState(t.RevokedAt, t.ExpiresAt)
					if t.Used >= t.Uses {
						state = "spent"
					}
					return []string{
						t.ID,
						state,
						fmt.Sprintf("%d/%d", t.Used, t.Uses),
						when(t.ExpiresAt),
						yesNo(t.Ephemeral),
						cmp.Or(t.Replace, "-"),
						cmp.Or(t.Pool, "-"),
					}
				},
			)
		}),
		actionCommand(
			"revoke ID",
			"Revoke a join token, so that no more hosts can enroll with it",
			"  sluice token revoke "+exampleID,
			completeID((*client.Client).Tokens, func(t client.Token) string { return t.ID }),
			revokeToken,
		),
	)
}

func revokeToken(cmd *cobra.Command, c *client.Client, id string) error {
	token, err := c.RevokeToken(cmd.Context(), id)
	if err != nil {
		return err
	}
	return printLine(cmd, token, "Revoked token "+id+".")
}

func credentialState(revoked, expires time.Time) string {
	switch {
	case !revoked.IsZero():
		return "revoked"
	case !expires.IsZero() && time.Now().After(expires):
		return "expired"
	}
	return "live"
}
