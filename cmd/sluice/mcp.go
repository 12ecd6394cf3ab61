package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/cmd/internal/mcpserver"
)

func mcpCommand() *cobra.Command {
	var sandbox string
	checkFlag := func(*cobra.Command, []string) error { return checkNoPath(sandbox) }
	cmd := &cobra.Command{
		Use:   "mcp --sandbox SANDBOX",
		Short: "Serve a sandbox to an AI agent, over MCP on stdin and stdout",
		Long: `Serve a sandbox to an AI agent, over the Model Context Protocol on stdin and stdout.
Configure your MCP client to start this command. The server has the tools of the
reference filesystem server, plus grep and run_command. It offers only the tools that
your key allows.`,
		Example:           "  sluice mcp --sandbox job-7",
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("sandbox"), checkFlag),
		ValidArgsFunction: cobra.NoFileCompletions,
		Annotations:       map[string]string{observedWork: noWork},
		PreRun: func(cmd *cobra.Command, _ []string) {
			// Stdout belongs to the protocol, so even the JSON of an error goes to stderr.
			cmd.SetOut(os.Stderr)
			// If the client dies, a reply to it must not kill this process before it has canceled the running commands.
			signal.Ignore(syscall.SIGPIPE)
		},
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			return mcpserver.Serve(cmd.Context(), c, sandbox, cli.Version())
		}),
	}
	cmd.Flags().StringVar(&sandbox, "sandbox", "", "the `SANDBOX` to serve, as NAME, NAME@PROVIDER or NAME@POOL")
	cli.Require(cmd, "sandbox")
	_ = cmd.RegisterFlagCompletionFunc("sandbox", completeSandboxThenLocal)
	return cmd
}
