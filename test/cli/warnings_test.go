package cli

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func requireWarning(t *testing.T, what, stderr, warning string, want bool) {
	t.Helper()
	if got := strings.Count(stderr, warning); got > 1 || (got == 1) != want {
		t.Errorf("%s: %q was printed %d times:\n%s", what, warning, got, stderr)
	}
}

func TestATildeInAGuestPathGetsAWarning(t *testing.T) {
	t.Parallel()
	const warning = "~ is not expanded"
	for _, line := range []string{
		"cp f box:%", "cp box:% f", "sync d box:%", "ls box:%", "stat box:%", "cat box:%", "rm box:%", "mkdir box:%",
		"mv box:/f box:%", "ticket put box:%", "ticket get box:%", "stage box f --dir %", "collect box d --dir %",
		"exec box --workdir % -- scp host:~/f .",
	} {
		for path, want := range map[string]bool{"~": true, "~user/.config": true, "/~/f": false} {
			words := strings.Fields("sluice " + strings.Replace(line, "%", path, 1))
			requireWarning(t, strings.Join(words, " "), runOffline(t, words...).Stderr, warning, want)
		}
	}
}

// The sandbox is a folder, so each command is refused. The warning does not depend on that.
func TestInputThatExecDoesNotPassOnGetsAWarning(t *testing.T) {
	t.Parallel()
	const warning = "stdin is not passed on"
	r := rig.Start(t, rig.Options{})
	launch := func(stdin *os.File) *rig.Process {
		cmd := r.Command("exec", "box", "--", "wc", "-c")
		cmd.Stdin = stdin
		return rig.Launch(t, cmd)
	}
	pipe := func() (from, to *os.File) {
		from, to, err := os.Pipe()
		testkit.Must(t, err)
		t.Cleanup(func() { _, _ = from.Close(), to.Close() })
		return from, to
	}
	send := func(to *os.File, text string) {
		_, err := to.WriteString(text)
		testkit.Must(t, err)
		testkit.Must(t, to.Close())
	}
	requireUnread := func(stdin *os.File, want string) {
		t.Helper()
		if left, err := io.ReadAll(stdin); err != nil || string(left) != want {
			t.Errorf("%q is left of the input %q: %v", left, want, err)
		}
	}

	for _, text := range []string{"hello\n", ""} {
		from, to := pipe()
		send(to, text)
		testkit.WriteFile(t, r.Path("input"), text)
		file, err := os.Open(r.Path("input"))
		testkit.Must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		for _, stdin := range []*os.File{from, file} {
			requireWarning(t, stdin.Name(), launch(stdin).Wait().Stderr, warning, text != "")
			requireUnread(stdin, text)
		}
	}
	requireWarning(t, "/dev/null", r.Sluice("exec", "box", "--", "wc").Stderr, warning, false)
	idle, _ := pipe()
	requireWarning(t, "a pipe that stays open", launch(idle).Wait().Stderr, warning, false)

	// This writer is slower than sluice, which is waiting for its provider by the time that the input comes.
	r.Agent.Pause()
	before := r.Sluice("work", "ls", "--json").OK().Stdout
	from, to := pipe()
	waiting := launch(from)
	testkit.Eventually(
		t,
		"the command is submitted",
		func() bool { return r.Sluice("work", "ls", "--json").OK().Stdout != before },
	)
	send(to, "late\n")
	r.Agent.Signal(syscall.SIGCONT)
	requireWarning(t, "a slow writer", waiting.Wait().Stderr, warning, true)
	requireUnread(from, "late\n")
}

func TestPatternFiles(t *testing.T) {
	t.Parallel()
	const warning, mark = "syntax differs from git's", "\uFEFF"
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Dir, "src/a.log=A", "src/.env=secret", "src/kept=K")

	for file, want := range map[string]bool{".gitignore": true, ".git/info/exclude": true, ".dockerignore": false} {
		testkit.WriteFile(t, r.Path(file), ".env\n")
		result := r.Sluice("cp", "--quiet", "--exclude-from", file, "src/.", "box:/warned").OK()
		requireWarning(t, file, result.Stderr, warning, want)
	}

	testkit.WriteFile(t, r.Path("joined"), mark+"*.log\r\n"+mark+".env\r\n")
	r.Sluice("cp", "--exclude-from", "joined", "src/.", "box:/joined").OK()
	treetest.Holds(t, r.Box+"/joined", "kept=K")

	for _, flag := range []string{"--include", "--exclude", "--exclude-from"} {
		r.Sluice("cp", "-", "box:/unpacked", flag, "joined").Fails(1, copywork.InvalidRequest, flag)
	}

	testkit.WriteFile(t, r.Path("glued"), mark+"# logs\n*.log"+mark+".env\n")
	r.Sluice("cp", "--exclude-from", "glued", "src/.", "box:/glued").Fails(1, copywork.InvalidRequest, "line 2 of glued")
}
