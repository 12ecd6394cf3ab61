package copy

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// cpWhile copies source to the other side's top, and calls change once the sender
// has begun to read path.
func (t transfer) cpWhile(source, path string, change func() error) rig.Result {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	t.Must(err)
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	_, err = unix.InotifyAddWatch(fd, path, unix.IN_ACCESS)
	t.Must(errors.Join(err, events.SetReadDeadline(time.Now().Add(testkit.Patience))))
	copying := rig.Launch(t, t.Command(t.cpArgs([]string{source, ""})...))
	_, err = events.Read(make([]byte, 4096))
	t.Must(errors.Join(err, change()))
	return copying.Wait()
}

func TestFilesThatChange(t *testing.T) {
	r := start(t, rig.Options{})
	for source, log := range map[string]string{"log": "log", "d": "d/log"} {
		bothWays(r, "a growing "+log+" is copied to its size at open", func(t transfer) {
			const size = 8 << 20
			path := filepath.Join(t.src, log)
			plantSparse(t, path, size)
			want := testkit.Digest(t, path)
			treetest.Plant(t, t.src, "d/rest=R")
			t.cpWhile(source, path, func() error { return os.Truncate(path, 2*size) }).OK()
			if testkit.Digest(t, filepath.Join(t.dst, log)) != want {
				t.Errorf("it has %d bytes, and is not the prefix", t.Stat(t.dst, log).Size)
			}
			if source == "d" {
				t.arrived("d/rest")
			}
		})
		bothWays(r, "a shrinking "+log+" is read again", func(t transfer) {
			path := filepath.Join(t.src, log)
			plantSparse(t, path, 200<<30) // far more than can be read before it shrinks
			t.cpWhile(source, path, func() error { return os.Truncate(path, 3) }).OK()
			treetest.Holds(t, t.dst, log+"=hea")
		})
	}
	inWorkspace(r, "one that always shrinks is never padded", func(s workspace) {
		path, size := filepath.Join(s.Local, "log"), int64(1<<20)
		plantSparse(s, path, size)
		treetest.Plant(s, s.Guest, "log=old")
		_, err := r.Client(r.Config).
			CopyIn(s.Context(), []string{path}, client.Remote{Sandbox: s.Box, Path: "/log"}, client.Options{
				Progress: func(int64, int64) {
					size--
					_ = os.Truncate(path, size) // or the copy succeeds, and the test fails
				},
			})
		if !errors.Is(err, copywork.SourceChanged) {
			s.Errorf("got %v", err)
		}
		treetest.Holds(s, s.Guest, "log=old")
	})
}
