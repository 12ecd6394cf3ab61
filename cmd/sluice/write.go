package main

import (
	"errors"
	"io/fs"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func writeCommand() *cobra.Command {
	var f workFlags
	var create bool
	const example = `  echo hello | sluice write job-7:/work/hello.txt
  sluice write job-7:/work/run.sh --create --mode 755 < run.sh
  sluice write job-7:/work/main.go --if-match "$etag" < main.go`
	cmd := fileCommand("write SANDBOX:PATH", "Write one file, from stdin", example, 1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			if create {
				f.Condition.IfNoneMatch = []string{copywork.AnyETag}
			}
			r, err := c.WriteFile(cmd.Context(), mustRemote(args[0]), os.Stdin, f.Options)
			return conclude(cmd, r, err)
		})
	cmd.Long = `Write stdin to one file. The file appears complete or not at all, and missing parent
directories are created.

With --if-match, the file is written only if it still has the ETag that "sluice stat"
showed. Otherwise the command fails with precondition_failed, and changes nothing.`
	flags := cmd.Flags()
	f.addIfMatch(cmd)
	flags.BoolVar(&create, "create", false, "write only if the path does not exist yet")
	cmd.MarkFlagsMutuallyExclusive("if-match", "create")
	flags.Func(
		"mode",
		"set this octal `MODE` (default: the old file's mode, or 644 for a new file)",
		func(text string) error {
			bits, err := strconv.ParseUint(text, 8, 9)
			if err != nil {
				return errors.New("give octal permission bits up to 777")
			}
			f.Mode = new(fs.FileMode(bits))
			return nil
		},
	)
	f.addOwner(cmd)
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	return cmd
}
