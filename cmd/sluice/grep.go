package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

// grep is the flags of one grep command, and what it has printed so far.
type grep struct {
	client.SearchOptions
	namesOnly, numbers bool
	// separatesGroups says that -C was given, even as 0.
	separatesGroups bool

	json bool
	out  *bufio.Writer
	// previous is the line that was printed last.
	previous copywork.Match
}

// grep's exit codes are those of GNU grep.
const (
	grepFoundNothing = 1
	grepFailed       = 2
)

func grepCommand() *cobra.Command {
	var g grep
	const example = `  sluice grep -n TODO job-7:/work --gitignore
  sluice grep -F -C 3 'panic(' job-7:/work --include '**/*.go'
  sluice grep -il error job-7:/outputs`
	cmd := fileCommand("grep PATTERN SANDBOX:PATH", "Print the lines that match a pattern", example, 1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			return g.run(cmd, c, args[0], mustRemote(args[1]))
		})
	cmd.Long = `Print the lines that match a pattern, in a file or in all files below a directory. The
agent does the search, so the sandbox needs no tools. PATTERN is a regular expression in
RE2 syntax. Binary files are skipped, and symlinks inside a directory are not followed.

The output has the format of GNU grep -r. With --json, each line is an object. The exit
status is 0 if a line matched, and 1 if none did. It is 2 after an error, or if a limit
or an unreadable file left the result incomplete.

Two things differ from GNU grep. -L follows symlinks in PATH. --include and --exclude
match whole paths, so write '**/*.go' for Go files at any depth.`
	cmd.Args = cobra.MatchAll(cobra.ExactArgs(2), func(cmd *cobra.Command, args []string) error {
		return allRemote(cmd, args[1:])
	})
	cli.FailsWith(cmd, grepFailed)
	flags := cmd.Flags()
	flags.BoolVarP(&g.Fixed, "fixed-strings", "F", false, "treat PATTERN as literal text")
	flags.BoolVarP(&g.IgnoreCase, "ignore-case", "i", false, "ignore the difference between upper and lower case")
	flags.BoolVarP(&g.namesOnly, "files-with-matches", "l", false, "print only the name of each file that matches")
	flags.BoolVarP(&g.numbers, "line-number", "n", false, "print each line's number")
	flags.BoolP("recursive", "r", false, "has no effect, because directories are always searched recursively")
	flags.IntVarP(&g.Context, "context", "C", 0, "also print `N` lines before and after each match, at most 100")
	flags.IntVarP(&g.MaxCount, "max-count", "m", 0, "stop reading a file after `N` matching lines")
	addFilter(cmd, &g.Filter)
	addFollowLinks(cmd, &g.FollowLinks)
	return cmd
}

func (g *grep) run(cmd *cobra.Command, c *client.Client, pattern string, remote client.Remote) error {
	if g.MaxCount == 0 && cmd.Flags().Changed("max-count") {
		return cli.Status(grepFoundNothing)
	}
	g.json = cli.JSON(cmd)
	g.separatesGroups = cmd.Flags().Changed("context") && !g.namesOnly
	if g.namesOnly {
		g.MaxCount = 1
		g.Context = 0
	}
	entry, err := c.StatWith(cmd.Context(), remote, client.StatOptions{FollowLinks: g.FollowLinks})
	if err != nil {
		return err
	}
	inDirectory := entry.Type == copywork.TypeDir
	lineBuffered := isTerminal(os.Stdout)
	var receipt copywork.Receipt
	err = toStdout(cmd, func(w io.Writer) error {
		g.out = bufio.NewWriter(w)
		receipt, err = c.Search(cmd.Context(), remote, pattern, g.SearchOptions, func(match copywork.Match) error {
			if err := g.print(match, remote.Path, inDirectory); err != nil || !lineBuffered {
				return err
			}
			return g.out.Flush()
		})
		return errors.Join(err, g.out.Flush())
	})
	warnOfSkips(receipt)
	switch {
	case err != nil:
		return err
	case len(receipt.Limits) > 0:
		return copywork.Errorf(copywork.LimitExceeded, "the result is incomplete, since the search hit a limit (%s)",
			strings.Join(receipt.Limits, ", ")).
			WithRemedy("Narrow the search, or raise that setting in agent.toml.")
	case receipt.SkippedTotal > 0:
		return cli.Status(grepFailed)
	case g.previous.Line == 0:
		return cli.Status(grepFoundNothing)
	}
	return nil
}

// print prints one line of the result of a search of the path typed.
func (g *grep) print(match copywork.Match, typed string, inDirectory bool) error {
	previous := g.previous
	g.previous = match
	if g.json {
		return cli.PrintJSON(g.out, match)
	}
	name := typed
	if inDirectory {
		name = strings.TrimRight(typed, "/") + "/" + match.Path
	}
	name = copywork.Printable(name) // A line break in a guest's file name must not forge a line of the result.
	if g.namesOnly {
		_, err := fmt.Fprintln(g.out, name)
		return err
	}
	var line strings.Builder
	adjoins := previous.Path == match.Path && previous.Line+1 == match.Line
	if g.separatesGroups && previous.Line > 0 && !adjoins {
		line.WriteString("--\n")
	}
	separator := ":"
	if match.Context {
		separator = "-"
	}
	if inDirectory {
		line.WriteString(name + separator)
	}
	if g.numbers {
		fmt.Fprint(&line, match.Line, separator)
	}
	_, err := fmt.Fprintln(g.out, line.String()+match.Text)
	return err
}
