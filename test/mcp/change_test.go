package mcp

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestChanging(t *testing.T) {
	each(t, rig.Options{}, map[string]func(session){
		"edits are applied in order, all or none":    allOrNone,
		"an edit keeps all that it does not replace": editKeepsTheRest,
		"editors that work at once lose nothing":     concurrentEdits,
		"a long diff is cut":                         longDiff,
		"a move overwrites nothing":                  moveOverwritesNothing,
	})
}

// edits returns the arguments of edit_file for pairs of an old and a new text.
func edits(path string, texts ...string) args {
	var list []args
	for i := 0; i < len(texts); i += 2 {
		list = append(list, args{"oldText": texts[i], "newText": texts[i+1]})
	}
	return args{"path": path, "edits": list}
}

func allOrNone(s session) {
	const original = "one\ntwo\ntwo\n"
	const diff = "```diff\n--- /f\n+++ /f\n@@ -1,3 +1,3 @@\n-one\n+1\n two\n two\n```\n"
	s.put("f", original)
	s.fails("edit_file", edits("f", "one", "1", "three", "3"), copywork.Conflict, "edit 2 of 2", "not in the file")
	s.fails("edit_file", edits("f", "one", "1", "two", "2"), copywork.Conflict, "more than once", "oldText")
	s.fails("edit_file", edits("f", "", "0"), copywork.InvalidRequest, "empty")
	arguments := edits("f", "one", "uno", "uno", "1")
	arguments["dryRun"] = true
	s.gives("edit_file", arguments, diff+"[This was a dry run. Nothing was changed.]")
	s.holds("f", original)
	arguments["dryRun"] = false
	s.gives("edit_file", arguments, diff)
	s.holds("f", "1\ntwo\ntwo\n")
}

func editKeepsTheRest(s session) {
	s.put("f", "\uFEFFone\r\ntwo\r\ncaf\xe9\r\n")
	s.Must(os.Chmod(s.path("f"), 0o751))
	if os.Geteuid() == 0 {
		s.Must(os.Chown(s.path("f"), 1234, 2345))
	}
	modeAndOwner := func() string {
		stat := s.Stat(s.path("f"))
		return fmt.Sprintf("%o %d:%d", stat.Mode, stat.Uid, stat.Gid)
	}
	before := modeAndOwner()
	s.ok("edit_file", edits("f", "one\ntwo", "1\n$0\n2"))
	s.holds("f", "\uFEFF1\r\n$0\r\n2\r\ncaf\xe9\r\n")
	rig.Equal(s, "the mode and owner", modeAndOwner(), before)
}

func concurrentEdits(s session) {
	const editors = 8
	s.put("f", "end\n")
	servers := []session{s, connect(s.Workspace)}
	var running sync.WaitGroup
	for i := range editors {
		running.Go(func() { servers[i%2].ok("edit_file", edits("f", "end\n", fmt.Sprintf("edit %d\nend\n", i))) })
	}
	running.Wait()
	rig.Equal(s, "the number of edits", strings.Count(testkit.ReadFile(s, s.path("f")), "edit"), editors)
}

func longDiff(s session) {
	long := strings.Repeat("a new line\n", 20_000)
	s.put("f", "old\n")
	rig.Contains(s, s.cut("edit_file", edits("f", "old\n", long)), "+a new line\n```\n")
	s.holds("f", long)
	s.put("f", "old"+strings.Repeat("\n", 600_000))
	rig.Contains(s, s.cut("edit_file", edits("f", "old", "new")), "no diff")
}

func moveOverwritesNothing(s session) {
	s.put("source", "moved")
	s.put("dir/file", "kept")
	s.link("dir/dangling", "nowhere")
	s.link("link", "dir")
	before := testkit.Snap(s, s.Guest)
	for _, destination := range []string{"dir/file", "dir", "dir/", "dir/dangling", "link", "link/file", "link/dangling"} {
		s.fails("move_file", args{"source": "source", "destination": destination}, copywork.Conflict, "already exists")
	}
	testkit.Same(s, testkit.Snap(s, s.Guest), before)

	var moved atomic.Int64
	var running sync.WaitGroup
	for _, source := range []string{"source", "dir/file", "dir/dangling"} {
		running.Go(func() {
			if !s.call("move_file", args{"source": source, "destination": "new/name"}).raw.IsError {
				moved.Add(1)
			}
		})
	}
	running.Wait()
	rig.Equal(s, "the number of moves to one name that succeeded", moved.Load(), 1)
}
