package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

var completeProvider = completeID((*client.Client).Providers, func(p client.Provider) string { return p.Name })

func providerCommand() *cobra.Command {
	return group(
		"provider",
		"Manage enrolled hosts",
		"  sluice provider ls\n  sluice provider drain --wait host-1",
		providerListCommand(),
		onProvider("show", "Describe one host", showProvider),
		setProviderCommand(),
		onProvider("cordon", "Refuse new changes and commands on a host, but still allow reads",
			changeProvider("Cordoned", (*client.Client).CordonProvider)),
		onProvider("uncordon", "Allow changes and commands on a cordoned host again",
			changeProvider("Uncordoned", (*client.Client).UncordonProvider)),
		drainCommand(),
		onProvider(
			"undrain",
			"Send work to a drained host again",
			changeProvider("Undrained", (*client.Client).UndrainProvider),
		),
		admitCommand(),
		onProvider(
			"revoke",
			"Disconnect a host permanently, and fail its open work",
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

func providerListCommand() *cobra.Command {
	var filter client.ProviderFilter
	cmd := listCommand("provider", "List the enrolled hosts", func(cmd *cobra.Command, c *client.Client) error {
		const heading = "NAME STATE SEEN VERSION EXPIRES QUEUE POOL HUB"
		return printAll(cmd, c.FindProviders(cmd.Context(), filter), heading, func(p client.Provider) []string {
			return []string{
				p.Name,
				string(p.State),
				lastSeen(p),
				cmp.Or(p.Version, "-"),
				when(p.CertificateExpiresAt),
				strconv.Itoa(p.QueueDepth),
				cmp.Or(p.Pool, "-"),
				cmp.Or(p.HubVersion, "-"),
			}
		})
	})
	cmd.Long = "List the enrolled hosts. VERSION is the agent's version, and HUB is the hub's version."
	cmd.Example = "  sluice provider ls --state offline\n  sluice provider ls --older-than hub --json"
	cmd.Args = cobra.MatchAll(cobra.NoArgs, noneEmpty("name", "state", "pool", "older-than"))
	flags := cmd.Flags()
	flags.StringVar(&filter.Name, "name", "", "list only hosts whose names match this `GLOB`")
	flags.StringVar((*string)(&filter.State), "state", "",
		"list only hosts in this `STATE`: online, offline, draining, cordoned, held or revoked")
	flags.StringVar(&filter.Pool, "pool", "", "list only hosts in this `POOL`")
	flags.StringVar(
		&filter.OlderThan,
		"older-than",
		"",
		"list only hosts whose agent is older than this `VERSION`; \"hub\" means the hub's version",
	)
	checkState := oneOf(cmd, "state", wire.Online, wire.Offline, wire.Draining, wire.Cordoned, wire.Held, wire.Revoked)
	cmd.Args = cobra.MatchAll(cmd.Args, checkState)
	return cmd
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
	cmd.Flags().StringVar(&pool, "pool", "", "the host's `POOL`, which is created if necessary; '' for none")
	cli.Require(cmd, "pool")
	return cmd
}

func drainCommand() *cobra.Command {
	var wait bool
	var timeout durationFlag
	cmd := onProvider(
		"drain",
		"Stop sending new work to a host, and let its open work finish",
		func(cmd *cobra.Command, c *client.Client, name string) error {
			p, err := c.DrainProvider(cmd.Context(), name)
			if err == nil && (wait || timeout > 0) {
				p, err = awaitDrained(cmd.Context(), c, p, time.Duration(timeout))
			}
			if err != nil {
				return err
			}
			if p.QueueDepth > 0 {
				return printLine(cmd, p, fmt.Sprintf("Draining provider %s; open works: %d.", name, p.QueueDepth))
			}
			return printLine(cmd, p, "Drained provider "+name+".")
		},
	)
	cmd.Args = cobra.MatchAll(cmd.Args, noneEmpty("timeout"))
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the host's open work has ended")
	cmd.Flags().Var(&timeout, "timeout", "wait at most this long, and then fail; the host keeps draining")
	return cmd
}

// awaitDrained has no timeout if that is 0.
func awaitDrained(
	ctx context.Context,
	c *client.Client,
	p client.Provider,
	timeout time.Duration,
) (client.Provider, error) {
	listOpenWork := "`sluice work ls --open --provider " + p.Name + "` lists it."
	notice := time.AfterFunc(noticeAfter, func() {
		note("waiting for the open work of %s to end. %s", p.Name, listOpenWork)
	})
	defer notice.Stop()
	waiting := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	drained, err := c.AwaitDrained(waiting, p.Name)
	if err == nil || waiting.Err() == nil || ctx.Err() != nil {
		return drained, err
	}
	if drained, err = c.Provider(ctx, p.Name); err != nil || drained.QueueDepth == 0 {
		return drained, err
	}
	const message = "the provider %s still has %s after %s, and goes on draining"
	open := english.Plural(drained.QueueDepth, "open work", "")
	return drained, copywork.Errorf(copywork.Timeout, message, p.Name, open, config.FormatDuration(timeout)).
		WithRemedy("Wait again, or cancel that work. " + listOpenWork)
}

func admitCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "admit [NAME...]",
		Short: "Let hosts connect that were put on hold by a restore",
		Long: `Let hosts connect again after "sluice-hub restore --hold-links" has put them on hold.
The restored hub does not know which hosts were revoked after the backup was made, so
revoke those again first.`,
		Example: "  sluice provider admit host-1\n  sluice provider admit --all",
		Args: func(_ *cobra.Command, names []string) error {
			if all == (len(names) > 0) {
				return errors.New("give either the names of providers, or --all")
			}
			return nil
		},
		ValidArgsFunction: completeProvider,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, names []string) error {
			ctx := cmd.Context()
			if all {
				for p, err := range c.FindProviders(ctx, client.ProviderFilter{State: wire.Held}) {
					if err != nil {
						return err
					}
					names = append(names, p.Name)
				}
			}
			if len(names) == 0 {
				warn("no provider is held")
			}
			admitted := func(yield func(client.Provider, error) bool) {
				for _, name := range names {
					if !yield(c.AdmitProvider(ctx, name)) {
						return
					}
				}
			}
			return printAll(cmd, admitted, "", func(p client.Provider) []string {
				return []string{"Provider " + p.Name + " may link."}
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "admit every host that is held")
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
		{"hub version", p.HubVersion},
		{"cordoned", yesNo(p.Cordoned)},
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
