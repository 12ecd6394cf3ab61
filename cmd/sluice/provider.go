package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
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
				"NAME STATE SEEN VERSION EXPIRES QUEUE POOL",
				func(p client.Provider) []string {
					return []string{
						p.Name,
						string(p.State),
						lastSeen(p),
						cmp.Or(p.Version, "-"),
						when(p.CertificateExpiresAt),
						strconv.Itoa(p.QueueDepth),
						cmp.Or(p.Pool, "-"),
					}
				},
			)
		}),
		onProvider("show", "Describe one host", showProvider),
		setProviderCommand(),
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

func onProvider(verb, short string, act action) *cobra.Command {
	return actionCommand(verb+" NAME", short, "  sluice provider "+verb+" host-1", completeProvider, act)
}

func changeProvider(
	done string,
	change func(*client.Client, context.Context, string) (client.Provider, error),
) action {
	return func(cmd *cobra.Command, c *client.Client, name string) error {
		p, err := change(c, cmd.Context(), name)
		if err != nil {
			return err
		}
		return printLine(cmd, p, done+" provider "+name+".")
	}
}

func setProviderCommand() *cobra.Command {
	var pool string
	set := func(cmd *cobra.Command, c *client.Client, name string) error {
		p, err := c.SetProviderPool(cmd.Context(), name, pool)
		if err != nil {
			return err
		}
		if p.Pool == "" {
			return printLine(cmd, p, "Provider "+name+" is in no pool.")
		}
		return printLine(cmd, p, "Provider "+name+" is in the pool "+p.Pool+".")
	}
	cmd := onProvider("set", "Put a host in a pool, or take it out", set)
	cmd.Use = "set NAME --pool POOL"
	cmd.Example = "  sluice provider set host-1 --pool ci\n  sluice provider set host-1 --pool ''"
	cmd.Flags().StringVar(&pool, "pool", "", "the host's `POOL`, which is made if it is new; '' for none")
	cli.Require(cmd, "pool")
	return cmd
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
		{"pool", p.Pool},
		{"pool warning", p.PoolWarning},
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
