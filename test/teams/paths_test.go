package teams

import (
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// pathLimitedUser has a key for /work/a and /out. Each name and each file that the user must not learn about has
// "secret" in it.
type pathLimitedUser struct {
	*rig.Rig
	t   *testing.T
	key string
}

// command prepares a command of sluice, in which DIR stands for a directory of the sandbox.
func (u pathLimitedUser) command(line, dir string, flags ...string) *exec.Cmd {
	cmd := u.Command(slices.Concat(strings.Fields(strings.ReplaceAll(line, "DIR", dir)), flags)...)
	cmd.Env = append(cmd.Env, "SLUICE_KEY="+u.key)
	cmd.Stdin = strings.NewReader("new")
	return cmd
}

func (u pathLimitedUser) run(line, dir string, flags ...string) rig.Result {
	u.t.Helper()
	return rig.Run(u.t, u.command(line, dir, flags...))
}

func (u pathLimitedUser) isRefused(line, dir string, flags ...string) {
	u.t.Helper()
	result := u.run(line, dir, flags...)
	output := result.Stdout + result.Stderr
	if result.Exit == 0 || !strings.Contains(output, "["+string(copywork.Forbidden)+"]") ||
		strings.Contains(output, "secret") {
		u.t.Errorf("%s %v in %s exited %d:\n%s", line, flags, dir, result.Exit, output)
	}
}

// useTicket makes a ticket that follows links, and returns the status with which the hub answers its use.
func (u pathLimitedUser) useTicket(method, dir string) int {
	u.t.Helper()
	url := u.run("ticket "+strings.ToLower(method)+" -L box:DIR/file", dir).OK().Line()
	var body io.Reader
	if method == http.MethodPut {
		body = strings.NewReader("new")
	}
	request, err := http.NewRequestWithContext(u.t.Context(), method, url, body)
	testkit.Must(u.t, err)
	response, err := u.HTTP().Do(request)
	testkit.Must(u.t, err)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); strings.Contains(string(text), "secret") {
		u.t.Errorf("%s in %s gave %s", method, dir, text)
	}
	return response.StatusCode
}

func TestAKeyWithPathsReachesNothingElse(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	key := r.Sluice("key", "create", "--allow", "read,write", "--path", "/work/a", "--path", "/out").OK().Line()
	u := pathLimitedUser{Rig: r, t: t, key: key}
	treetest.Plant(t, r.Box, "work/a/file=public", "out/", "work/ab/file=secret", "secret/file=secret",
		"inward->work/a", "work/a/outward->/secret")
	treetest.Plant(t, r.Agent.Sandbox("other"), "out/file=public")
	treetest.Plant(t, r.Dir, "tree/file=new")
	u.run("bundle create tree --name tree", "").OK()
	outside := map[string]testkit.Snapshot{
		"/work/ab": testkit.Snap(t, r.Box+"/work/ab"),
		"/secret":  testkit.Snap(t, r.Box+"/secret"),
	}

	// Each group leaves DIR/file in place.
	for _, group := range [][]string{
		{"cat box:DIR/file", "stat box:DIR/file", "ls box:DIR", "grep . box:DIR/file"},
		{"cp box:DIR/file fetched", "cp tree/file box:DIR/copied", "mkdir box:DIR/dir"},
		{"cp box:DIR/file other:/out/copied", "cp other:/out/file box:DIR/copied"},
		{"sync --delete tree box:DIR/synced", "sync box:DIR/synced synced"},
		{"bundle create box:DIR/file", "bundle place tree box:DIR/placed"},
		{"mv box:DIR/file box:/out/moved", "mv box:/out/moved box:DIR/file"},
		{"rm box:DIR/file", "write box:DIR/file"},
	} {
		for _, line := range group {
			u.isRefused(line, "/work/ab")
			u.isRefused(line, "/work/a/outward", "-L")
			u.run(line, "/work/a").OK()
		}
		for _, line := range group {
			u.run(line, "/inward", "-L").OK()
		}
	}
	u.isRefused("cat box:DIR/file", "/inward")
	u.isRefused("cat box:DIR/file", "/work/ab", "-L")
	u.isRefused("ls box:DIR", "/work")

	u.isRefused("watch box:DIR", "/work/ab")
	u.isRefused("watch box:DIR", "/work/a/outward", "-L")
	watch := rig.Launch(t, u.command("watch box:DIR", "/inward", "-L"))
	testkit.Eventually(t, "the watch is ready", func() bool { return strings.Contains(watch.Stdout(), "ready") })

	u.isRefused("ticket get box:DIR/file", "/work/ab")
	u.isRefused("ticket put box:DIR/file", "/work/ab")
	u.isRefused("ticket get box:DIR/file", "/work/a/outward", "-L")
	if status := u.useTicket(http.MethodPut, "/work/a/outward"); status != http.StatusForbidden {
		t.Errorf("an upload through a link that leads outside gave %d", status)
	}
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		if status := u.useTicket(method, "/inward"); status >= http.StatusMultipleChoices {
			t.Errorf("a %s through a link that leads inside gave %d", method, status)
		}
	}
	for dir, before := range outside {
		testkit.Same(t, testkit.Snap(t, r.Box+dir), before)
	}
}
