// Command sluice-agent serves a host's sandboxes to a Sluice hub.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/cmd/internal/daemon"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/config"
)

func main() {
	root := &cobra.Command{Use: "sluice-agent", Short: "Serve this host's sandboxes to a Sluice hub"}
	root.AddCommand(enrollCommand(), runCommand(), checkCommand(), statusCommand(), doctorCommand())
	daemon.Main(root)
}

func enrollCommand() *cobra.Command {
	var stateDir, tokenFile, name string
	cmd := &cobra.Command{
		Use:   "enroll --state-dir DIR --token-file FILE",
		Short: "Enroll this host with a hub, using a join token",
		Long: `Enroll this host with a hub, using a join token from "sluice token create". The token
contains the hub's address and identifies its CA. The host's private key is generated
here, and never leaves this host. If the host is already enrolled, the command changes
nothing.`,
		Example: "  sluice token create | ssh host-1 sluice-agent enroll --state-dir /var/lib/sluice-agent --token-file -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, err := readToken(tokenFile)
			if err == nil && name == "" {
				name, err = os.Hostname()
			}
			if err != nil {
				return err
			}
			identity, changed, err := enroll.Join(cmd.Context(), stateDir, token, name)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("name") && identity.Provider != name {
				const format = "sluice-agent: this host is %s, not %s. " +
					"To rename it, stop the agent and empty its state directory first.\n"
				fmt.Fprintf(os.Stderr, format, identity.Provider, copywork.Printable(name))
			}
			return printEnrolled(cmd, identity, changed)
		},
	}
	cmd.Flags().StringVar(&stateDir, "state-dir", "",
		"where to store the host's key; must match state_dir in agent.toml")
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "the file that holds the token, or - for stdin")
	cmd.Flags().StringVar(&name, "name", "", "the provider's name (default: the host name)")
	cli.Require(cmd, "state-dir", "token-file")
	return cmd
}

func readToken(path string) (string, error) {
	if path == "-" {
		return config.ReadText(os.Stdin)
	}
	if strings.Contains(path, "sluice_join_") { // the error would show it
		return "", cli.Usage("--token-file takes the name of a file, or -, and not the token itself")
	}
	return config.ReadFile(path)
}

func printEnrolled(cmd *cobra.Command, identity *enroll.Identity, changed bool) (err error) {
	switch {
	case cli.JSON(cmd):
		err = cli.PrintJSON(os.Stdout, struct {
			Provider string `json:"provider"`
			Hub      string `json:"hub"`
			Changed  bool   `json:"changed"`
		}{identity.Provider, identity.Address, changed})
	case changed:
		_, err = fmt.Printf("Enrolled as %s with the hub at %s.\n", identity.Provider, copywork.Printable(identity.Address))
	default:
		_, err = fmt.Printf("Enrolled already as %s; nothing changed.\n", identity.Provider)
	}
	return err
}
