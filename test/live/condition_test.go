package live

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// conditionLargeSize is a size at which a file's ETag is no longer its digest.
const conditionLargeSize = 300 << 10

var conditionCreate = copywork.Condition{IfNoneMatch: []string{"*"}}

func conditionIfMatch(etags ...string) copywork.Condition { return copywork.Condition{IfMatch: etags} }

// conditionBox is a sandbox and a Go client.
type conditionBox struct {
	rig.Workspace
	client *client.Client
}

func conditionRun(r *rig.Rig, name string, test func(conditionBox)) {
	r.InWorkspace(name, func(w rig.Workspace) { test(conditionBox{w, r.Client(r.Config)}) })
}

func (b conditionBox) at(path string) client.Remote { return client.Remote{Sandbox: b.Box, Path: path} }

func (b conditionBox) etag(path string) string {
	b.Helper()
	entry, err := b.client.Stat(b.Context(), b.at(path))
	b.Must(err)
	return entry.ETag
}

func (b conditionBox) write(path, content string, c copywork.Condition) error {
	_, err := b.client.WriteFile(b.Context(), b.at(path), strings.NewReader(content), client.Options{Condition: c})
	return err
}

func (b conditionBox) fails(what string, err error, code copywork.Code) {
	b.Helper()
	if !errors.Is(err, code) {
		b.Errorf("%s: got %v, want %s", what, err, code)
	}
}

func TestConditionalChanges(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	conditionRun(r, "every condition on every kind of entry", conditionTable)
	conditionRun(r, "the command line", conditionCommands)
	conditionRun(r, "HTTP", conditionHTTP)
	conditionRun(r, "a condition on a tar is not ignored", conditionTar)
	conditionRun(r, "an endless upload is refused early", conditionEarly)
	conditionRun(r, "writes in one clock tick change the ETag", conditionTicks)
	conditionRun(r, "eight editors lose no edit", conditionEditors)
	conditionRun(r, "what Edit keeps and refuses", conditionEdit)
	conditionRun(r, "Edit keeps the owner", conditionEditOwner)
	conditionRun(r, "a change during the upload counts", conditionDuringUpload)
	conditionRun(r, "a guest acts at the last moment", conditionLastMoment)
	conditionRun(r, "the agent is killed", conditionCrashes)
}

func conditionTable(b conditionBox) {
	entries := []string{"file=old", "dir/inner=old", "link->file", "dangling->absent"}
	treetest.Plant(b, b.Guest, entries...)
	current := b.etag("/file")
	for _, c := range []struct {
		paths     string
		condition copywork.Condition
	}{
		{"/file /dir /link /dangling /new/absent", conditionIfMatch("stale")},
		{"/dir /link /absent", conditionIfMatch(current)},
		{"/absent /new/absent", conditionIfMatch("*")},
		{"/file /dir /link /dangling", conditionCreate},
		{"/file", copywork.Condition{IfNoneMatch: []string{"stale", current}}},
		{"/file", copywork.Condition{IfMatch: []string{current}, IfNoneMatch: []string{current}}},
	} {
		for path := range strings.FieldsSeq(c.paths) {
			what := fmt.Sprintf("%s with %+v", path, c.condition)
			b.fails("writing "+what, b.write(path, "new", c.condition), copywork.PreconditionFailed)
			_, err := b.client.Remove(b.Context(), b.at(path), client.Options{Recursive: true, Condition: c.condition})
			b.fails("removing "+what, err, copywork.PreconditionFailed)
		}
	}
	treetest.Holds(b, b.Guest, entries...)

	b.Must(b.write("/file", "second", conditionIfMatch("stale", current)))
	b.Must(b.write("/file", "third", copywork.Condition{IfNoneMatch: []string{current}}))
	b.Must(b.write("/dangling", "replaced", conditionIfMatch("*")))
	b.Must(b.write("/new/file", "made", conditionCreate))
	_, err := b.client.Remove(b.Context(), b.at("/dir"), client.Options{Recursive: true, Condition: conditionIfMatch("*")})
	b.Must(err)
	treetest.Holds(b, b.Guest, "file=third", "link->file", "dangling=replaced", "new/file=made")
}

func conditionCommands(b conditionBox) {
	file := b.Box + ":/file"
	write := func(content string, flags ...string) rig.Result {
		cmd := b.Command(append([]string{"write", file}, flags...)...)
		cmd.Stdin = strings.NewReader(content)
		return rig.Run(b, cmd)
	}
	write("one", "--create", "--mode", "750").OK()
	write("two", "--create").Fails(1, copywork.PreconditionFailed, "/file exists already")
	first := b.etag("/file")
	write("three", "--if-match", first).OK()
	write("four", "--if-match", first).Fails(1, copywork.PreconditionFailed, "/file has changed")
	b.Sluice("rm", file, "--if-match", first).Fails(1, copywork.PreconditionFailed)
	if write("five", "--if-match", "").Exit == 0 || b.Sluice("rm", file, "--if-match", "").Exit == 0 {
		b.Error("an empty ETag was taken for no condition")
	}
	treetest.Holds(b, b.Guest, "file=three")
	rig.Equal(b, "the mode", b.Stat(b.Guest, "file").Mode&0o777, 0o750)
	b.Sluice("rm", file, "--if-match", b.etag("/file")).OK()
	treetest.Holds(b, b.Guest)
}

// request sends one request with a header, and returns the reply's status.
func (b conditionBox) request(method, route, header, value string, body []byte) int {
	b.Helper()
	target := b.Rig.URL + "/v1/sandboxes/" + b.Box + "/" + route
	req, err := http.NewRequestWithContext(b.Context(), method, target, bytes.NewReader(body))
	b.Must(err)
	req.Header.Set("Authorization", "Bearer "+b.Rig.Config.Key)
	req.Header.Set(header, value)
	resp, err := b.Rig.HTTP().Do(req)
	b.Must(err)
	b.Must(resp.Body.Close())
	return resp.StatusCode
}

func conditionHTTP(b conditionBox) {
	const failed, invalid = http.StatusPreconditionFailed, http.StatusBadRequest
	send := func(method, header, value, body string) int {
		return b.request(method, "file?path=/file", header, value, []byte(body))
	}
	rig.Equal(b, "the class of a create", send("PUT", "If-None-Match", "*", "one")/100, 2)
	quoted := `"` + b.etag("/file") + `"`
	for _, c := range []struct {
		header, value string
		want          int
	}{
		{"If-None-Match", "*", failed},
		{"If-None-Match", "W/" + quoted, failed},
		{"If-None-Match", "", invalid},
		{"If-Match", `"stale"`, failed},
		{"If-Match", "W/" + quoted, failed},
		{"If-Match", `"*"`, failed},
		{"If-Match", `""`, failed},
		{"If-Match", "", invalid},
	} {
		rig.Equal(b, "PUT with "+c.header+": "+c.value, send("PUT", c.header, c.value, "two"), c.want)
		rig.Equal(b, "DELETE with "+c.header+": "+c.value, send("DELETE", c.header, c.value, ""), c.want)
	}
	treetest.Holds(b, b.Guest, "file=one")
	rig.Equal(b, "the class of a match", send("PUT", "If-Match", `"stale", `+quoted, "three")/100, 2)
	treetest.Holds(b, b.Guest, "file=three")
	rig.Equal(b, "the class of a removal", send("DELETE", "If-Match", `"`+b.etag("/file")+`"`, "")/100, 2)
	treetest.Holds(b, b.Guest)
}

func conditionTar(b conditionBox) {
	treetest.Plant(b, b.Guest, "dir/file=old")
	archive := treetest.Tar(b, nil, "file=new")
	if status := b.request("PUT", "archive?path=/dir", "If-None-Match", "*", archive); status/100 != 4 {
		b.Errorf("over HTTP, the status is %d", status)
	}
	opts := client.Options{Condition: conditionCreate}
	if _, err := b.client.WriteArchive(b.Context(), b.at("/dir"), bytes.NewReader(archive), opts); err == nil {
		b.Error("the Go client ignored the condition")
	}
	treetest.Holds(b, b.Guest, "dir/file=old")
}

func conditionEarly(b conditionBox) {
	treetest.Plant(b, b.Guest, "file=old")
	// The upload never ends, so only an early refusal lets the call return.
	rest, never := io.Pipe()
	defer never.Close()
	content := io.MultiReader(io.LimitReader(testkit.Noise(1), 4<<20), rest)
	ended := make(chan error, 1)
	go func() {
		_, err := b.client.WriteFile(b.Context(), b.at("/file"), content, client.Options{Condition: conditionCreate})
		ended <- err
	}()
	testkit.Eventually(b, "the upload is refused", func() bool { return len(ended) > 0 })
	b.fails("the upload", <-ended, copywork.PreconditionFailed)
	treetest.Holds(b, b.Guest, "file=old")
}

func conditionTicks(b conditionBox) {
	for _, size := range []int{10, conditionLargeSize} {
		testkit.WriteFile(b, b.Guest+"/file", strings.Repeat("x", size))
		file, err := os.OpenFile(b.Guest+"/file", os.O_WRONLY, 0)
		b.Must(err)
		overwrite := func(value byte) {
			_, err := file.WriteAt([]byte{value}, 0)
			b.Must(err)
		}
		// A stat takes less than a tick, so most of these pairs would fall within one if the agent did not wait.
		for i := range byte(10) {
			overwrite(2 * i)
			before := b.etag("/file")
			overwrite(2*i + 1)
			if b.etag("/file") == before {
				b.Fatalf("a file of %d bytes kept its ETag", size)
			}
			b.fails("a write with the old ETag", b.write("/file", "new", conditionIfMatch(before)), copywork.PreconditionFailed)
		}
		b.Must(file.Close())
		b.Must(b.write("/file", "new", conditionIfMatch(b.etag("/file"))))
	}
}

func conditionEditors(b conditionBox) {
	const editors, edits = 8, 5
	testkit.WriteFile(b, b.Guest+"/file", "END\n")
	b.Must(os.Symlink("file", b.Guest+"/link"))
	var group sync.WaitGroup
	for editor := range editors {
		c := b.Rig.Client(b.Rig.Config)
		path := []string{"/file", "/link"}[editor%2]
		group.Go(func() {
			for edit := range edits {
				line := fmt.Sprintf("%d-%d\nEND", editor, edit)
				if _, err := c.Edit(
					b.Context(),
					b.at(path),
					"END",
					line,
					client.EditOptions{FollowLinks: path == "/link"},
				); err != nil {
					b.Error(err)
				}
			}
		})
	}
	group.Wait()
	content := testkit.ReadFile(b, b.Guest+"/file")
	for editor := range editors {
		for edit := range edits {
			line := fmt.Sprintf("%d-%d\n", editor, edit)
			rig.Equal(b, "the count of "+line, strings.Count(content, line), 1)
		}
	}
}

func (b conditionBox) edit(path, oldText, newText string, all bool) error {
	_, err := b.client.Edit(b.Context(), b.at(path), oldText, newText, client.EditOptions{All: all})
	return err
}

func conditionEdit(b conditionBox) {
	const bom = "\ufeff"
	padding := strings.Repeat("x", conditionLargeSize)
	for _, c := range []struct{ name, before, oldText, newText, after string }{
		{"CRLF", "a\r\nb\r\nc\r\n", "a\nb", "x\ny\r\nz", "x\r\ny\r\nz\r\nc\r\n"},
		{"mixed line ends", "a\r\nb\nc\n", "b\nc", "x\ny", "a\r\nx\ny\n"},
		{"a byte order mark", bom + "a\r\n", "a\n", "b\n", bom + "b\r\n"},
		{"bytes that are not UTF-8", "\xffa\x00", "a", "", "\xff\x00"},
		{"a large file", padding + "a", "a", "b", padding + "b"},
	} {
		testkit.WriteFile(b, b.Guest+"/file", c.before)
		b.Must(os.Chmod(b.Guest+"/file", 0o751))
		b.Must(b.edit("/file", c.oldText, c.newText, false))
		if got := testkit.ReadFile(b, b.Guest+"/file"); got != c.after {
			b.Errorf("%s: got %.60q", c.name, got)
		}
		rig.Equal(b, "the mode", b.Stat(b.Guest, "file").Mode&0o777, 0o751)
	}

	testkit.WriteFile(b, b.Guest+"/file", "aaa b b")
	treetest.Plant(b, b.Guest, "dir/", "link->file", "huge=")
	b.Must(os.Truncate(b.Guest+"/huge", 17<<20))
	b.fails("absent text", b.edit("/file", "c", "", false), copywork.Conflict)
	b.fails("repeated text", b.edit("/file", "b", "", false), copywork.Conflict)
	b.fails("overlapping text", b.edit("/file", "aa", "", false), copywork.Conflict)
	b.fails("no text", b.edit("/file", "", "c", false), copywork.InvalidRequest)
	b.fails("a missing file", b.edit("/absent", "a", "", false), copywork.NotFound)
	b.fails("a directory", b.edit("/dir", "a", "", false), copywork.IsADirectory)
	b.fails("a link", b.edit("/link", "aaa", "", false), copywork.Symlink)
	b.fails("a huge file", b.edit("/huge", "a", "", false), copywork.LimitExceeded)
	b.Must(b.edit("/file", "b", "c", true))
	rig.Equal(b, "the file", testkit.ReadFile(b, b.Guest+"/file"), "aaa c c")
}

func conditionEditOwner(b conditionBox) {
	testkit.NeedRoot(b)
	treetest.Plant(b, b.Guest, "file=old")
	b.Must(os.Chown(b.Guest+"/file", 12, 34))
	b.Must(b.edit("/file", "old", "new", false))
	after := b.Stat(b.Guest, "file")
	rig.Equal(b, "the owner", [2]uint32{after.Uid, after.Gid}, [2]uint32{12, 34})
}

// conditionPauseAt starts a call, and returns once the agent has paused at step. finish resumes the agent, and returns
// the call's error.
func conditionPauseAt(w rig.Workspace, step string, call func() error) (finish func() error) {
	w.Rig.Arm(w, step)
	ended := make(chan error, 1)
	go func() { ended <- call() }()
	w.Rig.AwaitStep(w, step)
	return func() error {
		w.Rig.Release(step)
		return <-ended
	}
}

// conditionCrash kills the agent, lets the guest act, and starts the agent again.
func conditionCrash(w rig.Workspace, step string, guest func()) {
	w.Rig.Agent.Kill()
	w.Rig.Release(step)
	guest()
	w.Rig.Agent.Start()
}

// conditionAwaitTidy waits until dir has no staging name.
func conditionAwaitTidy(t testing.TB, dir string) {
	t.Helper()
	testkit.Eventually(t, "the staging names have gone", func() bool {
		entries, err := os.ReadDir(dir)
		return err == nil && !strings.Contains(fmt.Sprint(entries), copywork.StagingPrefix)
	})
}

func conditionDuringUpload(b conditionBox) {
	// A digest is the one condition on a large file that only the check inside the fence can turn into an ETag.
	testkit.WriteFile(b, b.Guest+"/file", strings.Repeat("x", conditionLargeSize))
	condition := conditionIfMatch(testkit.Digest(b, b.Guest+"/file"))
	finish := conditionPauseAt(b.Workspace, "agent.staged", func() error { return b.write("/file", "new", condition) })
	testkit.WriteFile(b, b.Guest+"/file", "guest")
	b.fails("the write", finish(), copywork.PreconditionFailed)
	treetest.Holds(b, b.Guest, "file=guest")
}

func conditionLastMoment(b conditionBox) {
	treetest.Plant(b, b.Guest, "file=old")
	condition := conditionIfMatch(b.etag("/file"))
	finish := conditionPauseAt(b.Workspace, "agent.planned", func() error { return b.write("/file", "new", condition) })
	testkit.WriteFile(b, b.Guest+"/file", "guest")
	b.fails("the write", finish(), copywork.PreconditionFailed)

	condition = conditionIfMatch(b.etag("/file"))
	finish = conditionPauseAt(b.Workspace, "agent.planned", func() error {
		_, err := b.client.Remove(b.Context(), b.at("/file"), client.Options{Condition: condition})
		return err
	})
	testkit.WriteFile(b, b.Guest+"/file", "again")
	b.fails("the removal", finish(), copywork.PreconditionFailed)

	// The agent makes a missing parent after its last look at the condition, so only the rename can refuse this.
	finish = conditionPauseAt(
		b.Workspace,
		"tree.parent",
		func() error { return b.write("/dir/file", "new", conditionCreate) },
	)
	testkit.WriteFile(b, b.Guest+"/dir/file", "guest")
	b.fails("the create", finish(), copywork.PreconditionFailed)
	treetest.Holds(b, b.Guest, "file=again", "dir/file=guest")
}

func conditionCrashes(b conditionBox) {
	for _, c := range []struct {
		step   string
		create bool
		// guestWrites says that the guest writes the file while the agent is down.
		guestWrites bool
	}{
		{step: "agent.staged"},
		{step: "agent.planned"},
		{step: "agent.planned", guestWrites: true},
		{step: "tree.renamed"},
		{step: "tree.renamed", create: true},
	} {
		testkit.WriteFile(b, b.Guest+"/file", "old")
		condition := conditionIfMatch(b.etag("/file"))
		if c.create {
			b.Must(os.Remove(b.Guest + "/file"))
			condition = conditionCreate
		}
		finish := conditionPauseAt(b.Workspace, c.step, func() error { return b.write("/file", "new", condition) })
		want := "file=new"
		conditionCrash(b.Workspace, c.step, func() {
			if c.guestWrites {
				testkit.WriteFile(b, b.Guest+"/file", "guest")
				want = "file=guest"
			}
		})
		if c.guestWrites {
			b.fails(c.step, finish(), copywork.PreconditionFailed)
		} else {
			b.Must(finish())
		}
		conditionAwaitTidy(b, b.Guest)
		treetest.Holds(b, b.Guest, want)
	}
}
