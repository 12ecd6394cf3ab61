package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func fileCommand(
	use, short, example string,
	args int,
	run func(*cobra.Command, *client.Client, []string) error,
) *cobra.Command {
	return &cobra.Command{
		Use:               use,
		Short:             short,
		Example:           example,
		Args:              remotes(args),
		ValidArgsFunction: completeRemote,
		RunE:              withClient(run),
	}
}

func lsCommand() *cobra.Command {
	var long bool
	var opts client.Options
	var filter client.Filter
	const example = `  sluice ls job-7:/outputs
  sluice ls -lR job-7:/
  sluice ls -R job-7:/work --gitignore --include '**/*.py'`
	cmd := fileCommand("ls SANDBOX:PATH", "List a directory", example, 1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			opts.Include = filter.Include
			opts.Exclude = filter.Exclude
			opts.MaxDepth = filter.MaxDepth
			opts.GitIgnore = filter.GitIgnore
			l := newListing(cmd, "", func(e copywork.Entry) []string { return entryRow(e, long) })
			r, err := c.List(cmd.Context(), mustRemote(args[0]), opts, l.add)
			defer warnOfSkips(r)
			return l.end(err)
		})
	cmd.Flags().BoolVarP(&long, "long", "l", false, "show type, mode, owner, size and time")
	cmd.Flags().BoolVarP(&opts.Recursive, "recursive", "R", false, "list subdirectories recursively")
	addFilter(cmd, &filter)
	addFollowLinks(cmd, &opts.FollowLinks)
	return cmd
}

var typeLetters = map[copywork.EntryType]string{
	copywork.TypeFile:    "-",
	copywork.TypeDir:     "d",
	copywork.TypeSymlink: "l",
	copywork.TypeSpecial: "s",
	copywork.TypeMount:   "m",
}

func entryRow(e copywork.Entry, long bool) []string {
	if !long {
		return []string{e.Path}
	}
	if e.Type == copywork.TypeSymlink {
		e.Path += " -> " + e.Target
	}
	return []string{
		typeLetters[e.Type] + e.Mode.String()[1:],
		owner(e),
		strconv.FormatInt(e.Size, 10),
		when(e.ModTime),
		e.Path,
	}
}

func owner(e copywork.Entry) string { return fmt.Sprintf("%d:%d", e.UID, e.GID) }

func statCommand() *cobra.Command {
	var opts client.StatOptions
	cmd := fileCommand(
		"stat SANDBOX:PATH",
		"Show a path's type, size, mode, owner and ETag",
		"  sluice stat job-7:/outputs/report.pdf",
		1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			e, err := c.StatWith(cmd.Context(), mustRemote(args[0]), opts)
			if err != nil {
				return err
			}
			return printOne(cmd, e, [][2]string{
				{"path", e.Path}, {"type", string(e.Type)}, {"target", e.Target}, {"size", strconv.FormatInt(e.Size, 10)},
				{"mode", fmt.Sprintf("%04o", uint32(e.Mode))}, {"owner", owner(e)}, {"modified", when(e.ModTime)},
				{"etag", e.ETag}, {"sha256", e.SHA256},
			}...)
		},
	)
	cmd.Flags().BoolVar(&opts.Digest, "digest", false, "also show the file's SHA-256")
	addFollowLinks(cmd, &opts.FollowLinks)
	return cmd
}

func rmCommand() *cobra.Command {
	var f workFlags
	cmd := fileCommand(
		"rm SANDBOX:PATH",
		"Remove a file, a symlink or a whole directory",
		"  sluice rm -r job-7:/work/tmp",
		1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			r, err := c.Remove(cmd.Context(), mustRemote(args[0]), f.Options)
			return conclude(cmd, r, err)
		},
	)
	cmd.Flags().BoolVarP(&f.Recursive, "recursive", "r", false, "remove a directory and everything in it")
	f.addIfMatch(cmd)
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	return cmd
}

func mkdirCommand() *cobra.Command {
	var f workFlags
	cmd := fileCommand(
		"mkdir SANDBOX:PATH",
		"Make a directory and its missing parents",
		"  sluice mkdir job-7:/work/cache",
		1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			r, err := c.Mkdir(cmd.Context(), mustRemote(args[0]), f.Options)
			return conclude(cmd, r, err)
		},
	)
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	f.addOwner(cmd)
	return cmd
}

func mvCommand() *cobra.Command {
	var f workFlags
	cmd := fileCommand(
		"mv SANDBOX:OLD SANDBOX:NEW",
		"Move or rename within one sandbox",
		"  sluice mv job-7:/work/a.txt job-7:/outputs/",
		2,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			r, err := c.Move(cmd.Context(), mustRemote(args[0]), mustRemote(args[1]).Path, f.Options)
			return conclude(cmd, r, err)
		},
	)
	cmd.Args = cobra.MatchAll(cmd.Args, func(_ *cobra.Command, args []string) error {
		if mustRemote(args[0]).Sandbox != mustRemote(args[1]).Sandbox {
			return errors.New("both paths must name the same sandbox, in the same way")
		}
		return nil
	})
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	return cmd
}
