package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

const noMatches = "No matches found"

type searchFilesArgs struct {
	Path            string   `json:"path"`
	Pattern         string   `json:"pattern"`
	ExcludePatterns []string `json:"excludePatterns"`
	Offset          int      `json:"offset"`
}

func (s *server) searchFilesTool() tool {
	return tool{
		name:  "search_files",
		title: "Find files by name",
		description: "Find the files and directories in the sandbox whose paths match a glob, and return their absolute " +
			"paths. Symlinks inside the tree are not followed. Returns at most 100 KiB. To search in files, use grep.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input: object(properties{
			"path": pathTo("The directory to search"),
			"pattern": text("A glob, relative to path. *.go matches only directly in path, and **/*.go at any depth. " +
				"It may have ?, [a-z] and {a,b}."),
			"excludePatterns": texts("Globs to leave out, relative to path, such as **/node_modules."),
			"offset":          lineOffset(),
		}, "path", "pattern"),
		call: taking(s.searchFiles),
	}
}

func (s *server) searchFiles(ctx context.Context, args searchFilesArgs) (result, error) {
	dir, dirErr := s.resolveDirectory(args.Path)
	glob := strings.TrimPrefix(args.Pattern, "./")
	include, includeErr := toPatterns([]string{glob}, never)
	exclude, excludeErr := toPatterns(args.ExcludePatterns, never)
	if err := cmp.Or(dirErr, includeErr, excludeErr); err != nil {
		return result{}, err
	}
	lines := page{offset: args.Offset}
	opts := client.Options{Recursive: true, Include: include, Exclude: exclude, FollowLinks: true}
	if !strings.Contains(glob, "**") {
		opts.MaxDepth = strings.Count(glob, "/") + 1
	}
	receipt, err := s.client.List(ctx, dir, opts, func(entry copywork.Entry) error {
		// The agent also lists the directories above a match, and all that is in a directory which matches.
		matches := doublestar.MatchUnvalidated(glob, entry.Path) ||
			entry.Type == copywork.TypeDir && strings.HasSuffix(glob, "/") && doublestar.MatchUnvalidated(glob, entry.Path+"/")
		if !matches {
			return nil
		}
		return lines.add(showPath(path.Join(dir.Path, entry.Path)))
	})
	return lines.result(receipt, err, noMatches)
}

type grepArgs struct {
	Pattern         string   `json:"pattern"`
	Path            string   `json:"path"`
	Fixed           bool     `json:"fixed"`
	IgnoreCase      bool     `json:"ignoreCase"`
	Context         int      `json:"context"`
	MaxCount        int      `json:"maxCount"`
	IncludePatterns []string `json:"includePatterns"`
	ExcludePatterns []string `json:"excludePatterns"`
	GitIgnore       bool     `json:"gitignore"`
	Offset          int      `json:"offset"`
}

func (s *server) grepTool() tool {
	return tool{
		name:  "grep",
		title: "Search in files",
		description: "Find the lines that match a regular expression, in one file or in all files below a directory of the " +
			"sandbox. A match is shown as PATH:LINE:TEXT, and a line of context as PATH-LINE-TEXT. Binary files and " +
			"symlinks inside the tree are not searched. Returns at most 100 KiB, and 1,000 bytes of each line.",
		needs:  []client.Permission{client.Read},
		effect: reads,
		input: object(properties{
			"pattern":    text("A regular expression in RE2's syntax, which is matched against each line."),
			"path":       text("The file or directory to search. The default is the sandbox's working directory."),
			"fixed":      flag("Take the pattern as literal text."),
			"ignoreCase": flag("Match upper and lower case alike."),
			"context":    integer(0, "How many lines to show before and after each match."),
			"maxCount":   integer(1, "Show at most this many matches of each file."),
			"includePatterns": texts(
				"Search only what matches these globs. One without a /, such as *.go, matches at any depth.",
			),
			"excludePatterns": texts("Globs to leave out. One without a /, such as node_modules, matches at any depth."),
			"gitignore":       flag("Leave out what git would ignore, and .git itself."),
			"offset":          lineOffset(),
		}, "pattern"),
		call: taking(s.grep),
	}
}

func (s *server) grep(ctx context.Context, args grepArgs) (result, error) {
	top, topErr := s.resolve(cmp.Or(args.Path, "."))
	include, includeErr := toPatterns(args.IncludePatterns, hasNoSlash)
	exclude, excludeErr := toPatterns(args.ExcludePatterns, hasNoSlash)
	if err := cmp.Or(topErr, includeErr, excludeErr); err != nil {
		return result{}, err
	}
	entry, err := s.stat(ctx, top)
	if err != nil {
		return result{}, err
	}
	opts := client.SearchOptions{
		Filter:      client.Filter{Include: include, Exclude: exclude, GitIgnore: args.GitIgnore},
		Fixed:       args.Fixed,
		IgnoreCase:  args.IgnoreCase,
		Context:     args.Context,
		MaxCount:    args.MaxCount,
		FollowLinks: true,
	}
	lines := page{offset: args.Offset}
	shortened := false
	receipt, err := s.client.Search(ctx, top, args.Pattern, opts, func(match copywork.Match) error {
		file := top.Path
		if entry.Type == copywork.TypeDir {
			file = path.Join(file, match.Path)
		}
		format := "%s:%d:%s"
		if match.Context {
			format = "%s-%d-%s"
		}
		shortened = shortened || len(match.Text) > maxLineBytes
		line := shorten(strings.TrimSuffix(match.Text, "\r"), maxLineBytes)
		return lines.add(fmt.Sprintf(format, showPath(file), match.Line, line))
	})
	r, err := lines.result(receipt, err, noMatches)
	if err != nil {
		return result{}, err
	}
	r.setText(r.text)
	if shortened {
		r.noteCut("a line that ends in … is longer. To read it, call read_text_file with startLine.")
	}
	if len(receipt.Limits) > 0 {
		r.noteCut("the search met the agent's limit %s, so it may have missed matches. Search a smaller part.",
			copywork.Printable(strings.Join(receipt.Limits, " and ")))
	}
	return r, nil
}
