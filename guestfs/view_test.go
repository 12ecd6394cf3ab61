//go:build linux

package guestfs

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

func TestAReadOnlyViewChangesNothing(t *testing.T) {
	root := testkit.TempDir(t)
	for _, name := range []string{"/dir/other", "/dir/file", "/dir/dir/file"} {
		testkit.WriteFile(t, root+name, "")
	}
	before, d := testkit.Snap(t, root), openRoot(t, root)
	d.SetView(View{ReadOnly: true})
	for _, op := range operations {
		reads := []string{"Open", "Lstat", "Readlink", "ReadlinkInfo", "OpenDir", "OpenMount"}
		if slices.Contains(reads, strings.Fields(op.name)[0]) {
			continue
		}
		if !slices.ContainsFunc(
			[]string{"file", "dir"},
			func(name string) bool { return errors.Is(op.at(d, "dir/"+name), unix.EROFS) },
		) {
			t.Errorf("%s was not refused", op.name)
		}
	}
	if err := d.SetAttr(loudAttr); !errors.Is(err, unix.EROFS) {
		t.Errorf("SetAttr: %v", err)
	}
	testkit.Same(t, testkit.Snap(t, root), before)
}

func TestAViewMapsOwners(t *testing.T) {
	d := openRoot(t, testkit.TempDir(t))
	d.SetView(
		View{
			UIDs: IDMap{{Guest: 7, Host: uint32(os.Getuid()), Count: 1}},
			GIDs: IDMap{{Guest: 8, Host: uint32(os.Getgid()), Count: 1}},
		},
	)
	testkit.Must(t, d.SetAttr(Attr{Mode: 0o700, Chown: true, UID: 7, GID: 8}))
	if info, err := d.Stat(); err != nil || info.UID != 7 || info.GID != 8 {
		t.Errorf("got %+v, %v", info, err)
	}
	if err := d.SetAttr(Attr{Mode: 0o700, Chown: true, UID: 8, GID: 8}); !errors.Is(err, ErrOwner) {
		t.Errorf("an id beyond the map: %v", err)
	}
	d.SetView(View{UIDs: IDMap{}, GIDs: IDMap{}})
	if info, err := d.Stat(); err != nil || info.UID != nobody {
		t.Errorf("an owner that the guest does not know: %+v, %v", info, err)
	}
}
