package cli

import (
	"regexp"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

func TestHelpAndVersionHaveTheUsualHabits(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"sluice", "sluice-agent", "sluice-hub"} {
		run := func(args ...string) rig.Result {
			return rig.Run(t, rig.Program(t, program, nil, args...))
		}
		run("help", "nope").Fails(2, copywork.InvalidRequest, "nope")
		run("completion", "nope").Fails(2, copywork.InvalidRequest, "nope")
		run("help", "completion", "bash").OK()
		run("help").OK()
		if got := rig.Decode[map[string]string](t,
			run("--version", "--json").OK().Stdout); got["program"]+" "+got["version"] != run(
			"--version",
		).OK().
			Line() {
			t.Errorf("the version as JSON is %v", got)
		}
	}
}

func TestEveryCommandHasAnExampleAndCompletes(t *testing.T) {
	t.Parallel()
	sluice := func(args ...string) string {
		return rig.Run(t, rig.Program(t, "sluice", nil, args...)).OK().Stdout
	}
	subcommand, leaves := regexp.MustCompile(`(?m)^([a-z]+)\t`), 0
	var visit func(path ...string)
	visit = func(path ...string) {
		name, help := strings.Join(append([]string{"sluice"}, path...), " "), sluice(append(path, "--help")...)
		_, examples, _ := strings.Cut(help, "\nExamples:\n")
		if examples, _, _ = strings.Cut(examples, "\n\n"); !strings.Contains(examples, name+" ") {
			t.Errorf("the help of %s has no example of it", name)
		}
		offered := sluice(append(append([]string{"__complete"}, path...), "")...)
		below := subcommand.FindAllStringSubmatch(offered, -1)
		if len(below) == 0 {
			leaves++
			// Directive 0 is the shell's own completion of local files.
			rig.Equal(t, "that "+name+" completes a local file first", strings.HasSuffix(offered, ":0\n"),
				name == "sluice cp" || name == "sluice sync" || name == "sluice bundle create")
		}
		for _, sub := range below {
			if sub[1] != "help" && sub[1] != "completion" {
				visit(append(path[:len(path):len(path)], sub[1])...)
			}
		}
	}
	if visit(); leaves < 20 {
		t.Errorf("found only %d commands", leaves)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		rig.Equal(t, "that there is a script for "+shell, strings.Contains(sluice("completion", shell), "__complete"), true)
	}
}
