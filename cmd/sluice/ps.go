package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func psCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ps SANDBOX",
		Short: "List the commands in a container",
		Long: `List the commands in a container that your key can see, oldest first. A background
command that has ended stays in the list for as long as its output is kept.`,
		Example:           "  sluice ps job-7",
		Args:              oneSandbox,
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
