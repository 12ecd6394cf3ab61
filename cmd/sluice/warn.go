package main

import (
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"example.com/sluice/copywork"
)

// warn tells the user that a command will probably not do what they meant. It prints even with --quiet.
func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "sluice: warning: "+copywork.Printable(fmt.Sprintf(format, args...)))
}

// homePrefix matches what a shell would replace by a home directory: "~" or "~user", as a path's first name.
var homePrefix = regexp.MustCompile(`^~[\w.-]*(/|$)`)

// warnOfTildes warns of each guest path that starts like a home directory. With a leading slash, the same path gets
// no warning.
func warnOfTildes(cmd *cobra.Command, args []string) {
	for _, path := range guestPaths(cmd, args) {
		if homePrefix.MatchString(path) {
			warn("~ is not expanded in a sandbox, so %s means /%[1]s. For a home directory, write its full path, "+
				"such as /root or /home/NAME. For a name that starts with ~, write /%[1]s.", path)
		}
	}
}

// guestPaths returns the paths in a sandbox that a command line names. A command takes them either by a flag or as
// SANDBOX:PATH arguments, never both.
func guestPaths(cmd *cobra.Command, args []string) []string {
	for _, name := range []string{"dir", "workdir"} {
		if flag := cmd.Flag(name); flag != nil {
			return []string{flag.Value.String()}
		}
	}
	var paths []string
	for _, arg := range args {
		if remote, ok := parseRemote(arg); ok {
			paths = append(paths, remote.Path)
		}
	}
	return paths
}

// note prints a message on stderr, on a line of its own even if a progress bar is showing or the terminal is raw.
func note(format string, args ...any) { bar.printAbove("sluice: " + fmt.Sprintf(format, args...)) }
