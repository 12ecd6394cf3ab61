package watch_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/watch"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

// The tests in test/live cover watches on the real binaries. These put a guest's changes between two steps of a watch.

// step is what the guest does once the watch has written a line with some text, or else when it next flushes.
type step struct {
	after string
	do    func() error
}

// script is an output that plays the guest. It fails with errDone after its last step.
type script struct {
	steps []step
	lines strings.Builder
}

var errDone = copywork.Errorf(copywork.Canceled, "the script has ended")

func (s *script) Begin(live.Head) {}

func (s *script) Write(line []byte) (int, error) {
	s.lines.Write(line)
	if s.steps[0].after == "" || !strings.Contains(string(line), s.steps[0].after) {
		return len(line), nil
	}
	return len(line), s.advance()
}

func (s *script) Flush() error {
	if len(s.steps) == 0 || s.steps[0].after != "" {
		return nil
	}
	return s.advance()
}

func (s *script) advance() error {
	do := s.steps[0].do
	s.steps = s.steps[1:]
	if len(s.steps) == 0 {
		return errDone
	}
	return do()
}

// addByInode watches the directory below the working directory that has the inode of dir.
func addByInode(dir tree.Dir, inotify int, events uint32) (descriptor int, err error) {
	want, err := dir.Stat()
	if err != nil {
		return 0, err
	}
	err = filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err = errors.Join(err, unix.Lstat(path, &stat)); err == nil && stat.Ino == want.ID.Inode {
			descriptor, err = unix.InotifyAddWatch(inotify, path, events)
		}
		return err
	})
	return descriptor, err
}

// play watches the working directory until the last step is due, and returns the lines that the watch has written.
func play(t *testing.T, steps ...step) string {
	root, err := localfs.Open(".")
	testkit.Must(t, err)
	defer root.Close()
	limits, err := tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	w, err := watch.Open(watch.Config{
		Volume:     tree.Volume{Root: root, Limits: limits},
		Add:        addByInode,
		Quota:      new(watch.Quota),
		MaxWatches: 10,
	})
	testkit.Must(t, err)
	defer w.Close()
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	out := &script{steps: steps}
	err = w.Send(ctx, tree.Job{Receipt: new(copywork.Receipt)}, out)
	if len(out.steps) > 0 {
		t.Fatalf("the watch ended with %v, and %d steps were left:\n%s", err, len(out.steps), &out.lines)
	}
	return out.lines.String()
}

func TestANewDirectoryIsFoundIfItsParentWasAwayForAMoment(t *testing.T) {
	t.Chdir(testkit.TempDir(t))
	play(t,
		step{"ready", func() error { return os.Mkdir("a", 0o755) }},
		step{`"a"`, func() error { return nil }},
		step{"", func() error { return os.MkdirAll("a/b/c", 0o755) }},
		step{`"a/b"`, func() error { return os.Rename("a", "away") }},
		step{"", func() error { return os.Rename("away", "a") }},
		step{`"a/b/c"`, nil},
	)
}

func TestBothNamesOfAnExchangeEndAsCreated(t *testing.T) {
	t.Chdir(testkit.TempDir(t))
	testkit.WriteFile(t, "a", "")
	testkit.WriteFile(t, "b", "")
	lines := play(t,
		step{"ready", func() error {
			return errors.Join(
				unix.Renameat2(unix.AT_FDCWD, "a", unix.AT_FDCWD, "b", unix.RENAME_EXCHANGE), os.Mkdir("end", 0o755))
		}},
		step{`"end"`, nil},
	)
	for _, path := range []string{`"path":"a"`, `"path":"b"`} {
		if strings.LastIndex(lines, `"created",`+path) <= strings.LastIndex(lines, `"removed",`+path) {
			t.Errorf("the last event with %s does not create it:\n%s", path, lines)
		}
	}
}
