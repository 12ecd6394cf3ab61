package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
)

func sandboxCommand() *cobra.Command {
	const lsShort = "List the sandboxes that your key can access on online providers"
	ls := listCommand("sandbox", lsShort, func(cmd *cobra.Command, c *client.Client) error {
		row := func(s client.Sandbox) []string {
			return []string{s.Name, s.Provider, s.Source, cmp.Or(string(s.State), "-"), cmp.Or(s.Pool, "-")}
		}
		return printAll(cmd, c.Sandboxes(cmd.Context()), "NAME PROVIDER SOURCE STATE POOL", row)
	})
	show := &cobra.Command{
		Use:               "show SANDBOX",
		Short:             "Show a sandbox's state, user, working directory and mounts",
		Example:           "  sluice sandbox show job-7",
		Args:              oneSandbox,
		ValidArgsFunction: completeSandboxThenLocal,
		RunE:              withClient(showSandbox),
	}
	return group("sandbox", "List and describe sandboxes", "  sluice sandbox ls\n  sluice sandbox show job-7", ls, show)
}

func showSandbox(cmd *cobra.Command, c *client.Client, args []string) error {
	s, err := c.Sandbox(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	var user string
	if s.User != nil {
		user = fmt.Sprintf("%d:%d", s.User.UID, s.User.GID)
	}
	var mounts []string
	for _, mount := range s.Mounts {
		mounts = append(mounts, mount.String())
	}
	return printOne(cmd, s, [][2]string{
		{"name", s.Name}, {"provider", s.Provider}, {"pool", s.Pool}, {"source", s.Source}, {"state", string(s.State)},
		{"user", user}, {"workdir", s.Workdir.String()}, {"mounts", strings.Join(mounts, " ")},
	}...)
}
