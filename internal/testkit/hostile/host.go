//go:build linux

// Package hostile plays the guest in tests: it has the one table of hostile trees,
// a mock host whose canaries notice every touch, and two ways to race a copier.
// All of it lives in temporary directories.
package hostile

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

// Secret is the content of every canary, and the name of one.
const Secret = "only-the-host-knows"

// Host is what a guest must not reach.
type Host struct {
	// Dir holds the canaries. Its directories are named "dir" and its files "file",
	// so a path of such names that strays into it finds something.
	Dir string

	shared  string // inodes that are planted in guests as hard links
	inotify int
	watched map[int32]string
	pins    [2]int // of the shared file and symlink
	attrs   [2]attrs
}

// NewHost makes a host on the filesystem of [testkit.TempDir].
func NewHost(t testing.TB) *Host {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	testkit.Must(t, err)
	h := &Host{Dir: testkit.TempDir(t), shared: testkit.TempDir(t), inotify: fd, watched: map[int32]string{}}
	t.Cleanup(func() { _ = unix.Close(fd) })
	dirs := []string{h.Dir, h.Dir + "/dir", h.Dir + "/dir/dir", h.Dir + "/dir/dir/dir"}
	var canaries []string
	for _, dir := range dirs {
		canaries = append(canaries, dir+"/file", dir+"/"+Secret)
	}
	testkit.WriteInChild(t, Secret, 0o644, canaries...)
	for _, dir := range dirs {
		h.watch(t, dir, unix.IN_ALL_EVENTS)
	}
	h.share(t)
	h.attrs = h.sharedAttrs()
	return h
}

func (h *Host) share(t testing.TB) {
	testkit.WriteInChild(t, "shared with the guest", 0o644, h.shared+"/file")
	h.watch(t, h.shared+"/file", unix.IN_MODIFY|unix.IN_CLOSE_WRITE)
	testkit.Must(t, os.Symlink("file", h.shared+"/link"))
	h.pins = [2]int{pin(t, h.shared+"/file"), pin(t, h.shared+"/link")}

	specials := map[string]uint32{"fifo": unix.S_IFIFO, "socket": unix.S_IFSOCK}
	for name, kind := range specials {
		testkit.Must(t, unix.Mknod(h.shared+"/"+name, kind|0o666, 0))
	}
	// The null device, if this user may make one.
	if unix.Mknod(h.shared+"/device", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))) == nil {
		specials["device"] = unix.S_IFCHR
	}
	// With both ends held, a copier that opens the FIFO is reported and does not hang.
	fifo, err := os.OpenFile(h.shared+"/fifo", os.O_RDWR, 0)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = fifo.Close() })
	for name := range specials {
		h.watch(t, h.shared+"/"+name, unix.IN_OPEN)
	}
	// Older kernels report O_PATH as an open. There, only reads and writes count.
	pin(t, h.shared+"/fifo")
	if len(h.events()) > 0 {
		for name := range specials {
			h.watch(t, h.shared+"/"+name, unix.IN_ACCESS|unix.IN_MODIFY)
		}
	}
}

// pin holds an inode until the test ends, without opening it.
func pin(t testing.TB, path string) int {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

func (h *Host) watch(t testing.TB, path string, mask uint32) {
	id, err := unix.InotifyAddWatch(h.inotify, path, mask)
	testkit.Must(t, err)
	h.watched[int32(id)] = path
}

func (h *Host) events() (seen []string) {
	var buf [1024]byte
	for {
		n, _ := unix.Read(h.inotify, buf[:])
		if n <= 0 {
			return seen
		}
		for rest := buf[:n]; len(rest) > 0; {
			id := int32(binary.NativeEndian.Uint32(rest))
			mask := binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00")
			seen = append(seen, fmt.Sprintf("inotify event %#x on %s", mask, filepath.Join(h.watched[id], name)))
			rest = rest[end:]
		}
	}
}

type attrs struct {
	mode, uid, gid uint32
	size           int64
	mtime          unix.Timespec
}

// sharedAttrs stands in for IN_ATTRIB, which every new hard link would set off.
func (h *Host) sharedAttrs() (all [2]attrs) {
	for i, fd := range h.pins {
		var st unix.Stat_t
		_ = unix.Fstat(fd, &st) // a failure shows as a change
		all[i] = attrs{st.Mode, st.Uid, st.Gid, st.Size, st.Mtim}
	}
	return all
}

// Touched lists what was opened, read, listed or changed since the last call.
func (h *Host) Touched() []string {
	seen := h.events()
	if now := h.sharedAttrs(); now != h.attrs {
		seen = append(seen, fmt.Sprintf("the hard-linked files went from %+v to %+v", h.attrs, now))
		h.attrs = now
	}
	return seen
}

// Untouched fails the test if the host was touched, or shows in any of outputs.
func (h *Host) Untouched(t testing.TB, outputs ...string) {
	t.Helper()
	if seen := h.Touched(); len(seen) > 0 {
		t.Errorf("the host was touched: %q", seen)
	}
	for _, output := range outputs {
		if strings.Contains(output, Secret) {
			t.Errorf("the host's secret is in %q", output)
		}
	}
}
