//go:build linux

// Package treetest is the conformance suite of [tree.Dir]: what package tree relies
// on, checked against the disk by other means. It also writes small trees and tars.
package treetest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

// Opener opens the directory at path with the implementation under test.
type Opener func(path string) (tree.Dir, error)

// fixture is a directory that holds "file", "dir/inner", "fifo", and the symlinks
// "to-file", "to-dir" and "dangling".
type fixture struct {
	*testing.T
	dir  tree.Dir
	root string
}

func newFixture(t *testing.T, open Opener) fixture {
	f := fixture{T: t, root: testkit.TempDir(t)}
	testkit.WriteFile(t, f.path("file"), "content")
	testkit.WriteFile(t, f.path("dir/inner"), "inner")
	f.must(errors.Join(syscall.Mkfifo(f.path("fifo"), 0o644),
		os.Symlink("file", f.path("to-file")), os.Symlink("dir", f.path("to-dir")), os.Symlink("absent", f.path("dangling"))))
	var err error
	f.dir, err = open(f.root)
	f.must(err)
	t.Cleanup(func() { f.must(f.dir.Close()) })
	return f
}

func (f fixture) path(name string) string { return filepath.Join(f.root, name) }

func (f fixture) must(err error) {
	f.Helper()
	testkit.Must(f, err)
}

func (f fixture) refused(what string, err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (f fixture) holds(name, want string) {
	f.Helper()
	if got := testkit.ReadFile(f, f.path(name)); got != want {
		f.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func (f fixture) lstat(name string) fs.FileInfo {
	f.Helper()
	info, err := os.Lstat(f.path(name))
	f.must(err)
	return info
}

func (f fixture) openDir(name string) tree.Dir {
	f.Helper()
	dir, err := f.dir.OpenDir(name)
	f.must(err)
	f.Cleanup(func() { f.must(dir.Close()) })
	return dir
}

// unchanged fails unless the fixture is the same when the test ends.
func (f fixture) unchanged() {
	before := testkit.Snap(f, f.root)
	f.Cleanup(func() { testkit.Same(f, testkit.Snap(f, f.root), before) })
}

// Run checks one implementation.
func Run(t *testing.T, open Opener) {
	for name, check := range map[string]func(fixture){
		"a name is one component":     oneComponent,
		"a missing name":              missingName,
		"no link is followed":         noFollow,
		"types are kept apart":        wrongType,
		"a taken name is not reused":  takenName,
		"entries are described":       describes,
		"names are listed":            lists,
		"files are read":              reads,
		"files are written":           writes,
		"a draft can be abandoned":    abandonedDraft,
		"resumes only its own file":   resumesOnlyItsOwnFile,
		"attributes are set":          setsAttributes,
		"owners are set":              setsOwners,
		"hard links":                  links,
		"renames":                     renames,
		"removals":                    removes,
		"a handle follows its inode":  followsInode,
		"space is known":              knowsSpace,
		"read-only directories yield": unlocks,
	} {
		t.Run(name, func(t *testing.T) { check(newFixture(t, open)) })
	}
}

// RunMounts checks that no other mount is entered. It must be the whole of a
// top-level test.
func RunMounts(t *testing.T, open Opener) {
	testkit.InMountNamespace(t, func() {
		f := newFixture(t, open)
		f.must(errors.Join(f.dir.Mkdir("other", 0o700), f.dir.Mkdir("bound", 0o700)))
		testkit.Mount(t, "tmpfs", f.path("other"), "tmpfs", 0, "size=1m")
		testkit.Mount(t, f.path("dir"), f.path("bound"), "", syscall.MS_BIND, "")
		for _, name := range []string{"other", "bound"} {
			f.refused("Lstat "+name, errOf(f.dir.Lstat(name)), tree.ErrMount)
			f.refused("OpenDir "+name, errOf(f.dir.OpenDir(name)), tree.ErrMount)
			f.refused("Unlock "+name, f.dir.Unlock(name), tree.ErrMount)
			f.refused("RemoveDir "+name, f.dir.RemoveDir(name), tree.ErrMount)
		}
	})
}

func errOf[T any](_ T, err error) error { return err }
