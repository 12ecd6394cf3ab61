package docs

import (
	"encoding"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"example.com/sluice/agent"
	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/hub"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

var update = flag.Bool("update", false, "rewrite docs/reference/commands.md")

func page(t *testing.T, name string) string {
	return testkit.ReadFile(t, filepath.Join(rig.ModuleDir(), name))
}

// command is what a command's help says. A group has no usage of its own.
type command struct {
	name, about, usage, flags, help string
	group                           bool
}

var programs = []string{"sluice", "sluice-agent", "sluice-hub"}

var known struct {
	once     sync.Once
	commands []command
}

// commands asks the binaries for all their commands, groups first.
func commands(t *testing.T) []command {
	known.once.Do(func() {
		for _, program := range programs {
			known.commands = append(known.commands, describe(t, program)...)
		}
	})
	return known.commands
}

func describe(t *testing.T, words ...string) []command {
	help := rig.Run(t, rig.Program(t, words[0], nil, append(slices.Clone(words[1:]), "--help")...)).OK().Stdout
	section := func(title string) string {
		_, text, _ := strings.Cut(help, "\n"+title+":\n")
		text, _, _ = strings.Cut(text, "\n\n")
		return strings.TrimRight(text, "\n")
	}
	about, rest, _ := strings.Cut(help, "\n\nUsage:\n")
	c := command{
		name:  strings.Join(words, " "),
		about: about,
		usage: strings.TrimSpace(section("Usage")),
		flags: section("Flags"),
		help:  help,
	}
	var below []command
	for _, sub := range regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`).FindAllStringSubmatch(rest, -1) {
		if c.group = true; sub[1] != "help" && sub[1] != "completion" && !strings.HasPrefix(sub[1], "-") {
			below = append(below, describe(t, append(slices.Clone(words), sub[1])...)...)
		}
	}
	c.group = below != nil
	return append([]command{c}, below...)
}

func TestTheCommandReferenceIsTheHelp(t *testing.T) {
	var want strings.Builder
	want.WriteString(
		"# Commands\n\nThis page is the commands' own help; `go test ./test/docs -update` writes it. " +
			"Every command takes\n`--json` and `--help`, and `completion SHELL` prints a program's completions.\n",
	)
	for _, c := range commands(t) {
		flags := regexp.MustCompile(`(?m)^.*--(help|json) .*\n?`).ReplaceAllString(c.flags, "")
		switch {
		case !strings.Contains(c.name, " "):
			fmt.Fprintf(&want, "\n## %s\n\n```text\n%s\n```\n", c.name, strings.TrimSpace(c.about+"\n\n"+flags))
		case !c.group:
			fmt.Fprintf(&want, "\n### %s\n\n```text\n%s\n```\n", c.name, strings.TrimSpace(c.usage+"\n\n"+c.about+"\n\n"+flags))
		}
	}
	if *update {
		testkit.WriteFile(t, filepath.Join(rig.ModuleDir(), "docs", "reference", "commands.md"), want.String())
	}
	if page(t, "docs/reference/commands.md") != want.String() {
		t.Error("docs/reference/commands.md is out of date; run go test ./test/docs -update")
	}
}

// keysOf lists a config's keys, with those of a table as "table.key".
func keysOf(config reflect.Type, prefix string) (keys []string) {
	for field := range config.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		kind := field.Type
		if kind.Kind() == reflect.Slice || kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		switch isText := reflect.PointerTo(kind).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()); {
		case field.Anonymous && name == "":
			keys = append(keys, keysOf(kind, prefix)...)
		case name == "" || name == "-":
		case kind.Kind() == reflect.Struct && !isText:
			keys = append(keys, keysOf(kind, prefix+name+".")...)
		default:
			keys = append(keys, prefix+name)
		}
	}
	return keys
}

// firstColumn returns the words in backticks that start the rows of the tables in text.
func firstColumn(text string) (words []string) {
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]*)\|`).FindAllStringSubmatch(text, -1) {
		for _, word := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(row[1], -1) {
			words = append(words, word[1])
		}
	}
	return words
}

func sameWords(t *testing.T, where string, documented, actual []string) {
	t.Helper()
	for _, word := range actual {
		if !slices.Contains(documented, word) {
			t.Errorf("%s lacks %s", where, word)
		}
	}
	for _, word := range documented {
		if !slices.Contains(actual, word) {
			t.Errorf("%s has %s, and the code does not", where, word)
		}
	}
}

func TestEverySettingIsListedAndNoOther(t *testing.T) {
	sections := map[string]string{}
	for section := range strings.SplitSeq(page(t, "docs/reference/settings.md"), "\n## ") {
		title, text, _ := strings.Cut(section, "\n")
		sections[title] = text
	}
	const ofACopy = "Limits on one copy"
	for file, config := range map[string]reflect.Type{
		"hub.toml": reflect.TypeFor[hub.Config](), "agent.toml": reflect.TypeFor[agent.Config](),
		"client.toml": reflect.TypeFor[client.Config](),
	} {
		documented := firstColumn(sections[file])
		if file != "hub.toml" {
			documented = append(documented, firstColumn(sections[ofACopy])...)
		}
		sameWords(t, "the table of "+file, documented, keysOf(config, ""))
	}
}

func TestEveryCodeIsListedAndNoOther(t *testing.T) {
	lasting, passing, _ := strings.Cut(page(t, "docs/reference/errors.md"), "\n## Worth retrying")
	codes := map[bool][]string{}
	for _, code := range copywork.Codes() {
		codes[code.Retryable()] = append(codes[code.Retryable()], string(code))
	}
	sameWords(t, "the table of codes", firstColumn(lasting), codes[false])
	sameWords(t, "the table of codes that are worth retrying", firstColumn(passing), codes[true])

	declared := map[string]bool{}
	for _, match := range regexp.MustCompile(`Code = "(\w+)"`).FindAllStringSubmatch(page(t, "copywork/error.go"), -1) {
		declared[match[1]] = true
	}
	sameWords(t, "copywork.Codes", slices.Concat(codes[false], codes[true]), slices.Collect(maps.Keys(declared)))
}
