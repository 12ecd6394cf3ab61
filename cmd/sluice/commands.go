package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func psCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ps SANDBOX",
		Short: "List the commands in a container",
		Long: `List the commands in a container that your key can see, oldest first. A background
command that has ended stays in the list for as long as its output is kept.`,
		Example:           "  sluice ps job-7",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxThenLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return printAll(cmd, c.Commands(cmd.Context(), args[0]), "ID STATE USER AGE COMMAND", psRow)
		}),
	}
}

func psRow(r copywork.Receipt) []string {
	state := string(r.State)
	if r.State == copywork.StateDone && r.Exit != nil {
		state = fmt.Sprintf("exited(%d)", r.Exit.Code)
	}
	var user string
	if r.Command != nil {
		user = r.Command.User
	}
	age := max(time.Since(r.CreatedAt), 0).Truncate(time.Second)
	return []string{r.ID, state, user, age.String(), commandLine(r.Command)}
}

var plainArgument = regexp.MustCompile(`^[\pL\pN_./:@=,+%-]+$`)

// commandLine shows the start of a command, with quotes where they are needed to tell its arguments apart.
func commandLine(c *copywork.CommandInfo) string {
	const maxWidth = 200
	if c == nil {
		return ""
	}
	words := make([]string, len(c.Args))
	for i, arg := range c.Args {
		words[i] = arg
		if !plainArgument.MatchString(arg) {
			words[i] = strconv.Quote(arg)
		}
	}
	line := []rune(strings.Join(words, " "))
	if len(line) > maxWidth || c.ArgsCut {
		return string(line[:min(len(line), maxWidth)]) + "..."
	}
	return string(line)
}

// onCommand makes a RunE of a function whose argument is the id of a command's work. People often give a sandbox.
func onCommand(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		err := run(cmd, c, args)
		if errors.Is(err, copywork.NotFound) && len(args[0]) != len(exampleID) {
			return copywork.AsError(err).WithRemedy("Give the id of a command. `sluice ps SANDBOX` lists them.")
		}
		return err
	})
}

func logsCommand() *cobra.Command {
	var follow bool
	var offset uint64
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Show a command's output",
		Long: `Print a command's buffered output on stdout and stderr. If some of the output is no
longer kept, a message says how much is missing. --offset counts the bytes of both
streams together, including any missing bytes.

logs does not exit with the command's status. Use "sluice work wait" for that.`,
		Example:           "  sluice logs --follow " + exampleID,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeWork,
		RunE: onCommand(func(cmd *cobra.Command, c *client.Client, args []string) error {
			r, err := showOutput(cmd, escaped, func(out commandOutput) (copywork.Receipt, error) {
				return c.Logs(cmd.Context(), args[0], out.logOptions(int64(offset), follow))
			})
			if errors.Is(err, errNoReader) {
				return err
			}
			if err == nil && r.Error != nil {
				note("%s [%s]", r.Error.Message, r.Error.Code)
			}
			return conclude(cmd, r, err)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the command has ended")
	addOffset(cmd, &offset)
	return cmd
}

func (out commandOutput) logOptions(offset int64, follow bool) client.LogOptions {
	return client.LogOptions{Offset: offset, Follow: follow, Stdout: out.stdout, Stderr: out.stderr, OnGap: out.onGap}
}

func addOffset(cmd *cobra.Command, offset *uint64) {
	cmd.Flags().Uint64Var(offset, "offset", 0, "start at this byte of the output")
}

func killCommand() *cobra.Command {
	var signal string
	cmd := &cobra.Command{
		Use:   "kill ID",
		Short: "Send a signal to a command",
		Long: `Send a signal to a running command, without waiting for the command to end.

KILL goes to all of the command's processes. INT, QUIT, TERM, TSTP, STOP and CONT go to
its process group. Any other signal goes only to its main process.`,
		Example:           "  sluice kill " + exampleID + "\n  sluice kill --signal HUP " + exampleID,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeWork,
		RunE: onCommand(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if signal == "" {
				return cli.Usage("--signal is empty")
			}
			if err := c.Signal(cmd.Context(), args[0], signal); err != nil || !cli.JSON(cmd) {
				return err
			}
			return cli.PrintJSON(os.Stdout, map[string]string{"id": args[0], "signal": signal})
		}),
	}
	cmd.Flags().StringVarP(&signal, "signal", "s", "TERM", "the signal's name or number")
	return cmd
}
