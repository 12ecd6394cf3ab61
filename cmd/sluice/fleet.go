package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
)

func listCommand(parent, short string, run func(*cobra.Command, *client.Client) error) *cobra.Command {
	return &cobra.Command{
		Use:               "ls",
		Short:             short,
		Example:           "  sluice " + parent + " ls\n  sluice " + parent + " ls --json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error { return run(cmd, c) }),
	}
}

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
	create.Flags().IntVar(&req.Uses, "uses", 1, "how many hosts may enroll with it")
	create.Flags().Var((*durationFlag)(&req.TTL), "ttl", "how long it can be used (default 24h)")
	create.Flags().
		StringVar(&req.Replace, "replace", "",
			"give the host that uses it the name of this `PROVIDER`, and cut the old host off")
	create.Flags().BoolVar(&req.Ephemeral, "ephemeral", false, "remove its hosts once they have been offline for a while")
	create.Flags().StringVar(&req.Pool, "pool", "", "put its hosts in this `POOL`, which is made if it is new")
	_ = create.RegisterFlagCompletionFunc("replace", completeProvider)
	return group("token", "Manage the tokens with which hosts enroll", create.Example, create,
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
		revokeCommand("token", "Keep a join token from being used again", (*client.Client).RevokeToken,
			completeID((*client.Client).Tokens, func(t client.Token) string { return t.ID })))
}

func keyCommand() *cobra.Command {
	var req client.KeyRequest
	var allow []string
	permissions := []string{"read", "write", "exec", "admin"}
	create := &cobra.Command{
		Use:     "create --allow LIST",
		Short:   "Make an API key, and print it",
		Example: "  sluice key create --allow read,write --sandbox 'job-*' --ttl 24h",
		Args: cobra.MatchAll(cobra.NoArgs, noneEmpty("sandbox", "ttl"), func(*cobra.Command, []string) error {
			for _, word := range allow {
				word = strings.TrimSpace(word)
				if !slices.Contains(permissions, word) {
					return fmt.Errorf("--allow takes %s, not %q", strings.Join(permissions, ", "), word)
				}
				req.Allow = append(req.Allow, client.Permission(word))
			}
			return nil
		}),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			key, err := c.CreateKey(cmd.Context(), req)
			if err != nil {
				return err
			}
			return printLine(cmd, key, key.Secret)
		}),
	}
	flags := create.Flags()
	flags.StringSliceVar(&allow, "allow", nil, "a `LIST` of read, write, exec and admin; admin includes the others")
	flags.StringVar(
		&req.Sandbox,
		"sandbox",
		"",
		"limit it to the sandboxes that match this `GLOB`, NAME, NAME@PROVIDER or NAME@POOL",
	)
	flags.StringVar(&req.Name, "name", "", "a note on whose key it is")
	flags.Var((*durationFlag)(&req.TTL), "ttl", "how long it lasts (default: until revoked)")
	cli.Require(create, "allow")
	_ = create.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(permissions, cobra.ShellCompDirectiveNoFileComp))
	return group("key", "Manage API keys", create.Example, create,
		listCommand("key", "List the API keys", func(cmd *cobra.Command, c *client.Client) error {
			return printAll(cmd, c.Keys(cmd.Context()), "ID STATE ALLOW SANDBOX EXPIRES NAME", keyRow)
		}),
		revokeCommand("key", "End a key, its tickets and its live transfers", (*client.Client).RevokeKey,
			completeID((*client.Client).Keys, func(k client.Key) string { return k.ID })))
}

func whoamiCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "whoami",
		Short:             "Show what this key allows, in which sandboxes, and until when",
		Example:           "  sluice whoami\n  sluice whoami --json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			key, err := c.WhoAmI(cmd.Context())
			if err != nil {
				return err
			}
			return printOne(cmd, key, [][2]string{
				{"id", key.ID},
				{"name", key.Name},
				{"allow", joinPermissions(key.Allow)},
				{"sandbox", cmp.Or(key.Sandbox, "*")},
				{"created", when(key.CreatedAt)},
				{"expires", when(key.ExpiresAt)},
			}...)
		}),
	}
}

func joinPermissions(permissions []client.Permission) string {
	words := make([]string, len(permissions))
	for i, p := range permissions {
		words[i] = string(p)
	}
	return strings.Join(words, ",")
}

func keyRow(k client.Key) []string {
	return []string{
		k.ID,
		credentialState(k.RevokedAt, k.ExpiresAt),
		joinPermissions(k.Allow),
		cmp.Or(k.Sandbox, "*"),
		when(k.ExpiresAt),
		cmp.Or(k.Name, "-"),
	}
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

func revokeCommand[T any](
	parent, short string,
	revoke func(*client.Client, context.Context, string) (T, error),
	complete cobra.CompletionFunc,
) *cobra.Command {
	return &cobra.Command{
		Use:               "revoke ID",
		Short:             short,
		Example:           "  sluice " + parent + " revoke " + exampleID,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			record, err := revoke(c, cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return printLine(cmd, record, "Revoked "+parent+" "+args[0]+".")
		}),
	}
}
