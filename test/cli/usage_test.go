package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

// runOffline runs one of the three programs in an empty folder, with no hub configured.
func runOffline(t *testing.T, words ...string) rig.Result {
	t.Helper()
	cmd := rig.Program(t, words[0], nil, words[1:]...)
	cmd.Dir = t.TempDir()
	return rig.Run(t, cmd)
}

var (
	subcommandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*)  +[A-Z]`)
	flagLine       = regexp.MustCompile(`(?m)^  (?:-\w, |    )--([a-z-]+)(?: (\S+))?  `)
)

// flagsOf returns the flags of each command at or below words, with the placeholders of their values.
func flagsOf(t *testing.T, words ...string) map[string]map[string]string {
	_, help, _ := strings.Cut(runOffline(t, append(words, "--help")...).OK().Stdout, "\nUsage:\n")
	commands := map[string]map[string]string{}
	for _, sub := range subcommandLine.FindAllStringSubmatch(help, -1) {
		if sub[1] == "help" || sub[1] == "completion" {
			continue
		}
		for name, flags := range flagsOf(t, append(slices.Clone(words), sub[1])...) {
			commands[name] = flags
		}
	}
	if len(commands) > 0 {
		return commands
	}
	flags := map[string]string{}
	for _, flag := range flagLine.FindAllStringSubmatch(help, -1) {
		flags[flag[1]] = flag[2]
	}
	return map[string]map[string]string{strings.Join(words, " "): flags}
}

// validValues returns two values that a flag accepts.
func validValues(name, placeholder string) (first, second string) {
	switch choices := strings.Split(placeholder, "|"); {
	case name == "log-level":
		return "info", "warn"
	case placeholder == "":
		return "true", "false"
	case len(choices) > 1:
		return choices[0], choices[1]
	case placeholder == "A-B":
		return "1-2", "3-4"
	case name == "owner":
		return "1:1", "2:2"
	case name == "ttl", placeholder == "TIME":
		return "90d", "91d"
	}
	return "1", "2"
}

func TestAFlagWithOneValueCannotBeGivenTwo(t *testing.T) {
	t.Parallel()
	lists := strings.Fields("include exclude exclude-from env env-file allow")
	for _, program := range []string{"sluice", "sluice-hub", "sluice-agent"} {
		checked := 0
		for command, flags := range flagsOf(t, program) {
			for name, placeholder := range flags {
				if placeholder == "" && name != "log-level" { // a switch
					continue
				}
				// The arguments are wrong for every command, so none starts, whatever it makes of the flags.
				first, second := validValues(name, placeholder)
				args := append(strings.Fields(command), "--"+name+"="+first, "--"+name+"="+second, "x:", "y", "z:")
				result := runOffline(t, args...)
				refused := strings.Contains(result.Stderr, "--"+name+" takes one value")
				isList := slices.Contains(lists, name) || command == "sluice key create" && (name == "sandbox" || name == "path")
				if refused == isList || result.Exit != 2 && result.Exit != 125 {
					t.Errorf("%q exited %d:\n%s", args, result.Exit, result.Stderr)
				}
				checked++
			}
		}
		if checked == 0 {
			t.Errorf("the help of %s shows no flags", program)
		}
	}
	runOffline(t, "sluice", "key", "create", "--allow", "read", "--sandbox", "a", "--sandbox", "a").
		Fails(1, copywork.InvalidRequest, "no hub is configured")
}

// transferFlags has every flag of the commands that transfer files. A new flag must be added here, and to the forms
// below that cannot honour it.
const transferFlags = "allow-empty checksum compress delete detach dir dry-run exclude exclude-from follow-links " +
	"gitignore id include keep no-fsync owner quiet replace strict unsafe-links update watch"

func TestEachFormOfATransferRefusesTheFlagsThatItWouldIgnore(t *testing.T) {
	t.Parallel()
	for _, form := range []struct{ command, args, refuses string }{
		{"cp", "f box:/f", "keep"},
		{"cp", "f g box:/d", "keep replace"},
		{"cp", "- box:/d", "keep"}, // TestPatternFiles has the patterns
		{"cp", "box:/f f", "detach"},
		{"cp", "box:/f -", "detach owner replace"},
		{"cp", "--detach box:/f", "owner replace"},
		{"cp", "box:/f other:/f", "keep"},
		{"cp", "box:/f box:/g other:/d", "keep replace"},
		{"bundle place", "b box:/d", ""},
		{"bundle get", "b d", ""},
		{"bundle get", "b -", "owner replace"},
		{"sync", "d box:/d", ""},
		{"sync", "--dry-run d box:/d", "detach watch"},
		{"sync", "--watch d box:/d", "detach dry-run id"},
		{"sync", "box:/d d", "detach id"},
		{"stage", "box f", ""},
		{"collect", "box d", "detach"},
		{"collect", "--detach box", "owner replace"},
		{"work get", "id d", ""},
		{"work get", "id -", "owner replace"},
	} {
		command := "sluice " + form.command
		for name, placeholder := range flagsOf(t, strings.Fields(command)...)[command] {
			if name == "help" || name == "json" || name == "wait" || name == "request-id" {
				continue
			}
			if !slices.Contains(strings.Fields(transferFlags), name) {
				t.Errorf("--%s of %s is not in the table", name, command)
			}
			value, _ := validValues(name, placeholder)
			result := runOffline(t, strings.Fields(command+" --"+name+"="+value+" "+form.args)...)
			if slices.Contains(strings.Fields(form.refuses), name) {
				result.Fails(2, copywork.InvalidRequest, name)
			} else {
				result.Fails(1, copywork.InvalidRequest, "no hub is configured")
			}
		}
	}
}

func TestABlankValueMeansTheDefaultUnlessThatWidensACredential(t *testing.T) {
	t.Parallel()
	const accepted, refused = "no hub is configured", "cannot be empty or zero"
	for _, line := range []string{"rm box:/f --id=", "collect box --detach --keep=0", "ticket get box:/f --ttl=0"} {
		runOffline(t, strings.Fields("sluice "+line)...).Fails(1, copywork.InvalidRequest, accepted)
	}
	for _, line := range []string{
		"key create --allow=read --ttl=0", "key create --allow=read --sandbox=",
		"token create --ttl=0", "token create --replace=",
	} {
		runOffline(t, strings.Fields("sluice "+line)...).Fails(2, copywork.InvalidRequest, refused)
	}
}

func TestAWrongCountOfArgumentsSaysWhatIsWanted(t *testing.T) {
	t.Parallel()
	for line, says := range map[string]string{
		"sluice cp":                           "SRC... and DST are missing",
		"sluice cp f":                         "DST is missing",
		"sluice sync d":                       "DST is missing; the form is `sluice sync SRC DST`",
		"sluice stage box":                    "FILE... is missing",
		"sluice collect box":                  "DIR is missing",
		"sluice ls":                           "For example: sluice ls job-7:/outputs",
		"sluice rm box:/a box:/b":             "takes 1 argument, but got 2",
		"sluice key create read":              "takes only flags, but got 1 argument",
		"sluice-hub backup --state-dir d":     "FILE is missing",
		"sluice-agent enroll sluice_join_abc": "the form is `sluice-agent enroll --state-dir DIR --token-file FILE`",
	} {
		result := runOffline(t, strings.Fields(line)...).Fails(2, copywork.InvalidRequest, says)
		if strings.Contains(result.Stderr, "sluice_join_") {
			t.Errorf("the error shows a secret: %s", result.Stderr)
		}
	}
}

func TestExecWithoutDashesSaysToUseThem(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"ls", "ls -la", "df -h", "git --help", "curl --timeout soon"} {
		runOffline(t, strings.Fields("sluice exec box "+command)...).
			Fails(125, copywork.InvalidRequest, "then --, then the command", "sluice exec job-7 -- ls -la")
	}
	runOffline(t, "sluice", "exec", "box", "--help").OK()
	runOffline(
		t,
		"sluice",
		"exec",
		"box",
		"--nope",
		"--",
		"ls",
	).Fails(125, copywork.InvalidRequest, "unknown flag: --nope")
}

func TestAWrongValueThatNeedsNoHubIsAUsageError(t *testing.T) {
	t.Parallel()
	for line, says := range map[string]string{
		"work ls --state stuck":           "pending, staged",
		"work ls --kind copy":             "sync_in",
		"provider ls --state up":          "online, offline",
		"ps box:/f":                       "only the name of a sandbox",
		"sandbox show box:/f":             "only the name of a sandbox",
		"mcp --sandbox box:/f":            "only the name of a sandbox",
		"cat box:/f --bytes 0-1 --tail 1": "--bytes and --tail cannot be combined",
	} {
		runOffline(t, strings.Fields("sluice "+line)...).Fails(2, copywork.InvalidRequest, says)
	}
	rig.Contains(t, runOffline(t, "sluice", "__complete", "work", "ls", "--state", "").OK().Stdout, "canceled")
}
