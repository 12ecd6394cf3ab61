package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
)

// parseRemote reads SANDBOX:PATH. An argument that starts with "/" or ".", or with a
// drive letter on Windows, is local, and so is one with a slash before its colon.
func parseRemote(arg string) (remote client.Remote, ok bool) {
	sandbox, path, found := strings.Cut(arg, ":")
	if !found || sandbox == "" || arg[0] == '.' || filepath.VolumeName(arg) != "" || strings.ContainsAny(sandbox, `/\`) {
		return remote, false
	}
	return client.Remote{Sandbox: sandbox, Path: path}, true
}

// mustRemote is for an argument that remotes has checked.
func mustRemote(arg string) client.Remote {
	remote, _ := parseRemote(arg)
	return remote
}

// remotes accepts exactly n arguments of the form SANDBOX:PATH.
func remotes(n int) cobra.PositionalArgs { return cobra.MatchAll(cobra.ExactArgs(n), allRemote) }

func allRemote(_ *cobra.Command, args []string) error {
	for _, arg := range args {
		if !isRemote(arg) {
			return fmt.Errorf("%q is not SANDBOX:PATH", arg)
		}
	}
	return nil
}

// checkSandbox refuses SANDBOX:PATH where a command takes the path by a flag.
func checkSandbox(arg, flag string) error {
	if isRemote(arg) {
		return fmt.Errorf("%q is not a sandbox alone; give its path with %s", arg, flag)
	}
	return nil
}

// checkLocal refuses SANDBOX:PATH where only the user's own disk is meant.
func checkLocal(args ...string) error {
	if i := slices.IndexFunc(args, isRemote); i >= 0 {
		return fmt.Errorf("%q must be local; start a local name that has a colon with ./", args[i])
	}
	return nil
}

func isRemote(arg string) bool {
	_, ok := parseRemote(arg)
	return ok
}

// noneEmpty refuses flags that were given as empty or zero, which would mean "not given". An
// unset shell variable must not widen a key to everything, or for ever.
func noneEmpty(flags ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, _ []string) error {
		for _, name := range flags {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == flag.DefValue {
				return fmt.Errorf("--%s cannot be empty or zero; give it a value, or leave it out", name)
			}
		}
		return nil
	}
}

// oneOf refuses a value of a flag that is not among the choices, and offers the choices as completions. Unlike
// choiceFlag, it gives the flag no default, and does not list the choices in the help.
func oneOf[T ~string](cmd *cobra.Command, name string, choices ...T) cobra.PositionalArgs {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
	return func(*cobra.Command, []string) error {
		if flag := cmd.Flag(name); flag.Changed && !slices.Contains(words, flag.Value.String()) {
			return fmt.Errorf("--%s takes one of %s, not %q", name, strings.Join(words, ", "), flag.Value)
		}
		return nil
	}
}

// oneSandbox accepts a single argument that names a sandbox, without a path.
var oneSandbox = cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) error {
	return checkNoPath(args[0])
})

// checkNoPath refuses SANDBOX:PATH where a command takes no path at all.
func checkNoPath(arg string) error {
	if isRemote(arg) {
		return fmt.Errorf("%q has a path, but this command takes only the name of a sandbox", arg)
	}
	return nil
}
