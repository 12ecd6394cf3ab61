package main

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

func catCommand() *cobra.Command {
	var opts client.ReadOptions
	var follow bool
	const example = `  sluice cat job-7:/outputs/log.txt
  sluice cat job-7:/work/main.go --lines 120-160
  sluice cat -L job-7:/etc/os-release
  sluice cat job-7:/var/log/app.log --tail 20 --follow`
	cmd := fileCommand("cat SANDBOX:PATH...", "Print files, or a part of them", example, 1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			if follow {
				return followFile(cmd, c, mustRemote(args[0]), opts)
			}
			for _, arg := range args {
				var read client.ReadResult
				err := toStdout(cmd, func(w io.Writer) (err error) {
					read, err = c.Read(cmd.Context(), mustRemote(arg), w, opts)
					return err
				})
				if err := concludeRead(cmd, read, err); err != nil {
					return err
				}
			}
			return nil
		})
	cmd.Long = `Print files, or a part of each. Only that part is read and sent. Bytes count from 0 and
lines from 1, and a range includes both of its ends. The range A- runs from A to the end
of the file, and -N selects the last N bytes or lines.

--follow keeps printing what is appended to the file, until you interrupt it. It notices
when the file is truncated or rotated, and resumes after a broken connection.

On a terminal, control characters are shown as escapes. A pipe or a file gets the exact
bytes. With --json, a receipt for each file is printed on stderr, and includes the ETag
of the whole file.`
	cmd.Args = cobra.MatchAll(cobra.MinimumNArgs(1), allRemote, func(_ *cobra.Command, args []string) error {
		if follow && len(args) > 1 {
			return errors.New("--follow takes one file")
		}
		return nil
	})
	flags := cmd.Flags()
	for _, unit := range []copywork.Unit{copywork.UnitBytes, copywork.UnitLines} {
		flags.Func(string(unit), "print only the "+string(unit)+" `A-B`", func(text string) (err error) {
			opts.Span, err = copywork.ParseSpan(unit, text)
			if err != nil {
				return errors.New("write A-B, A- or -N; bytes count from 0, and lines from 1")
			}
			return nil
		})
	}
	flags.Func("tail", "print only the last `N` lines", func(text string) error {
		count, err := strconv.ParseUint(text, 10, 63)
		if err != nil {
			return errors.New("give a number of lines")
		}
		opts.Span = copywork.Span{Unit: copywork.UnitLines, Count: int64(count), FromEnd: true}
		return nil
	})
	cmd.MarkFlagsMutuallyExclusive("bytes", "lines", "tail")
	flags.BoolVarP(&follow, "follow", "f", false, "keep printing what is appended to the file")
	addFollowLinks(cmd, &opts.FollowLinks)
	return cmd
}

// concludeRead is conclude, except that the JSON of a successful read also has the file's ETag.
func concludeRead(cmd *cobra.Command, read client.ReadResult, err error) error {
	if err != nil || !cli.JSON(cmd) {
		return conclude(cmd, read.Receipt, err)
	}
	receipt, err := json.Marshal(read.Receipt)
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(receipt, &fields); err != nil {
		return err
	}
	fields["etag"], err = json.Marshal(read.ETag)
	if err != nil {
		return err
	}
	return cli.PrintJSON(cmd.OutOrStdout(), fields)
}

func followFile(cmd *cobra.Command, c *client.Client, file client.Remote, opts client.ReadOptions) error {
	return toStdout(cmd, func(w io.Writer) error {
		from := client.FollowOptions{Span: opts.Span, FollowLinks: opts.FollowLinks}
		return c.Follow(cmd.Context(), file, from, func(chunk copywork.Chunk) error {
			switch chunk.Event {
			case copywork.EventTruncated:
				warn("%s was truncated; following it from its start", file)
			case copywork.EventRotated:
				warn("%s was replaced; following the new file from its start", file)
			}
			if len(chunk.Data) == 0 {
				return nil
			}
			_, err := w.Write(chunk.Data)
			return err
		})
	})
}
