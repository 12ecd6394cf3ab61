package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/agent"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func configFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("config", "/etc/sluice/agent.toml", "the agent.toml to read")
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check agent.toml before a reload or a restart",
		Long: `Check agent.toml before a reload or a restart. This command changes nothing, and
contacts neither the hub nor a container engine. To test those as well, use
"sluice-agent doctor". The exit status is 78 if the config is invalid.`,
		Example: "  sudo sluice-agent check --config ./new.toml",
		Args:    cobra.NoArgs,
	}
	path := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := loadConfig(*path)
		if err == nil {
			err = cfg.Check()
		}
		if err != nil {
			return cli.BadConfig(err)
		}
		if cli.JSON(cmd) {
			return cli.PrintJSON(os.Stdout, map[string]bool{"valid": true})
		}
		_, err = fmt.Println("The config is valid.")
		return err
	}
	return cmd
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether the agent is running and connected to its hub",
		Long: `Show whether the agent is running and connected to its hub, and if not, why. This
command reads the state directory, and does not use the network. The exit status is 0
only if the agent is online.`,
		Example: "  sudo sluice-agent status",
		Args:    cobra.NoArgs,
	}
	path := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// The config may have been broken since the agent started, so a bad config does not mean that it is stopped.
		cfg, configErr := agent.LoadConfig(*path)
		if !filepath.IsAbs(cfg.StateDir) {
			return cli.BadConfig(configErr)
		}
		status, err := agent.ReadStatus(cfg)
		if err == nil {
			err = printStatus(cmd, status)
		}
		if err != nil {
			return err
		}
		if status.State == agent.Stopped && configErr != nil {
			return cli.Shown(cli.BadConfig(configErr))
		}
		return cli.Shown(status.Err())
	}
	return cmd
}

func printStatus(cmd *cobra.Command, s agent.Status) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, s)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	show := func(known bool, name, format string, args ...any) {
		if known {
			writeRow(table, name, fmt.Sprintf(format, args...))
		}
	}
	show(true, "state", "%s", s.State)
	show(!s.Since.IsZero(), "since", "%s", s.Since.Local().Format(time.DateTime))
	show(s.Provider != "", "provider", "%s", s.Provider)
	show(s.Hub != "", "hub", "%s", s.Hub)
	show(s.Provider != "", "certificate", "valid until %s", s.CertificateExpiresAt.Local().Format(time.DateTime))
	show(s.Provider != "", "work", "%d open, %d running", s.OpenWorks, s.RunningWorks)
	show(s.PID != 0, "process", "%d, version %s", s.PID, s.Version)
	return table.Flush()
}

func writeRow(table io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = copywork.Printable(cell)
	}
	_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Flush reports it
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [CHECK...]",
		Short: "Check everything that the agent needs, and explain how to fix problems",
		Long: `Check everything that the agent needs, and explain how to fix each problem. The checks
are kernel, config, sources, permissions, disk, descriptors, certificate, hub, clock and
agent.

This command changes nothing, does not use up a join token, and does not disturb a
running agent. The exit status is 1 if a check fails. Warnings do not affect it.`,
		Example: `  sudo sluice-agent doctor
  sudo sluice-agent doctor --config ./new.toml config sources`,
	}
	path := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, checks []string) error {
		findings, err := agent.Doctor(cmd.Context(), *path, checks...)
		if err != nil {
			return cli.Usage("%v", err)
		}
		if err := printFindings(cmd, findings); err != nil {
			return err
		}
		for _, f := range findings {
			if f.Verdict == agent.Fail {
				return cli.Shown(cli.Failed(copywork.Errorf(f.Code, "this host fails the check %q", f.Check)))
			}
		}
		return nil
	}
	return cmd
}

func printFindings(cmd *cobra.Command, findings []agent.Finding) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, findings)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, f := range findings {
		writeRow(table, string(f.Verdict), f.Check, f.Message)
		if f.Remedy != "" {
			writeRow(table, "", "", f.Remedy)
		}
	}
	return table.Flush()
}
