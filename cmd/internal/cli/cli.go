// Package cli makes the three commands handle flags, signals, errors and exit codes in the same way.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/copywork"
)

// The exit codes.
const (
	exitFailed     = 1
	exitUsage      = 2
	exitRetry      = 75
	exitBadConfig  = 78
	exitNotRelayed = 125
)

// exit is an error with its own exit code.
type exit struct {
	error
	code int
}

func (e exit) Unwrap() error { return e.error }

// Usage returns the error for a command line that makes no sense.
func Usage(format string, args ...any) error {
	return exit{copywork.Errorf(copywork.InvalidRequest, format, args...), exitUsage}
}

// BadConfig marks a daemon's error as one that a restart will not fix.
func BadConfig(err error) error { return exit{err, exitBadConfig} }

// Status is an error that ends a command with an exit code, such as that of a program that it ran, and prints nothing.
type Status int

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

const failureCodeKey = "exit code of a failure"

// FailsWith gives all of a command's own failures one exit code, because its other codes have meanings of their own.
func FailsWith(cmd *cobra.Command, code int) {
	cmd.Annotations = map[string]string{failureCodeKey: strconv.Itoa(code)}
}

// Relays marks a command that passes on a program's exit code. All of the command's own failures then exit with 125,
// which programs rarely use.
func Relays(cmd *cobra.Command) { FailsWith(cmd, exitNotRelayed) }

// Failed gives an error the exit code of a plain failure, even if it is worth retrying.
func Failed(err error) error { return exit{err, exitFailed} }

// shown is a failure that the command has put into its JSON output already.
type shown struct{ error }

func (s shown) Unwrap() error { return s.error }

// Shown marks err, if not nil, as one that needs no JSON of its own.
func Shown(err error) error {
	if err == nil {
		return nil
	}
	return shown{err}
}

// Main runs a program and exits. The first SIGINT, SIGTERM or SIGHUP ends the
// command's context; a second SIGINT or SIGTERM ends the process.
func Main(root *cobra.Command) {
	root.Version = Version()
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.PersistentFlags().Bool("json", false, "print results and errors as JSON")
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	if JSON(root) {
		root.SetVersionTemplate(`{"program":"{{.Name}}","version":{{printf "%q" .Version}}}` + "\n")
	}
	addManual(root)
	root.InitDefaultCompletionCmd()
	fitHelp(root)
	started := false
	prepare(root, &started)
	refuseUnknownTopics(root)
	cmd, err := root.ExecuteContextC(untilSignal())
	if err == nil {
		os.Exit(0)
	}
	if !started {
		err = asUsage(err)
	}
	os.Exit(report(cmd, err))
}

// prepare makes each command set started when it begins to run. Any error before that is a usage error. prepare also
// makes a group of commands refuse an unknown subcommand.
func prepare(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		checkCommandLine(cmd)
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else {
		cmd.Args, cmd.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
		cmd.RunE = noSuchCommand
	}
	for _, sub := range cmd.Commands() {
		prepare(sub, started)
	}
}

func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		if topic, rest, _ := root.Find(args); topic.HasSubCommands() && len(rest) > 0 {
			return noSuchCommand(topic, rest)
		}
		return nil
	}
}

func noSuchCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		fmt.Fprintln(os.Stderr, cmd.UsageString())
		return errors.New("a command is needed")
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// report tells the user of a failure, and returns the exit code for it.
func report(cmd *cobra.Command, err error) int {
	if status, ok := errors.AsType[Status](err); ok {
		return int(status)
	}
	e := copywork.AsError(err)
	code := exitFailed
	if own, ok := errors.AsType[exit](err); ok {
		code = own.code
	} else if e.Code.Retryable() {
		code = exitRetry
	}
	if code == exitUsage && e.Remedy == "" {
		e = e.WithRemedy("See `" + cmd.CommandPath() + " --help`.")
	}
	if _, done := errors.AsType[shown](err); !done && JSON(cmd) {
		_ = PrintJSON(cmd.OutOrStdout(), map[string]*copywork.Error{"error": e})
	}
	fmt.Fprintf(os.Stderr, "%s: %s [%s]\n", cmd.Root().Name(), copywork.Printable(e.Message),
		copywork.Printable(string(e.Code)))
	if e.Remedy != "" {
		fmt.Fprintln(os.Stderr, copywork.Printable(e.Remedy))
	}
	if own, err := strconv.Atoi(cmd.Annotations[failureCodeKey]); err == nil {
		return own
	}
	return code
}

// JSON reports whether --json was given, even after a flag that did not parse.
func JSON(cmd *cobra.Command) bool {
	if flag := cmd.Root().PersistentFlags().Lookup("json"); flag.Changed {
		return flag.Value.String() == "true"
	}
	for _, arg := range os.Args[1:] {
		if arg == "--json" || arg == "--" {
			return arg == "--json"
		}
	}
	return false
}

// PrintJSON writes a value on one line.
func PrintJSON[T any](w io.Writer, value T) error {
	data, err := MarshalJSON(value)
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", data)
	}
	return err
}

// MarshalJSON is json.Marshal, but also escapes the characters that JSON allows and that can control a terminal.
func MarshalJSON[T any](value T) (string, error) {
	data, err := json.Marshal(value)
	var safe strings.Builder
	for _, r := range string(data) {
		if r < 0x7f || copywork.Printable(string(r)) == string(r) {
			safe.WriteRune(r)
		} else {
			fmt.Fprintf(&safe, `\u%04x`, r)
		}
	}
	return safe.String(), err
}

// Require marks flags as ones that must be given.
func Require(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		if err := cmd.MarkFlagRequired(name); err != nil {
			panic(err)
		}
	}
}
