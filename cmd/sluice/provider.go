package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
)

var completeProvider = completeID((*client.Client).Providers, func(p client.Provider) string { return p.Name })

func providerCommand() *cobra.Command {
	return group(
		"provider",
		"Manage enrolled hosts",
		"  sluice provider ls\n  sluice provider drain --wait host-1",
		listCommand("provider", "List the enrolled hosts", func(cmd *cobra.Command, c *client.Client) error {
			return printAll(
				cmd,
				c.Providers(cmd.Context()),
				"NAME STATE SEEN VERSION EXPIRES QUEUE",
				func(p client.Provider) []string {
					return []string{
						p.Name,
						string(p.State),
						lastSeen(p),
						cmp.Or(p.Version, "-"),
						when(p.CertificateExpiresAt),
						strconv.Itoa(p.QueueDepth),
					}
				},
			)
		}),
		onProvider("show", "Describe one host", showProvider),
		drainCommand(),
		onProvider("undrain", "Give a host work again", changeProvider("Undrained", (*client.Client).UndrainProvider)),
		onProvider(
			"revoke",
			"Ban a host: cut it off, and fail its open work",
			changeProvider("Revoked", (*client.Client).RevokeProvider),
		),
		onProvider("rm", "Revoke a host, and free its name", func(cmd *cobra.Command, c *client.Client, name string) error {
			if err := c.RemoveProvider(cmd.Context(), name); err != nil {
				return err
			}
			return printLine(cmd, map[string]string{"name": name, "state": "removed"}, "Removed provider "+name+".")
		}),
	)
}

type providerAction func(cmd *cobra.Command, c *client.Client, name string) error

func onProvider(verb, short string, act providerAction) *cobra.Command {
	return &cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Example:           "  sluice provider " + verb + " host-1",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeProvider,
		RunE: withClient(
			func(cmd *cobra.Command, c *client.Client, args []string) error { return act(cmd, c, args[0]) },
		),
	}
}

func changeProvider(
	done string,
	change func(*client.Client, context.Context, string) (client.Provider, error),
) providerAction {
	return func(cmd *cobra.Command, c *client.Client, name string) error {
		p, err := change(c, cmd.Context(), name)
		if err != nil {
			return err
		}
		return printLine(cmd, p, done+" provider "+name+".")
	}
}

func drainCommand() *cobra.Command {
	var wait bool
	cmd := onProvider("drain", "Give a host no new work", func(cmd *cobra.Command, c *client.Client, name string) error {
		p, err := c.DrainProvider(cmd.Context(), name)
		if err == nil && wait {
			p, err = c.AwaitDrained(cmd.Context(), name)
		}
		if err != nil {
			return err
		}
		if p.QueueDepth > 0 {
			return printLine(cmd, p, fmt.Sprintf("Draining provider %s; open works: %d.", name, p.QueueDepth))
		}
		return printLine(cmd, p, "Drained provider "+name+".")
	})
	cmd.Flags().BoolVar(&wait, "wait", false, "return once its open work has ended")
	return cmd
}

func showProvider(cmd *cobra.Command, c *client.Client, name string) error {
	p, err := c.Provider(cmd.Context(), name)
	if err != nil {
		return err
	}
	clash := ""
	if !p.ClashedAt.IsZero() {
		clash = fmt.Sprintf("a second host showed this identity at %s, from %s, and was refused", when(p.ClashedAt),
			p.ClashAddress)
	}
	return printOne(cmd, p, [][2]string{
		{
			"name",
			p.Name,
		},
		{"state", string(p.State)},
		{"last seen", lastSeen(p)},
		{"address", p.Address},
		{"version", p.Version},
		{"certificate expires", when(p.CertificateExpiresAt)},
		{"queue depth", strconv.Itoa(p.QueueDepth)},
		{"enrolled", when(p.EnrolledAt)},
		{"join token", p.Token},
		{"ephemeral", yesNo(p.Ephemeral)},
		{"clash", clash},
	}...)
}

func lastSeen(p client.Provider) string {
	if p.Online {
		return "now"
	}
	return when(p.SeenAt)
}
