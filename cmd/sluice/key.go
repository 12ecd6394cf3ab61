package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

var completeKey = completeID((*client.Client).Keys, func(k client.Key) string { return k.ID })

func keyCommand() *cobra.Command {
	create := keyCreateCommand()
	list := listCommand("key", "List the API keys", func(cmd *cobra.Command, c *client.Client) error {
		return printAll(cmd, c.Keys(cmd.Context()), "ID STATE ALLOW SANDBOX EXPIRES USED CREATOR LIMITS NAME", keyRow)
	})
	return group("key", "Manage API keys", create.Example, create, list, keyRotateCommand(), keyRevokeCommand())
}

func keyCreateCommand() *cobra.Command {
	var req client.KeyRequest
	var allow, permissions []string
	for _, permission := range wire.Permissions() {
		permissions = append(permissions, string(permission))
	}
	checkFlags := func(*cobra.Command, []string) error {
		for _, word := range allow {
			word = strings.TrimSpace(word)
			if !slices.Contains(permissions, word) {
				return fmt.Errorf("--allow takes %s, not %q", strings.Join(permissions, ", "), word)
			}
			req.Allow = append(req.Allow, client.Permission(word))
		}
		// An unset shell variable must not make a key without the limit.
		for name, values := range map[string][]string{"sandbox": req.Sandboxes, "path": req.Paths} {
			if slices.Contains(values, "") {
				return fmt.Errorf("--%s cannot be empty or zero; give it a value, or leave it out", name)
			}
		}
		return nil
	}
	cmd := &cobra.Command{
		Use:   "create --allow LIST",
		Short: "Make an API key, and print it",
		Long: `Create an API key, and print it. The new key cannot allow more than your own key does,
or expire later.

The permission observe lets a key see hosts, work and audit records, but not the
contents of files. admin includes all other permissions. A key that is limited by --path
cannot have exec, observe or admin.`,
		Example: `  sluice key create --allow read,write --sandbox 'job-*' --ttl 24h
  sluice key create --allow read --sandbox 'ci-*' --sandbox 'test-*' --path /outputs`,
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("ttl", "quota"), checkFlags),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if len(req.Sandboxes) == 1 { // An earlier hub knows only this field.
				req.Sandbox = req.Sandboxes[0]
				req.Sandboxes = nil
			}
			key, err := c.CreateKey(cmd.Context(), req)
			if err != nil {
				return err
			}
			return printLine(cmd, key, key.Secret)
		}),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&allow, "allow", nil, "a comma-separated `LIST` of read, write, exec, observe and admin")
	flags.StringArrayVar(&req.Sandboxes, "sandbox", nil,
		"limit the key to sandboxes that match this `GLOB`, which may end in @PROVIDER or @POOL (repeatable)")
	flags.StringArrayVar(&req.Paths, "path", nil, "limit the key to this `PATH` and everything below it (repeatable)")
	flags.StringVar(&req.Name, "name", "", "a label that says whose key it is")
	flags.Var(
		(*durationFlag)(&req.TTL),
		"ttl",
		"how long the key is valid (default: until revoked, or the hub's max_key_ttl)",
	)
	setRate := func(text string) (err error) {
		req.RateLimit, err = strconv.ParseFloat(text, 64)
		if err != nil || !(req.RateLimit > 0) || math.IsInf(req.RateLimit, 0) {
			return errors.New("give a number of requests a second, such as 10")
		}
		return nil
	}
	flags.Func("rate", "limit the key to `N` requests a second (default: your own key's limit)", setRate)
	flags.Var(
		(*sizeFlag)(&req.QuotaBytes),
		"quota",
		"how much data the key may store on the hub (default: your own key's quota)",
	)
	cli.Require(cmd, "allow")
	_ = cmd.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(permissions, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func keyRotateCommand() *cobra.Command {
	grace := durationFlag(wire.DefaultGrace)
	rotate := func(cmd *cobra.Command, c *client.Client, id string) error {
		key, err := c.RotateKey(cmd.Context(), id, time.Duration(grace))
		if err != nil {
			return err
		}
		if grace > 0 && isTerminal(os.Stderr) {
			fmt.Fprintf(os.Stderr, "The old secret works until %s.\n", when(key.GraceEndsAt))
		}
		return printLine(cmd, key, key.Secret)
	}
	cmd := actionCommand("rotate ID", "Give a key a new secret, and print it",
		"  sluice key rotate "+exampleID+" --grace 10m", completeKey, rotate)
	cmd.Long = `Give a key a new secret, and print it. The key keeps its id, work, bundles, tickets and
idempotency keys. If the old secret has leaked, give --grace 0.`
	cmd.Flags().Var(&grace, "grace", "how long the old secret still works")
	return cmd
}

func keyRevokeCommand() *cobra.Command {
	var cascade, yes bool
	act := func(cmd *cobra.Command, c *client.Client, id string) error {
		if !yes && isTerminal(os.Stdin) {
			if err := confirmIfLastAdmin(cmd.Context(), c, id, cascade); err != nil {
				return err
			}
		}
		revoke := c.RevokeKey
		if cascade {
			revoke = c.RevokeKeyAndDescendants
		}
		key, err := revoke(cmd.Context(), id)
		if err != nil {
			return err
		}
		if count := len(key.AlsoRevoked); count > 0 {
			return printLine(cmd, key, fmt.Sprintf("Revoked key %s, and %s made from it.", id, english.Plural(count, "key", "")))
		}
		return printLine(cmd, key, "Revoked key "+id+".")
	}
	cmd := actionCommand("revoke ID", "Revoke a key and its tickets, and stop its transfers",
		"  sluice key revoke "+exampleID, completeKey, act)
	cmd.Flags().BoolVar(&cascade, "cascade", false, "also revoke the keys that it created, directly or indirectly")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "at a terminal, do not ask before revoking the last admin key")
	return cmd
}

// confirmIfLastAdmin asks the user before a revocation that would leave the hub without an admin of the whole fleet.
func confirmIfLastAdmin(ctx context.Context, c *client.Client, id string, cascade bool) error {
	creators := map[string]string{}
	var admins []string
	for key, err := range c.Keys(ctx) {
		if err != nil {
			return err
		}
		creators[key.ID] = key.CreatedBy
		// An older hub sends only the field Sandbox, in which commas separate the globs.
		reachesAll := wire.MatchAllSandboxes(strings.FieldsFunc(key.Sandbox, func(r rune) bool { return r == ',' }))
		if slices.Contains(key.Allow, client.Admin) && reachesAll && credentialState(key.RevokedAt, key.ExpiresAt) == "live" {
			admins = append(admins, key.ID)
		}
	}
	survives := func(admin string) bool {
		for cascade && admin != id && creators[admin] != "" {
			admin = creators[admin]
		}
		return admin != id
	}
	if len(admins) == 0 || slices.ContainsFunc(admins, survives) {
		return nil
	}
	fmt.Fprintln(os.Stderr, "This revokes the last admin key.")
	fmt.Fprintln(os.Stderr, "Only `sluice-hub admin-key`, on the hub, can then make another.")
	fmt.Fprint(os.Stderr, "Revoke it? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No answer is a no.
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return copywork.Errorf(copywork.Canceled, "the key was not revoked")
}

func joinPermissions(permissions []client.Permission) string {
	words := make([]string, len(permissions))
	for i, p := range permissions {
		words[i] = string(p)
	}
	return strings.Join(words, ",")
}

func keyRow(k client.Key) []string {
	creator := cmp.Or(k.CreatedBy, "-")
	if k.Subject != "" {
		creator = "oidc"
	}
	limits := slices.Clone(k.Paths)
	if k.RateLimit > 0 {
		limits = append(limits, fmt.Sprintf("%g/s", k.RateLimit))
	}
	if k.QuotaBytes > 0 {
		limits = append(limits, strings.ReplaceAll(size(k.QuotaBytes), " ", ""))
	}
	return []string{
		k.ID,
		credentialState(k.RevokedAt, k.ExpiresAt),
		joinPermissions(k.Allow),
		cmp.Or(k.Sandbox, "*"),
		when(k.ExpiresAt),
		when(k.UsedAt),
		creator,
		cmp.Or(strings.Join(limits, ","), "-"),
		cmp.Or(k.Name, "-"),
	}
}
