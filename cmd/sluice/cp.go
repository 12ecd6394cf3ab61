package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

func cpCommand() *cobra.Command {
	var f workFlags
	cmd := &cobra.Command{
		Use:   "cp SRC... DST",
		Short: "Copy files and directories into, out of or between sandboxes",
		Long: `Copy files and directories into, out of or between sandboxes. At least one side must be
SANDBOX:PATH. A copy between two sandboxes goes through the hub, not through this
machine.

If DST is a directory, the source is copied into it. Otherwise the copy is named DST.
"dir/." means the contents of dir, and "-" means a tar on stdin or stdout. Missing
parent directories are created.

Nothing appears at DST until the whole copy has arrived and been verified. Symlinks in a
sandbox are not followed, except that -L follows those in the path that you typed.`,
		Example: `  sluice cp report.pdf job-7:/inputs/
  sluice cp ./src/. job-7:/work --exclude .git --replace
  sluice cp job-7:/work ./results --include '**/*.xml'
  sluice cp builder:/work/dist job-7:/inputs/
  git archive HEAD | sluice cp - job-7:/work
  sluice cp --detach job-7:/outputs`,
		Args: cobra.MatchAll(
			cobra.MinimumNArgs(1),
			func(_ *cobra.Command, args []string) error { return checkCopy(args, &f) },
		),
		ValidArgsFunction: completeRemoteOrLocal,
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if isBetweenSandboxes(args) {
				return copyBetween(cmd, c, args, &f)
			}
			if isRemote(args[0]) {
				return copyOut(cmd, c, args, &f)
			}
			sources := args[:len(args)-1]
			dst := mustRemote(args[len(args)-1])
			return f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
				if sources[0] != "-" {
					return c.CopyIn(cmd.Context(), sources, dst, opts)
				}
				if len(opts.Include)+len(opts.Exclude) > 0 || opts.GitIgnore {
					return copywork.Receipt{}, errPatternsOnStdin
				}
				return c.WriteArchive(cmd.Context(), dst, os.Stdin, opts)
			})
		}),
	}
	f.addCopy(cmd)
	f.addLinks(cmd)
	f.addKeep(cmd)
	return cmd
}

// errPatternsOnStdin names the flags, where the client's own refusal would name a Go method and option.
var errPatternsOnStdin = copywork.Errorf(copywork.InvalidRequest, "patterns do not apply to a stream").
	WithRemedy("Drop --include, --exclude, --exclude-from and --gitignore, and leave the entries out when you make the tar.")

var errTarAtTerminal = errors.New("- stands for a tar, which cannot be read from or written to a terminal; redirect it")

func isBetweenSandboxes(args []string) bool { return len(args) > 1 && allRemote(nil, args) == nil }

func checkCopy(args []string, f *workFlags) error {
	sources := args[:len(args)-1]
	dst := args[len(args)-1]
	out := isRemote(args[0])
	between := isBetweenSandboxes(args)
	switch {
	case between && f.Keep > 0:
		return errors.New("--keep applies only to a copy out of a sandbox to this machine")
	case between && (!f.Replace || len(sources) == 1):
		return nil
	case f.Replace && len(args) > 2:
		return errors.New("--replace takes one source")
	case out && f.Detach && len(args) > 1:
		return errors.New("a detached copy out takes one source and no destination; fetch it with `sluice work get`")
	case out && f.Detach:
		return f.checkNoLocalCopy()
	case len(args) == 1:
		return errors.New("DST is missing; the form is `sluice cp SRC... DST`, with one side as SANDBOX:PATH")
	case isRemote(dst) == out || slices.ContainsFunc(sources, func(arg string) bool { return isRemote(arg) != out }):
		return errors.New(
			"the sources must all be local or all be SANDBOX:PATH, and at least one side must be SANDBOX:PATH; " +
				"start a local name that has a colon with ./",
		)
	case slices.Contains(args, "-") && len(args) > 2:
		return errors.New("a copy with - takes one source")
	case f.Keep > 0 && !out:
		return errors.New("--keep applies only to a copy out of a sandbox to this machine")
	case dst == "-" && isTerminal(os.Stdout), args[0] == "-" && isTerminal(os.Stdin):
		return errTarAtTerminal
	case dst == "-":
		return f.checkNoLocalCopy()
	}
	return nil
}

// checkNoLocalCopy refuses the flags that would be ignored because nothing is
// written to the local disk.
func (f *workFlags) checkNoLocalCopy() error {
	if f.Owner != nil || f.Replace {
		return errors.New("--owner and --replace apply only where files are written, not to stdout or a detached copy out")
	}
	return nil
}

// checkSeveral refuses two sources with the same name, as a copy in does.
func checkSeveral(sources []string) error {
	taken := map[string]string{}
	for _, source := range sources {
		name := path.Base("/" + mustRemote(source).Path)
		if other, clash := taken[name]; clash && name != "." && name != "/" {
			return copywork.Errorf(copywork.InvalidRequest, "cannot copy %s: %s has the same name", source, other).
				WithRemedy("Copy them to different directories.")
		}
		taken[name] = source
	}
	return nil
}

// makeDirs makes a directory and its parents. undo removes those of them that are still empty.
func makeDirs(dir string) (undo func(), err error) {
	var made []string
	for missing := filepath.Clean(dir); ; missing = filepath.Dir(missing) {
		if _, err := os.Lstat(missing); !errors.Is(err, fs.ErrNotExist) || missing == filepath.Dir(missing) {
			break
		}
		made = append(made, missing)
	}
	return func() {
		for _, path := range made {
			_ = os.Remove(path)
		}
	}, os.MkdirAll(dir, 0o755)
}

func copyOut(cmd *cobra.Command, c *client.Client, args []string, f *workFlags) error {
	sources, dst := args, ""
	if !f.Detach {
		sources = args[:len(args)-1]
		dst = args[len(args)-1]
	}
	if dst == "-" {
		cmd.SetOut(os.Stderr) // stdout has the tar
	}
	if err := checkSeveral(sources); err != nil {
		return err
	}
	undo := func() {}
	var err error
	if len(sources) > 1 {
		// The destination must exist first, or the first directory that is copied would take its name.
		undo, err = makeDirs(dst)
	}
	if err != nil {
		return err
	}
	for i, source := range sources {
		err := f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
			opts.ID = idOfSource(opts.ID, i)
			if dst == "-" {
				return c.ReadArchive(cmd.Context(), mustRemote(source), &cancelableWriter{ctx: cmd.Context(), out: os.Stdout}, opts)
			}
			return c.CopyOut(cmd.Context(), mustRemote(source), dst, opts)
		})
		if err != nil {
			undo()
			return err
		}
	}
	return nil
}

// idOfSource returns the idempotency key for the copy of one of several sources.
func idOfSource(id string, index int) string {
	if index == 0 || id == "" {
		return id
	}
	return fmt.Sprintf("%s#%d", id, index)
}

func copyBetween(cmd *cobra.Command, c *client.Client, args []string, f *workFlags) error {
	sources := args[:len(args)-1]
	dst := mustRemote(args[len(args)-1])
	if err := checkSeveral(sources); err != nil {
		return err
	}
	if len(sources) > 1 {
		// The destination must exist first, or the first directory that is copied would take its name.
		opts := client.Options{Owner: f.Owner, FollowLinks: f.FollowLinks, NoFsync: f.NoFsync}
		if _, err := c.Mkdir(cmd.Context(), dst, opts); err != nil {
			return err
		}
	}
	for i, source := range sources {
		err := f.transfer(cmd, func(opts client.Options) (copywork.Receipt, error) {
			opts.ID = idOfSource(opts.ID, i)
			return c.CopyBetween(cmd.Context(), mustRemote(source), dst, opts)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
