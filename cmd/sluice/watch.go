package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func watchCommand() *cobra.Command {
	var opts client.WatchOptions
	const example = "  sluice watch job-7:/work --gitignore\n  sluice watch job-7:/outputs --include '**/*.xml' --json"
	cmd := fileCommand("watch SANDBOX:DIR", "Print the changes below a directory as they happen", example, 1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			out := &cancelableWriter{ctx: cmd.Context(), out: os.Stdout}
			return c.Watch(cmd.Context(), mustRemote(args[0]), opts, func(event copywork.Event) error {
				return printEvent(cmd, out, event)
			})
		})
	cmd.Long = `Print the changes below a directory as they happen, until you interrupt the command.

The first line is "ready". Each later line is "created", "modified" or "removed",
followed by a path relative to DIR. The line "overflow" means that changes were missed.
The watch continues after an overflow, but you should list the directory again. With
--json, each line is an object.`
	addFilter(cmd, &opts.Filter)
	addFollowLinks(cmd, &opts.FollowLinks)
	return cmd
}

func printEvent(cmd *cobra.Command, out io.Writer, event copywork.Event) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(out, event)
	}
	words := []string{string(event.Type)}
	if event.Path != "" {
		words = append(words, event.Path)
	}
	_, err := fmt.Fprintln(out, copywork.Printable(strings.Join(words, " ")))
	return err
}
