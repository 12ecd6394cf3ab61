//go:build linux

package guestfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
)

func openRoot(t *testing.T, path string) *Dir {
	t.Helper()
	root, err := OpenRoot(path)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return root
}

// at runs an operation on the last name of path, as callers do: one name at a time.
func (op operation) at(d *Dir, path string) error {
	name, rest, deeper := strings.Cut(path, "/")
	if !deeper {
		return op.do(d, name)
	}
	below, err := d.OpenDir(name)
	if err != nil {
		return err
	}
	defer below.Close()
	return op.at(below, rest)
}

func TestHostileTrees(t *testing.T) { meetAll(t, hostile.Ordinary()) }

func TestHostileMountsAndDevices(t *testing.T) {
	testkit.InMountNamespace(t, func() { meetAll(t, hostile.Privileged()) })
}

func meetAll(t *testing.T, trees []hostile.Tree) {
	host := hostile.NewHost(t)
	for _, tree := range trees {
		t.Run(tree.Name, func(t *testing.T) {
			for _, op := range operations {
				meet(t, host, tree, op, "dir/dir/file", op.want.on(tree))
				meet(t, host, tree, op, "dir/dir", asDir.on(tree))
				meet(t, host, tree, op, "dir", asDir.on(tree))
			}
			if tree.Kind != hostile.Mount {
				meet(t, host, tree, openChildRoot, "dir/dir/file", openChildRoot.want.on(tree))
			}
		})
	}
}

// meet plants tree at one of the names of dir/dir/file, and runs op on that path.
func meet(t *testing.T, host *hostile.Host, tree hostile.Tree, op operation, planted string, want error) {
	t.Helper()
	root := testkit.TempDir(t)
	tree.Plant(t, host, root+"/"+planted)
	if planted == "dir/dir/file" {
		testkit.WriteFile(t, root+"/dir/dir/other", "other")
	}
	err := op.at(openRoot(t, root), "dir/dir/file")
	if !errors.Is(err, want) && (err == nil || !errors.Is(want, errAnyFail)) {
		t.Errorf("%s, with the tree at %s: %v, want %v", op.name, planted, err, want)
	}
	if seen := host.Touched(); len(seen) > 0 {
		t.Errorf("%s, with the tree at %s, touched the host: %q", op.name, planted, seen)
	}
}

func TestOnlySingleNamesAreTaken(t *testing.T) {
	host, root := hostile.NewHost(t), testkit.TempDir(t)+"/root"
	hostile.LinkToDir.Plant(t, host, root+"/link")
	testkit.WriteFile(t, root+"/dir/file", "file")
	testkit.WriteFile(t, root+"/other", "other")
	before, d := testkit.Snap(t, root+"/.."), openRoot(t, root)
	for _, name := range append(host.BadPaths(root), "", ".", "/", "link/", "link/.", "link/file", "dir/file",
		host.Dir+"/file") {
		if strings.Contains(name, `\`) && !strings.Contains(name, "/") {
			continue // to Linux, one ordinary name
		}
		for _, op := range append(slices.Clone(operations), openChildRoot) {
			if err := op.do(d, name); !errors.Is(err, ErrName) {
				t.Errorf("%s of %q: %v, want %v", op.name, name, err, ErrName)
			}
		}
	}
	host.Untouched(t)
	testkit.Same(t, testkit.Snap(t, root+"/.."), before)
}

// A guest with its own /proc has links that lead to an open file by no path at all.
func TestMagicLinksAreNotFollowed(t *testing.T) {
	host := hostile.NewHost(t)
	fds := openRoot(t, "/proc/self/fd")
	for _, path := range []string{host.Dir, host.Dir + "/file"} {
		held, err := os.Open(path)
		testkit.Must(t, err)
		defer held.Close()
		host.Touched()
		name := strconv.Itoa(int(held.Fd()))
		if err := ransack(fds.OpenDir(name)); !errors.Is(err, ErrSymlink) {
			t.Errorf("OpenDir: %v", err)
		}
		if err := read(fds, name); !errors.Is(err, ErrSymlink) {
			t.Errorf("Open: %v", err)
		}
		host.Untouched(t)
	}
}

func TestLstatDescribesTheLinkItself(t *testing.T) {
	root := testkit.TempDir(t)
	hostile.LinkToFile.Plant(t, hostile.NewHost(t), root+"/link")
	if info, err := openRoot(t, root).Lstat("link"); err != nil || info.Mode.Type() != fs.ModeSymlink {
		t.Errorf("got %v, %v", info.Mode, err)
	}
}

func TestNoEscapeBetweenAnyTwoSystemCalls(t *testing.T) {
	host := hostile.NewHost(t)
	defer func(hook func()) { beforeCall = hook }(beforeCall)
	for _, op := range append(slices.Clone(operations), openChildRoot) {
		// Each operation gets a name on which it would succeed.
		name := "file"
		switch strings.Fields(op.name)[0] {
		case "OpenDir", "OpenMount", "OpenChildRoot", "Unlock", "RemoveDir":
			name = "dir"
		case "Readlink":
			name = "link"
		}
		if errors.Is(op.want.hardLink, fs.ErrExist) {
			name = "new"
		}
		swaps := []hostile.Swap{{Path: "dir", Tree: hostile.LinkToDir}, {Path: "dir/dir", Tree: hostile.LinkToDir}}
		for _, tree := range []hostile.Tree{hostile.LinkToFile, hostile.LinkToDir, hostile.FIFO, hostile.SharedFile,
			hostile.SharedLink} {
			swaps = append(swaps, hostile.Swap{Path: "dir/dir/" + name, Tree: tree})
		}
		f := host.Interleave(t, hostile.Race{Swaps: swaps, Attempt: func(root string, step func()) error {
			beforeCall = func() {}
			testkit.WriteFile(t, root+"/dir/dir/other", "other")
			if op.name == "RemoveDir" {
				testkit.Must(t, os.Remove(root+"/dir/dir/dir/file"))
			}
			d, err := OpenRoot(root)
			testkit.Must(t, err)
			defer d.Close()
			beforeCall = step
			return op.at(d, "dir/dir/"+name)
		}}, 2)
		t.Logf("%s: %v", op.name, f)
		if f.Escapes > 0 || f.Failed == 0 || f.Failed == f.Attempts {
			t.Errorf("%s: want no escape, and both outcomes: %v", op.name, f)
		}
	}
}
