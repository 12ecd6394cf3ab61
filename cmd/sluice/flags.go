package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

type durationFlag config.Duration

func (d *durationFlag) Set(s string) error { return (*config.Duration)(d).UnmarshalText([]byte(s)) }
func (*durationFlag) Type() string         { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0"
	}
	return config.FormatDuration(time.Duration(*d))
}

type sizeFlag config.Size

func (s *sizeFlag) Set(text string) error { return (*config.Size)(s).UnmarshalText([]byte(text)) }
func (*sizeFlag) Type() string            { return "size" }
func (s *sizeFlag) String() string        { return strconv.FormatInt(int64(*s), 10) }

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	into  *T
	words []string
}

func (c choice[T]) String() string { return string(*c.into) }
func (c choice[T]) Type() string   { return strings.Join(c.words, "|") }

func (c choice[T]) Set(s string) error {
	if !slices.Contains(c.words, s) {
		return errors.New("choose one of " + strings.Join(c.words, ", "))
	}
	*c.into = T(s)
	return nil
}

// choiceFlag adds a choice whose default is the first.
func choiceFlag[T ~string](cmd *cobra.Command, into *T, name, usage string, choices ...T) {
	c := choice[T]{into: into}
	for _, word := range choices {
		c.words = append(c.words, string(word))
	}
	*into = choices[0]
	cmd.Flags().Var(c, name, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(c.words, cobra.ShellCompDirectiveNoFileComp))
}

// workFlags are the flags of the commands that make work. Each command adds the
// groups that apply to it.
type workFlags struct {
	client.Options
	excludeFrom []string
	quiet       bool
}

func (f *workFlags) addID(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.ID, "id", "", "an idempotency `KEY`: for 24 hours, repeating the command does not repeat the work")
}

func (f *workFlags) addOwner(cmd *cobra.Command) {
	cmd.Flags().
		Func("owner", "make `UID:GID` the owner of new files (default: the destination's user)", func(s string) (err error) {
			if f.Owner, err = copywork.ParseOwner(s); err != nil {
				return errors.New("give two numbers, such as 1000:1000")
			}
			return nil
		})
}

func (f *workFlags) addReceiver(cmd *cobra.Command) {
	f.addOwner(cmd)
	f.addStrict(cmd)
	f.addQuiet(cmd)
	cmd.Flags().BoolVar(&f.NoFsync, "no-fsync", false, "do not flush files to disk; a power loss may lose them")
}

func (f *workFlags) addStrict(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Strict, "strict", false, "fail instead of skipping anything")
}

func (f *workFlags) addQuiet(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "print no progress and no summary")
}

func (f *workFlags) addLinks(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.UnsafeLinks, "unsafe-links", false,
		"keep symlinks that point outside the local copy")
}

func (f *workFlags) addReplace(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Replace, "replace", false, "replace the whole destination directory instead of merging into it")
}

func (f *workFlags) addCopy(cmd *cobra.Command) {
	f.addSender(cmd)
	f.addReceiver(cmd)
	f.addReplace(cmd)
}

func (f *workFlags) addSender(cmd *cobra.Command) {
	f.addSelection(cmd)
	f.addDetach(cmd)
}

func (f *workFlags) addDetach(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Detach, "detach", false, "return once the data is stored on the hub, and print the work's id")
}

// addSelection adds the flags that say what is read from a source, and how it travels.
func (f *workFlags) addSelection(cmd *cobra.Command) {
	f.addID(cmd)
	addFollowLinks(cmd, &f.FollowLinks)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.Include, "include", nil, "copy only what matches this `PATTERN` (.dockerignore syntax)")
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave out what matches this `PATTERN`; overrides --include")
	flags.StringArrayVar(&f.excludeFrom, "exclude-from", nil, "read patterns to exclude from this `FILE`")
	addGitIgnore(cmd, &f.GitIgnore)
	flags.BoolVar(&f.AllowEmpty, "allow-empty", false, "accept an --include that matches nothing")
	choiceFlag(
		cmd,
		&f.Compress,
		"compress",
		"when to compress the transfer with zstd",
		copywork.CompressAuto,
		copywork.CompressAlways,
		copywork.CompressNever,
	)
}

func (f *workFlags) addKeep(cmd *cobra.Command) {
	cmd.Flags().Var((*durationFlag)(&f.Keep), "keep", "how long detached output stays on the hub (default 1h)")
}

func (f *workFlags) addIfMatch(cmd *cobra.Command) {
	cmd.Flags().Func("if-match", "proceed only if the file still has this `ETAG`", func(text string) error {
		etag := strings.Trim(strings.TrimSpace(text), `"`)
		if etag == "" { // An unset shell variable must not remove the condition.
			return errors.New("give the etag that `sluice stat` shows")
		}
		f.Condition.IfMatch = append(f.Condition.IfMatch, etag)
		return nil
	})
}

func addFollowLinks(cmd *cobra.Command, into *bool) {
	cmd.Flags().BoolVarP(into, "follow-links", "L", false, "follow symlinks in the sandbox path")
}

func addGitIgnore(cmd *cobra.Command, into *bool) {
	cmd.Flags().BoolVar(into, "gitignore", false, "leave out what git would ignore, and .git")
}

// addFilter adds the flags that choose the entries of a listing, a search or a watch.
func addFilter(cmd *cobra.Command, filter *client.Filter) {
	flags := cmd.Flags()
	flags.StringArrayVar(
		&filter.Include,
		"include",
		nil,
		"include only what matches this `PATTERN` (.dockerignore syntax)",
	)
	flags.StringArrayVar(&filter.Exclude, "exclude", nil, "leave out what matches this `PATTERN`; overrides --include")
	addGitIgnore(cmd, &filter.GitIgnore)
	flags.Func(
		"max-depth",
		"descend at most `N` levels; the directory's own entries are level 1",
		func(text string) (err error) {
			filter.MaxDepth, err = strconv.Atoi(text)
			if err != nil || filter.MaxDepth < 1 {
				return errors.New("give a number of at least 1")
			}
			return nil
		},
	)
}
