package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"example.com/sluice/copywork"
)

// checkCommandLine adds the checks that all commands share to cmd's own check of its arguments.
func checkCommandLine(cmd *cobra.Command) {
	own := cmd.Args
	if own == nil {
		own = cobra.ArbitraryArgs
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := refuseRepeatedFlags(cmd, os.Args[1:]); err != nil {
			return err
		}
		err := own(cmd, args)
		if err != nil && isCountError(cmd, args, err) {
			return wrongCount(cmd, len(args))
		}
		return err
	}
}

// refuseRepeatedFlags refuses a flag that takes one value and was given two, since the parser keeps only the last.
// A switch is exempt: --json=false after --json is the only way to undo a switch that a wrapper has set.
// The error quotes neither value, because a value can be a secret.
func refuseRepeatedFlags(cmd *cobra.Command, commandLine []string) error {
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	first := map[string]string{}
	var repeated error
	// ParseAll reports each flag to the function, and sets nothing.
	err := flags.ParseAll(commandLine, func(flag *pflag.Flag, value string) error {
		if _, isList := flag.Value.(pflag.SliceValue); isList || flag.Value.Type() == "bool" {
			return nil
		}
		earlier, seen := first[flag.Name]
		if !seen {
			first[flag.Name] = value
		} else if value != earlier && repeated == nil {
			repeated = fmt.Errorf("--%s takes one value, but was given more than once with different values", flag.Name)
		}
		return nil
	})
	return errors.Join(err, repeated)
}

// isCountError recognizes cobra's errors for a wrong number of arguments, which have no type of their own.
func isCountError(cmd *cobra.Command, args []string, err error) bool {
	if surplus := cobra.NoArgs(cmd, args); surplus != nil && surplus.Error() == err.Error() {
		return true
	}
	return strings.Contains(err.Error(), " arg(s), ")
}

// wrongCount says which arguments are missing, or how many are too many, and shows an example.
// It quotes no argument, because a surplus one can be a secret that was pasted in the wrong place.
func wrongCount(cmd *cobra.Command, given int) error {
	wanted := placeholders(cmd)
	form := strings.TrimSuffix(cmd.UseLine(), " [flags]")
	var problem string
	switch {
	case given == len(wanted)-1:
		problem = wanted[given] + " is missing"
	case given < len(wanted):
		problem = strings.Join(wanted[given:], " and ") + " are missing"
	case len(wanted) == 0:
		problem = fmt.Sprintf("this command takes only flags, but got %s", countArguments(given))
	default:
		problem = fmt.Sprintf("this command takes %s, but got %d", countArguments(len(wanted)), given)
	}
	remedy := "See `" + cmd.CommandPath() + " --help`."
	if example, _, _ := strings.Cut(cmd.Example, "\n"); example != "" {
		remedy = "For example: " + strings.TrimSpace(example)
	}
	if given > len(wanted) {
		remedy = "Quote any value that has a space or a * in it. " + remedy
	}
	return copywork.Errorf(copywork.InvalidRequest, "%s; the form is `%s`", problem, form).WithRemedy(remedy)
}

// placeholders returns the names of the arguments in a command's usage line, without its flags and their values.
func placeholders(cmd *cobra.Command) []string {
	words := strings.Fields(cmd.Use)[1:]
	for {
		i := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "--") })
		if i < 0 {
			return words
		}
		words = slices.Delete(words, i, min(i+2, len(words)))
	}
}

func countArguments(n int) string {
	if n == 1 {
		return "1 argument"
	}
	return fmt.Sprintf("%d arguments", n)
}

// exclusiveFlags matches cobra's error for flags that exclude each other, and captures those that were given.
var exclusiveFlags = regexp.MustCompile(`^if any flags in the group .*; \[(.*)\] were all set$`)

// asUsage turns an error that came before a command started into a usage error. It puts cobra's errors on one line.
func asUsage(err error) error {
	// An error that the parser has wrapped is kept whole, because only the wrapper names the flag.
	own, ok := errors.AsType[*copywork.Error](err)
	if ok && own.Code == copywork.InvalidRequest && own.Error() == err.Error() {
		return exit{own, exitUsage}
	}
	if match := exclusiveFlags.FindStringSubmatch(err.Error()); match != nil {
		return Usage("--%s cannot be combined", strings.ReplaceAll(match[1], " ", " and --"))
	}
	return Usage("%s", strings.Join(strings.Fields(err.Error()), " "))
}
