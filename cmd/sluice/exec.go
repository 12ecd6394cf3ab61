package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

type execFlags struct {
	workFlags
	env                          envFlags
	workdir, user                string
	timeout, grace               durationFlag
	interactive, tty, background bool
	detachKeys                   detachKeys
}

func execCommand() *cobra.Command {
	var f execFlags
	cmd := &cobra.Command{
		Use:   "exec SANDBOX -- CMD...",
		Short: "Run a command in a container",
		Long: `Run a command in a container, as the container's user. The command runs at most once,
and only after the changes that were already queued for the sandbox. Its arguments do
not pass through a shell. Your key must allow exec, and the container's source in
agent.toml must have exec = true.

Without -i, the command has no stdin, and you get a warning if you pipe input to it.
With -i, the first Ctrl-C is forwarded as SIGINT, and the second cancels the command.
With -t, every keystroke goes to the command, except for the detach keys, which move it
to the background.

exec exits with the command's status, or with 125 if exec itself fails. On a terminal,
control characters are shown as escapes, except with -t. With --json, the output is
printed as lines of JSON, and the last line is the receipt.`,
		Example: `  sluice exec job-7 -w /work --timeout 10m -- make test
  sluice exec job-7 --env-file secrets.env -- sh -c 'train < /inputs/data.csv'
  sluice exec job-7 -i -- sha256sum < data.bin
  sluice exec job-7 -t -- sh
  sluice exec job-7 --background --grace 10s -- node server.js`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errNoDashes
			}
			return cmp.Or(checkSandbox(args[0], "--workdir"), f.check(cmd))
		},
		ValidArgsFunction: completeSandboxThenLocal,
		RunE:              withClient(f.run),
	}
	cli.Relays(cmd)
	requireDashes(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "forward stdin to the command")
	flags.BoolVarP(&f.tty, "tty", "t", false, "give the command a terminal; implies -i")
	flags.StringVarP(&f.user, "user", "u", "", "run as this USER[:GROUP]; needs exec_any_user in agent.toml")
	flags.StringVarP(&f.workdir, "workdir", "w", "/", "the command's working directory")
	flags.Var(&f.timeout, "timeout", "kill the command and its children after this long")
	flags.Var(&f.grace, "grace", "when canceled or timed out, send SIGTERM, and wait this long before SIGKILL")
	flags.BoolVar(&f.background, "background", false, "start the command in the background, and print its id")
	flags.BoolVar(
		&f.Detach,
		"detach",
		false,
		"queue the command, and print its id; later work in the sandbox waits for it",
	)
	f.detachKeys.add(cmd)
	f.env.add(cmd)
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	f.addKeep(cmd)
	return cmd
}

func (f *execFlags) check(cmd *cobra.Command) error {
	switch {
	case f.Detach && (f.background || f.interactive || f.tty):
		return copywork.Errorf(copywork.InvalidRequest, "--detach cannot be combined with --background, -i or -t").
			WithRemedy("Use --detach to make later work wait for the command, or --background to let both run at once.")
	case cmd.Flags().Changed("detach-keys") && (!f.tty || f.background):
		return copywork.Errorf(copywork.InvalidRequest, "--detach-keys needs -t, without --background")
	case cmd.Flags().Changed("user") && f.user == "":
		return copywork.Errorf(copywork.InvalidRequest, "--user is empty")
	}
	return nil
}

func (f *execFlags) run(cmd *cobra.Command, c *client.Client, args []string) (err error) {
	dir := client.Remote{Sandbox: args[0], Path: f.workdir}
	run := client.Command{
		Args:        args[1:],
		Timeout:     time.Duration(f.timeout),
		Grace:       time.Duration(f.grace),
		User:        f.user,
		Interactive: f.interactive || f.tty,
	}
	if run.Env, err = f.env.read(); err != nil {
		return err
	}
	if f.tty {
		run.Terminal = new(terminalSize())
	}
	switch {
	case f.background:
		defer watchStdin("Start the background command with -i and pipe the input into `sluice attach`")()
		r, err := c.Start(cmd.Context(), dir, run, client.StartOptions{ID: f.ID, Keep: f.Keep, FollowLinks: f.FollowLinks})
		return printID(cmd, r, err)
	case run.Interactive:
		return f.runInteractively(cmd, c, dir, run)
	}
	defer watchStdin("Pass it on with -i")()
	if f.Detach {
		r, err := c.Exec(cmd.Context(), dir, run, f.Options)
		return printID(cmd, r, err)
	}
	return relay(cmd, escaped, func(out commandOutput) (copywork.Receipt, error) {
		run.Stdout = out.stdout
		run.Stderr = out.stderr
		return c.Exec(cmd.Context(), dir, run, f.Options)
	})
}

func printID(cmd *cobra.Command, r copywork.Receipt, err error) error {
	if err == nil && !cli.JSON(cmd) {
		_, err = fmt.Println(r.ID)
	}
	return conclude(cmd, r, err)
}

func (f *execFlags) runInteractively(
	cmd *cobra.Command,
	c *client.Client,
	dir client.Remote,
	run client.Command,
) error {
	ctx := cmd.Context()
	if !f.tty {
		run.Stdin = os.Stdin
		run.Started = func(id string) {
			cli.DivertInterrupt(func() {
				if err := c.Signal(ctx, id, "INT"); err != nil && !errors.Is(err, copywork.NotRunning) {
					warn("cannot pass Ctrl-C on: %v. Press it again to cancel the command.", err)
				}
			})
		}
	}
	var console *console
	mode := escaped
	if f.tty {
		mode = verbatim
		console = newConsole(f.detachKeys)
		run.Stdin = console.input
		run.Resizes = console.resizes
		run.Started = func(string) { console.takeOver(ctx) }
	}
	return relay(cmd, mode, func(out commandOutput) (r copywork.Receipt, err error) {
		run.Stdout = out.stdout
		run.Stderr = out.stderr
		run.OnGap = out.onGap
		defer func() { console.giveBack(r) }()
		return c.Exec(ctx, dir, run, f.Options)
	})
}

var errNoDashes = copywork.Errorf(copywork.InvalidRequest, "give the sandbox, then --, then the command").
	WithRemedy("For example: sluice exec job-7 -- ls -la")

// requireDashes explains the errors that come from reading a command's flags as sluice's own, when "--" is left out.
func requireDashes(cmd *cobra.Command) {
	// While the flags are parsed, NArg counts the arguments so far. The second argument starts the command.
	commandBegun := func() bool { return cmd.Flags().NArg() > 1 }
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if commandBegun() {
			return errNoDashes
		}
		return err
	})
	cmd.InitDefaultHelpFlag()
	help := cmd.Flags().Lookup("help")
	help.Value = helpUnless{help.Value, commandBegun}
}

// helpUnless is a help flag that fails where it is meant for the command. Otherwise `sluice exec box df -h` would print
// sluice's help and exit 0.
type helpUnless struct {
	pflag.Value
	commandBegun func() bool
}

func (h helpUnless) Set(value string) error {
	if h.commandBegun() {
		return errNoDashes
	}
	return h.Value.Set(value)
}
