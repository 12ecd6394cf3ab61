package main

import (
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// envFlags are the flags that set a command's environment. No error quotes an entry, because it may be a secret.
type envFlags struct{ entries, files []string }

func (f *envFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.entries, "env", nil,
		"set a variable, as `NAME=VALUE`; NAME alone forwards this shell's value")
	cmd.Flags().
		StringArrayVar(&f.files, "env-file", nil,
			"read lines of NAME=VALUE from this `FILE`, which keeps them off the command line")
}

// read lets a later entry win over an earlier one, and --env over any file.
func (f *envFlags) read() (env []string, err error) {
	places := map[string]int{}
	set := func(entry string) bool {
		name, _, given := strings.Cut(entry, "=")
		if !given {
			var value string
			value, given = os.LookupEnv(name)
			entry += "=" + value
		}
		if _, known := places[name]; !known {
			places[name] = len(env)
			env = append(env, "")
		}
		env[places[name]] = entry
		return given && name != "" && !strings.ContainsAny(name, " \t")
	}
	const remedy = "Write NAME=VALUE, or the NAME of a variable that is set here."
	for _, path := range f.files {
		lines, err := config.ReadLines(path)
		if err != nil {
			return nil, copywork.AsError(err).Within("--env-file")
		}
		for i, line := range lines {
			entry, closed := cleanEntry(line)
			if !closed {
				return nil, copywork.Errorf(copywork.InvalidRequest, "line %d of %s opens a quote and does not close it", i+1,
					path).
					WithRemedy("A value in a file takes one line. Pass a longer one from this shell, with --env NAME.")
			}
			if entry != "" && !set(entry) {
				return nil, copywork.Errorf(copywork.InvalidRequest, "line %d of %s sets no variable", i+1, path).WithRemedy(remedy)
			}
		}
	}
	for i, entry := range f.entries {
		if !set(entry) {
			return nil, copywork.Errorf(copywork.InvalidRequest, "--env number %d sets no variable", i+1).WithRemedy(remedy)
		}
	}
	return env, nil
}

var (
	export = regexp.MustCompile(`^export\s+`)
	quoted = regexp.MustCompile(`^(?:"(.*?)"|'(.*?)')(?:\s+#.*)?$`)
)

// cleanEntry returns a line's entry, without any comment, "export", stray spaces, or pair of quotes around the value.
// It expands nothing.
func cleanEntry(line string) (entry string, closed bool) {
	line = export.ReplaceAllString(strings.TrimSpace(line), "")
	name, value, given := strings.Cut(line, "=")
	if strings.HasPrefix(line, "#") {
		return "", true
	}
	if !given {
		return line, true
	}
	value = strings.TrimSpace(value)
	if inner := quoted.FindStringSubmatch(value); inner != nil {
		value = inner[1] + inner[2]
	} else if strings.IndexAny(value, `"'`) == 0 && strings.Count(value, value[:1]) == 1 {
		return "", false
	}
	return strings.TrimSpace(name) + "=" + value, true
}
