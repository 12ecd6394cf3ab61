package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func ticketCommand() *cobra.Command {
	const put = "  curl -T data.csv \"$(sluice ticket put job-7:/inputs/data.csv --max-bytes 10MiB)\""
	const get = "  sluice ticket get job-7:/outputs --format tar --ttl 1h --reusable"
	return group("ticket", "Make a link that allows one upload or download without a key", put+"\n"+get,
		newTicketCommand("put", "Make a ticket for one upload, and print its link", put, copywork.KindIn),
		newTicketCommand("get", "Make a ticket for one download, and print its link", get, copywork.KindOut))
}

func newTicketCommand(name, short, example string, direction copywork.Kind) *cobra.Command {
	req := client.TicketRequest{Direction: direction}
	var maxBytes sizeFlag
	cmd := fileCommand(
		name+" SANDBOX:PATH",
		short,
		example,
		1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			if req.Reusable && direction == copywork.KindIn {
				return cli.Usage("only a download can be --reusable")
			}
			remote := mustRemote(args[0])
			req.Sandbox = remote.Sandbox
			req.Path = "/" + strings.TrimPrefix(remote.Path, "/")
			if cmd.Flags().Changed("max-bytes") {
				req.MaxBytes = new(int64(maxBytes))
			}
			ticket, err := c.CreateTicket(cmd.Context(), req)
			if err != nil {
				return err
			}
			if !cli.JSON(cmd) {
				defer fmt.Fprintf(os.Stderr, "The link expires at %s. Its work is %s.\n", when(ticket.ExpiresAt),
					copywork.Printable(ticket.Work))
			}
			return printLine(cmd, ticket, ticket.Link)
		},
	)
	flags := cmd.Flags()
	flags.Var((*durationFlag)(&req.TTL), "ttl", "how long the link stays valid (default 5m)")
	flags.Var(&maxBytes, "max-bytes", "refuse a transfer larger than this, such as 10MiB")
	flags.BoolVar(&req.Reusable, "reusable", false, "let a download be fetched any number of times until it expires")
	choiceFlag(
		cmd,
		&req.Format,
		"format",
		"transfer one file, or a tar of a directory's contents",
		copywork.FormatFile,
		copywork.FormatTar,
	)
	addFollowLinks(cmd, &req.FollowLinks)
	if direction == copywork.KindOut {
		flags.StringVar(&req.Filename, "filename", "", "the name under which a browser saves the download")
	} else {
		_ = flags.MarkHidden("reusable") // It is there only to be refused with the reason.
	}
	return cmd
}
