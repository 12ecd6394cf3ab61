package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/tree/treetest"
)

const linkOwner = 1000

func TestWhatModeBitsGrantALinksOwner(t *testing.T) {
	for _, c := range []struct {
		uid  uint32
		mode fs.FileMode
		want bool
	}{
		{linkOwner, 0o400, true},
		{linkOwner, 0o044, false},
		{0, 0o644, true},
		{0, 0o640, false}, // the user may not be in the group
		{0, 0o604, false}, // the user may be in the group
	} {
		if got := (userLink{UID: linkOwner}).may(mayRead, tree.Info{UID: c.uid, Mode: c.mode}); got != c.want {
			t.Errorf("user %d's file with mode %#o: got %v", c.uid, c.mode, got)
		}
	}
}

// followingRacer returns a racer that follows links in the sandbox at root.
func followingRacer(t *testing.T, root string, view guestfs.View, step func()) racer {
	limits, err := tree.Limits{FreeFloor: new(config.Size(0))}.WithDefaults()
	testkit.Must(t, err)
	dir, err := guestfs.OpenRoot(root)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	dir.SetView(view)
	volume := tree.Volume{Root: &steppingDir{guestDir{dir}, step}, Owner: &copywork.Owner{}, Limits: limits}
	return racer{volume, tree.Job{ID: racedID, Receipt: &copywork.Receipt{}}, true}
}

func (r racer) read(path string) (string, error) {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindOut, Path: racedPath(path)})
	if err != nil {
		return "", err
	}
	var out strings.Builder
	sel := copywork.Selection{Format: copywork.FormatTar}
	src, err := pack.Open(context.Background(), sel, pack.Item{Volume: r.Volume, Path: req.Path, Name: req.Path.Base()})
	if err != nil {
		return "", err
	}
	defer src.Close()
	err = src.Send(context.Background(), r.job, &out)
	return out.String(), err
}

// plantHome makes a sandbox in which a user's directory holds both the user's entries and root's.
func plantHome(t *testing.T) (root string) {
	root = testkit.TempDir(t)
	treetest.Plant(t, root, "home/own=public", "home/private=SECRET", "home/ownDir/file=public",
		"home/privateDir/file=SECRET", "home/rootDir/file=SECRET", "home/rootLink->own", "home/toOwn->own",
		"home/toPrivate->private", "home/toOwnDir->ownDir")
	for _, name := range []string{"", "own", "ownDir", "ownDir/file", "toOwn", "toPrivate", "toOwnDir"} {
		testkit.Must(t, os.Lchown(root+"/home/"+name, linkOwner, linkOwner))
	}
	testkit.Must(t, os.Chmod(root, 0o755))
	testkit.Must(t, os.Chmod(root+"/home/private", 0o600))
	testkit.Must(t, os.Chmod(root+"/home/privateDir", 0o700))
	return root
}

// swapAtEachStep runs attempt once for each of its steps, before which the guest exchanges two names in /home.
func swapAtEachStep(t *testing.T, a, b string, attempt func(r racer, root string) error) {
	var refused int
	for at, steps := 1, 1; at <= steps; at++ {
		root := plantHome(t)
		var n int
		err := attempt(followingRacer(t, root, guestfs.View{}, func() {
			n++
			if n == at {
				testkit.Must(t, unix.Renameat2(0, root+"/home/"+a, 0, root+"/home/"+b, unix.RENAME_EXCHANGE))
			}
		}), root)
		steps = max(steps, n)
		if errors.Is(err, copywork.PermissionDenied) {
			refused++
		}
	}
	if refused == 0 {
		t.Errorf("no swap of %s and %s was refused", a, b)
	}
}

func TestASwapAtAnyStepGivesALinksOwnerNothing(t *testing.T) {
	testkit.NeedRoot(t)
	for _, c := range []struct{ path, a, b string }{
		{"/home/rootLink", "rootLink", "toPrivate"},
		{"/home/toOwn", "own", "private"},
		{"/home/toOwnDir", "ownDir", "privateDir"},
		{"/home/toOwnDir/file", "ownDir", "privateDir"},
	} {
		swapAtEachStep(t, c.a, c.b, func(r racer, _ string) error {
			content, err := r.read(c.path)
			if strings.Contains(content, "SECRET") {
				t.Errorf("a swap of %s and %s delivered root's file through %s", c.a, c.b, c.path)
			}
			return err
		})
	}
	archive := treetest.Tar(t, nil, "file=new")
	for _, change := range []func(racer) error{
		func(r racer) error { return r.receive("/home/toOwnDir/file", copywork.FormatFile, false, nil) },
		func(r racer) error { return r.receive("/home/toOwnDir", copywork.FormatTar, false, archive) },
		func(r racer) error { return r.edit(copywork.KindRemove, "/home/toOwnDir/file", "") },
		func(r racer) error { return r.edit(copywork.KindMove, "/home/toOwnDir/file", "/home/moved") },
		func(r racer) error { return r.edit(copywork.KindMkdir, "/home/toOwnDir/new", "") },
	} {
		swapAtEachStep(t, "ownDir", "rootDir", func(r racer, root string) error {
			rootDir, err := os.OpenRoot(root + "/home/rootDir")
			testkit.Must(t, err)
			defer rootDir.Close()
			changeErr := change(r)
			entries, _ := fs.ReadDir(rootDir.FS(), ".")
			if content, _ := rootDir.ReadFile("file"); len(entries) != 1 || string(content) != "SECRET" {
				t.Errorf("root's directory was changed, and has %v", entries)
			}
			return changeErr
		})
	}
}

func TestUnmappedUsersAreNotTakenForOneUser(t *testing.T) {
	testkit.NeedRoot(t)
	// Neither the link's owner nor the file's is mapped, so the guest sees both as nobody.
	view := guestfs.View{UIDs: guestfs.IDMap{{Guest: 0, Host: 100000, Count: 65536}}}
	_, err := followingRacer(t, plantHome(t), view, func() {}).read("/home/toPrivate")
	if !errors.Is(err, copywork.PermissionDenied) {
		t.Errorf("got %v", err)
	}
}
