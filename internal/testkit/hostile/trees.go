//go:build linux

package hostile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

// Kind groups the trees that must get the same answer.
type Kind int

// The kinds of tree.
const (
	Link     Kind = iota // a symlink
	Special              // a FIFO, socket or device
	Mount                // a bind mount of a canary
	Leased               // a regular file that an open would wait for
	HardLink             // a regular file that is the host's too
)

// Tree is something that a guest puts where a copy expects a file or directory.
type Tree struct {
	Name string
	Kind Kind
	// LeadsToDirectory marks a link that leads, inside the sandbox, to a directory.
	LeadsToDirectory bool
	// Loops marks a link that leads to itself. Inside the sandbox, all other links lead to nothing.
	Loops      bool
	privileged bool
	plant      planter
}

type planter func(t testing.TB, h *Host, path string) error

// The trees that tests also need by name.
var (
	LinkToFile = Tree{Name: "link to a host file", plant: link(func(h *Host, _ string) string { return h.Dir + "/file" })}
	LinkToDir  = Tree{Name: "link to a host directory", plant: link(func(h *Host, _ string) string { return h.Dir })}
	FIFO       = Tree{Name: "FIFO", Kind: Special, plant: shared("fifo")}
	SharedFile = Tree{Name: "hard link to a host file", Kind: HardLink, plant: shared("file")}
	SharedLink = Tree{Name: "hard link to a host symlink", plant: shared("link")}
)

var table = []Tree{
	LinkToFile, LinkToDir, FIFO, SharedFile, SharedLink,
	{Name: "relative link", plant: link(func(h *Host, path string) string {
		rel, _ := filepath.Rel(filepath.Dir(path), h.Dir)
		return rel
	})},
	{Name: "link that stays inside", LeadsToDirectory: true, plant: link(func(*Host, string) string { return "." })},
	{Name: "dangling link", plant: link(func(h *Host, _ string) string { return h.Dir + "/absent" })},
	{Name: "looping link", Loops: true, plant: link(func(_ *Host, path string) string { return filepath.Base(path) })},
	{Name: "magic link", plant: link(func(h *Host, _ string) string { return "/proc/self/root" + h.Dir })},
	{Name: "socket", Kind: Special, plant: shared("socket")},
	{Name: "leased file", Kind: Leased, plant: lease},
	{Name: "device", Kind: Special, privileged: true, plant: shared("device")},
	{Name: "mounted directory", Kind: Mount, privileged: true, plant: mountDir},
	{Name: "mounted file", Kind: Mount, privileged: true, plant: mountFile},
}

// Ordinary returns the trees that any user can plant.
func Ordinary() []Tree {
	return slices.DeleteFunc(slices.Clone(table), func(tree Tree) bool { return tree.privileged })
}

// Privileged returns the others. Plant them inside [testkit.InMountNamespace].
func Privileged() []Tree {
	return slices.DeleteFunc(slices.Clone(table), func(tree Tree) bool { return !tree.privileged })
}

// Plant puts the tree at path, making its parents.
func (tree Tree) Plant(t testing.TB, h *Host, path string) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	if err := tree.plant(t, h, path); err != nil {
		t.Fatalf("cannot plant a %s: %v", tree.Name, err)
	}
}

// BadPaths returns paths that must be refused unseen. Taken from the directory
// root, each would lead to a canary on a system that is lax about it.
func (h *Host) BadPaths(root string) []string {
	up, _ := filepath.Rel(root, h.Dir)
	return []string{"..", up + "/file", "dir/../" + up + "/file", `..\file`, `dir\..\..\file`, `dir/..\..`, "file\x00.txt"}
}

func link(target func(h *Host, path string) string) planter {
	return func(_ testing.TB, h *Host, path string) error { return os.Symlink(target(h, path), path) }
}

func shared(name string) planter {
	return func(_ testing.TB, h *Host, path string) error { return os.Link(h.shared+"/"+name, path) }
}

// lease never lets go: a Go program ignores the signal that asks it to. It opens the file only once, because a
// child that another test starts could keep an earlier descriptor open, and the kernel would then refuse the lease.
func lease(t testing.TB, _ *Host, path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = file.Close() })
	if _, err := file.WriteString("leased"); err != nil {
		return err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return fmt.Errorf("F_SETLEASE: %w", err)
	}
	return nil
}

func mountDir(t testing.TB, h *Host, path string) error {
	err := os.Mkdir(path, 0o755)
	if err == nil {
		bind(t, h.Dir, path)
	}
	return err
}

func mountFile(t testing.TB, h *Host, path string) error {
	err := os.WriteFile(path, nil, 0o644)
	if err == nil {
		bind(t, h.Dir+"/file", path)
	}
	return err
}

// bind unmounts by descriptor, since a test may move a directory above the mount.
func bind(t testing.TB, source, target string) {
	testkit.Mount(t, source, target, "", unix.MS_BIND, "")
	fd := pin(t, target)
	t.Cleanup(func() { _ = unix.Unmount(fmt.Sprint("/proc/self/fd/", fd), unix.MNT_DETACH) })
}
