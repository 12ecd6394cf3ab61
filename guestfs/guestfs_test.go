//go:build linux

package guestfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestDraftHasNoNameUntilLinked(t *testing.T) {
	root := testkit.TempDir(t)
	d := openRoot(t, root)
	w, err := d.Draft("file")
	testkit.Must(t, err)
	defer w.Close()
	_, err = w.WriteAt([]byte("content"), 0)
	testkit.Must(t, err)
	if names := testkit.Snap(t, root).Paths(); len(names) > 0 {
		t.Errorf("the guest sees %q", names)
	}
	testkit.Must(t, w.Link())
	r, info, err := d.Open("file")
	testkit.Must(t, err)
	defer r.Close()
	buf := make([]byte, 16)
	if n, err := r.ReadAt(buf, 0); string(buf[:n]) != "content" || !errors.Is(err, io.EOF) || info.Size != 7 {
		t.Errorf("read %q of %d bytes, %v", buf[:n], info.Size, err)
	}
}

func TestSetuidIsNeverSet(t *testing.T) {
	root := testkit.TempDir(t)
	w, err := openRoot(t, root).Create("file")
	testkit.Must(t, err)
	defer w.Close()
	testkit.Must(t, w.SetAttr(Attr{Mode: 0o7755 | fs.ModeSetuid | fs.ModeSetgid}))
	if info, err := os.Stat(root + "/file"); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestNamesYieldsEveryNameOnEachCall(t *testing.T) {
	const count = 1000 // several buffers' worth
	d := openRoot(t, testkit.TempDir(t))
	for i := range count {
		testkit.Must(t, d.Symlink("x", "\xff"+strconv.Itoa(i), Attr{}))
	}
	for range 2 {
		seen := map[string]bool{}
		for name, err := range d.Names() {
			testkit.Must(t, err)
			seen[name] = true
		}
		if len(seen) != count || !seen["\xff0"] {
			t.Errorf("got %d names, want %d", len(seen), count)
		}
	}
}

func TestEachNameCallsOnlyRegularFilesRegular(t *testing.T) {
	root := testkit.TempDir(t)
	testkit.WriteFile(t, root+"/file", "")
	testkit.WriteFile(t, root+"/dir/inner", "")
	d := openRoot(t, root)
	testkit.Must(t, d.Symlink("file", "link", Attr{}))
	seen := map[string]bool{}
	testkit.Must(t, d.EachName(func(name string, regular bool) bool {
		seen[name] = regular
		return true
	}))
	if len(seen) != 3 || !seen["file"] || seen["dir"] || seen["link"] {
		t.Errorf("got %v", seen)
	}
}

func TestIdentityFollowsTheDirectoryNotItsName(t *testing.T) {
	base := testkit.TempDir(t)
	identity := func(name string) string {
		d, err := OpenRoot(base + name)
		testkit.Must(t, err)
		defer d.Close() // so that the inode's number can be used again
		id, err := d.Identity()
		testkit.Must(t, err)
		return id
	}
	testkit.Must(t, os.Mkdir(base+"/a", 0o755))
	first := identity("/a")
	testkit.Must(t, os.Rename(base+"/a", base+"/b"))
	if identity("/b") != first {
		t.Error("a rename changed it")
	}
	testkit.Must(t, errors.Join(os.Remove(base+"/b"), os.Mkdir(base+"/b", 0o755)))
	if identity("/b") == first {
		t.Error("a later directory has the same one")
	}
}

func TestCheckNeedsProc(t *testing.T) {
	testkit.InMountNamespace(t, func() {
		testkit.Must(t, Check())
		testkit.Mount(t, "tmpfs", "/proc", "tmpfs", 0, "")
		if Check() == nil {
			t.Error("Check passed without /proc")
		}
	})
}
