package cli

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"example.com/sluice/test/internal/rig"
)

// TestCommands runs the scripts in testdata. Each has a sandbox of its own, named
// after it, whose directory is $BOX. Three commands are added:
//
//	exits CODE PROGRAM ARG...   runs a program that must exit with CODE
//	capture NAME REGEXP         sets $NAME to the first group that matches in stdout
//	completes ARG...            asks sluice for completions, again if it gives up on a slow hub
func TestCommands(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			dir := filepath.Join(r.Agent.Sandboxes, strings.TrimPrefix(filepath.Base(env.WorkDir), "script-"))
			env.Vars = append(env.Vars, "PATH="+rig.Bin(t)+":"+os.Getenv("PATH"), "SLUICE_CONFIG="+r.ClientConfigFile(),
				"BOX="+dir, "TZ=UTC", "GORACE=atexit_sleep_ms=0")
			return os.Mkdir(dir, 0o755)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":     exits,
			"capture":   capture,
			"completes": completes,
		},
	})
}

func completes(ts *testscript.TestScript, _ bool, args []string) {
	for range 15 {
		if ts.Check(
			ts.Exec("sluice", append([]string{"__complete"}, args...)...),
		); !strings.HasPrefix(
			ts.ReadFile("stdout"),
			":",
		) {
			return
		}
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit %s, got %v", args[0], err)
	}
}

func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("stdout has nothing like %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}
