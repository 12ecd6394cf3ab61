package sync

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

const (
	largeSize = 1 << 20
	// A sync that sends no content moves less than noContent, and one that sends a few blocks less than fewBlocks.
	noContent, fewBlocks = 32 << 10, 256 << 10
)

var large = testkit.NoiseString(1, largeSize)

// write gives a file content, and a time that it has not had before.
func (t transfer) write(path, content string) {
	testkit.WriteFile(t, path, content)
	rig.SetTime(t, path, time.Unix(1e9, clock.Add(1)))
}

// plantLarge gives the destination the file d/f, and the source that file with new content and another time.
func (t transfer) plantLarge(content string) {
	t.write(t.dst+"/d/f", large)
	t.write(t.src+"/d/f", content)
}

// moves checks that a sync succeeds, and moves at most limit bytes between the client and the hub.
func (t transfer) moves(limit int64, flags ...string) copywork.Receipt {
	t.Helper()
	t.hop = proxy.Start(t, t.Rig.APIAddress())
	r := t.sync(flags...)
	if moved := t.hop.Bytes(); moved > limit {
		t.Errorf("with %q, the sync moved %d bytes, want at most %d", flags, moved, limit)
	}
	return r
}

func TestDeltas(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	inserted := large[:300_001] + "inserted" + large[300_001:]
	bothWays(r, "only changed blocks travel", func(t transfer) {
		t.plantLarge(inserted)
		t.write(t.dst+"/extra", "")
		rig.Equal(t, "the bytes of a dry run", t.moves(noContent, "--dry-run").Bytes, int64(len(inserted)))
		receipt := t.moves(fewBlocks, "--checksum", "--delete", "--follow-links")
		t.counted(receipt, 1, 1)
		rig.Equal(t, "the bytes", receipt.Bytes, int64(len(inserted)))
		rig.Equal(t, "the content is new", testkit.ReadFile(t, t.dst+"/d/f") == inserted, true)
	})
	bothWays(r, "a new mode or time sends no content, and spares a hard link to the old file", func(t transfer) {
		t.plantLarge(large)
		for i := range 8 {
			t.write(fmt.Sprint(t.src, "/small", i), large[i*8000:][:8000])
			t.write(fmt.Sprint(t.dst, "/small", i), large[i*8000:][:8000])
		}
		host := testkit.TempDir(t)
		t.Must(os.Link(t.dst+"/d/f", host+"/file"))
		before := testkit.Snap(t, host)
		t.Must(os.Chmod(t.src+"/d/f", 0o400))
		t.counted(t.moves(noContent), 9, 0)
		t.matches()
		testkit.Same(t, testkit.Snap(t, host), before)
	})
	bothWays(r, "holes and hard links are kept", func(t transfer) {
		t.plantLarge(large[:500_000] + strings.Repeat("\x00", 2*largeSize) + large[500_000:])
		t.Must(os.Link(t.src+"/d/f", t.src+"/link"))
		t.counted(t.moves(fewBlocks), 2, 0)
		t.matches()
		if stat := t.Stat(t.dst, "d/f"); stat.Blocks*512 > largeSize+fewBlocks || stat.Nlink != 2 {
			t.Errorf("the file takes %d bytes, and has %d names", stat.Blocks*512, stat.Nlink)
		}
	})
	bothWays(r, "a file with nothing in common is sent whole", func(t transfer) {
		t.plantLarge(testkit.NoiseString(2, largeSize))
		t.moves(largeSize + 2*noContent)
		t.matches()
	})
	t.Run("a repeat with an id returns the same work", func(t *testing.T) {
		p := newTransfer(r.NewWorkspace(t), true)
		p.plantLarge(inserted)
		first := p.moves(fewBlocks, "--id", "delta", "--detach")
		p.matches()
		rig.Equal(t, "the work", p.sync("--id", "delta", "--detach").ID, first.ID)
	})
}

// toThirdWork starts a sync out, and returns when the agent has read the changes, and has sent none of them.
func (t transfer) toThirdWork() *rig.Process {
	client := t.toSecondIndex()
	t.past("agent.sent", "agent.read")
	return client
}

// toSecondIndex starts a sync, and returns when the agent has listed the blocks of the guest's files.
func (t transfer) toSecondIndex() *rig.Process {
	client := t.until("agent.sent")
	t.past("agent.sent", "agent.read")
	t.past("agent.read", "agent.sent")
	return client
}

// stagedFiles returns the files that are in a staging directory of the destination.
func (t transfer) stagedFiles() (paths []string) {
	t.Must(filepath.WalkDir(t.dst, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(path, copywork.StagingPrefix) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestInterruptedDeltas(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	edited := large[:500_000] + "edit" + large[500_004:]
	for _, step := range []string{"tree.rebuilding", "tree.piece", "tree.rebuilt", "agent.planned"} {
		r.InWorkspace("the agent is killed at "+step, func(w rig.Workspace) {
			t := newTransfer(w, true)
			t.plantLarge(edited)
			client := t.until(step)
			r.Agent.Kill()
			r.Release(step)
			rig.Equal(t, "the old file is whole", testkit.ReadFile(t, t.dst+"/d/f") == large, true)
			r.Agent.Start()
			t.counted(client.Wait().OK().Receipt(), 1, 0)
			t.matches()
		})
	}
	for name, disturb := range map[string]func(t transfer, old string){
		"rewrites":  func(t transfer, old string) { t.write(old, "x"+large[1:]) },
		"truncates": func(t transfer, old string) { t.Must(os.Truncate(old, 1000)) },
	} {
		r.InWorkspace("the guest "+name+" the old file", func(w rig.Workspace) {
			t := newTransfer(w, true)
			t.plantLarge(edited)
			client := t.until("tree.rebuilding", "--detach", "--id", name)
			disturb(t, t.dst+"/d/f")
			r.Release("tree.rebuilding")
			r.Sluice("work", "wait", client.Wait().OK().Receipt().ID).OK()
			t.matches()
		})
		r.InWorkspace("the user "+name+" the old file", func(w rig.Workspace) {
			t := newTransfer(w, false)
			t.plantLarge(large)
			client := t.toThirdWork()
			disturb(t, t.dst+"/d/f")
			r.Release("agent.read")
			t.counted(client.Wait().OK().Receipt(), 1, 0)
			t.matches()
		})
	}
	r.InWorkspace("the guest puts a link in the old file's place", func(w rig.Workspace) {
		t := newTransfer(w, true)
		t.plantLarge(edited)
		client := t.toSecondIndex()
		t.Must(os.Remove(t.dst + "/d/f"))
		t.Must(os.Symlink(t.src+"/d/f", t.dst+"/d/f"))
		r.Release("agent.sent")
		t.counted(client.Wait().OK().Receipt(), 1, 0)
		t.matches()
	})
	r.InWorkspace("the guest cannot open the new file before it is verified", func(w rig.Workspace) {
		t := newTransfer(w, true)
		t.plantLarge(edited)
		client := t.until("tree.rebuilt")
		if staged := t.stagedFiles(); len(staged) > 0 {
			t.Errorf("the guest can see %q", staged)
		}
		r.Release("tree.rebuilt")
		client.Wait().OK()
	})
	r.InWorkspace("the guest edits the new file after its blocks were listed", func(w rig.Workspace) {
		t := newTransfer(w, false)
		t.plantLarge(large)
		client := t.toSecondIndex()
		t.write(t.src+"/d/f", edited)
		r.Release("agent.sent")
		client.Wait().OK()
		t.matches()
	})
}

// edit changes a file in one of the ways that a delta must handle.
func (t transfer) edit(r *rapid.T, path string) {
	content := testkit.ReadFile(t, path)
	at := rapid.IntRange(0, len(content)).Draw(r, "at")
	end := min(at+rapid.IntRange(1, 40_000).Draw(r, "length"), len(content))
	fresh := testkit.NoiseString(rapid.Byte().Draw(r, "seed"), rapid.IntRange(1, 40_000).Draw(r, "fresh"))
	edits := []string{"insert", "delete", "overwrite", "append", "truncate", "zero", "move", "chmod", "touch"}
	switch rapid.SampledFrom(edits).Draw(r, "edit") {
	case "insert":
		content = content[:at] + fresh + content[at:]
	case "delete":
		content = content[:at] + content[end:]
	case "overwrite":
		content = content[:at] + fresh + content[min(at+len(fresh), len(content)):]
	case "append":
		content += fresh
	case "truncate":
		content = content[:len(content)-at/2]
	case "zero":
		content = content[:at] + strings.Repeat("\x00", 3*len(fresh)) + content[end:]
	case "move":
		content = content[at:] + content[:at]
	case "chmod":
		t.Must(os.Chmod(path, rapid.SampledFrom([]fs.FileMode{0o600, 0o644, 0o755}).Draw(r, "mode")))
		return
	}
	t.write(path, content)
}

// TestEditedFilesSyncBothWays edits one side and syncs it to the other, and then does the reverse. It draws from a
// seed, which a failure prints, and which -rapid.seed takes.
func TestEditedFilesSyncBothWays(t *testing.T) {
	t.Parallel()
	w := rig.Start(t, rig.Options{}).NewWorkspace(t)
	directions := []transfer{newTransfer(w, true), newTransfer(w, false)}
	files := []string{"/a", "/d/b", "/d/c"}
	rapid.Check(t, func(r *rapid.T) {
		for i, name := range files {
			for _, t := range directions {
				t.write(t.src+name, large[i*1000:][:400_000>>(2*i)])
			}
		}
		for _, t := range directions {
			edited := rapid.SliceOfN(rapid.SampledFrom(files), 1, 5).Draw(r, "files")
			for _, name := range slices.Concat(edited, files[:1]) {
				t.edit(r, t.src+name)
			}
			t.sync()
			if t.matches(); t.Failed() {
				r.FailNow()
			}
		}
	})
}
