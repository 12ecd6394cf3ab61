// Command sluice copies files into and out of sandboxes through a Sluice hub.
package main

import (
	"cmp"
	"crypto/rand"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func main() { cli.Main(rootCommand()) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Copy files into and out of sandboxes",
		Long: `Copy files into and out of sandboxes, and run commands in them.

Requests go to a hub, which passes them to the agent on the sandbox's host. Such a host
is called a provider. One operation on a sandbox is called a work, and its receipt
records how it ended.

A path in a sandbox is written SANDBOX:PATH. SANDBOX is NAME@PROVIDER or NAME@POOL. NAME
alone is enough if your key can see only one provider or one pool. PATH starts at the
sandbox's root, and ~ is not expanded.

The hub's address and your API key are read from the file that $SLUICE_CONFIG names, or
else from sluice/client.toml in your config directory. $SLUICE_URL, $SLUICE_KEY and
$SLUICE_CA_FILE override that file.

The exit status is 0 for success, 1 for a failure, 2 for a wrong command line, and 75
for a failure that is worth retrying. exec and attach exit with the remote command's
status, or with 125 if they fail themselves. grep exits as GNU grep does.`,
		Example: `  sluice cp ./src job-7:/work/
  sluice collect job-7 ./results`,
	}
	wait := client.Duration(30 * time.Second)
	flags := root.PersistentFlags()
	flags.Var((*durationFlag)(&wait), "wait", "how long to wait for an offline provider")
	flags.String(
		"request-id",
		"",
		"an `ID` that marks this command in the hub's and the agent's logs (default: $SLUICE_REQUEST_ID, or random)",
	)
	groups := []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Copy:", []*cobra.Command{cpCommand(), syncCommand(), bundleCommand(), ticketCommand()}},
		{"Job:", []*cobra.Command{stageCommand(), execCommand(), collectCommand(), mcpCommand()}},
		{"Commands:", []*cobra.Command{psCommand(), logsCommand(), attachCommand(), killCommand()}},
		{"Files:", []*cobra.Command{
			lsCommand(), statCommand(), catCommand(), grepCommand(), watchCommand(),
			writeCommand(), rmCommand(), mkdirCommand(), mvCommand(),
		}},
		{"Fleet:", []*cobra.Command{
			workCommand(), sandboxCommand(), providerCommand(), tokenCommand(), auditCommand(), usageCommand(),
		}},
		{"Access:", []*cobra.Command{keyCommand(), whoamiCommand(), loginCommand()}},
	}
	for _, g := range groups {
		root.AddGroup(&cobra.Group{ID: g.title, Title: g.title})
		for _, cmd := range g.commands {
			cmd.GroupID = g.title
			root.AddCommand(cmd)
		}
	}
	return root
}

func group(use, short, example string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Example: example}
	cmd.AddCommand(commands...)
	return cmd
}

// An action does something to the work, bundle or provider that has the given id or name.
type action func(cmd *cobra.Command, c *client.Client, target string) error

// actionCommand returns a command whose only argument is the target of act.
func actionCommand(use, short, example string, complete cobra.CompletionFunc, act action) *cobra.Command {
	return &cobra.Command{
		Use:               use,
		Short:             short,
		Example:           example,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return act(cmd, c, args[0])
		}),
	}
}

func connect(cmd *cobra.Command) (*client.Client, error) {
	cfg, err := client.LoadConfig("")
	if err != nil {
		return nil, err
	}
	flag := cmd.Flag("wait") // `provider drain` has one of its own
	if wait, timed := flag.Value.(*durationFlag); timed && flag.Changed {
		cfg.Wait = (*client.Duration)(wait)
	}
	return client.New(cfg)
}

// withClient makes a RunE of a function that needs the hub.
func withClient(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		warnOfTildes(cmd, args)
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		requestID, err := requestIDOf(cmd)
		if err != nil {
			return err
		}
		cmd.SetContext(client.WithRequestID(cmd.Context(), requestID))
		defer observeWork(cmd, c, requestID, args)()
		return run(cmd, c, args)
	}
}

// requestIDOf returns the id that all requests of this command carry.
func requestIDOf(cmd *cobra.Command) (string, error) {
	const maxBytes, randomBytes = 128, 16
	id := strings.TrimSpace(cmp.Or(cmd.Flag("request-id").Value.String(), os.Getenv("SLUICE_REQUEST_ID")))
	if len(id) > maxBytes || id != copywork.Printable(id) {
		return "", cli.Usage("a request id has at most %d bytes, and only printable characters", maxBytes)
	}
	return cmp.Or(id, strings.ToLower(rand.Text()[:randomBytes])), nil
}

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
