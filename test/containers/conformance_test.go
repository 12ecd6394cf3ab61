//go:build containers

package containers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// subject is a folder of a sandbox, whatever its source.
type subject struct {
	fixture
	client *client.Client
	// path is the folder in the sandbox, and dir is where the test sees it.
	sandbox, path, dir string
	// owner is the sandbox's user as the guest knows it, and onHost as the host does.
	owner, onHost copywork.Owner
	// guest prepares the guest program, to run inside. It sees the folder as inside.
	guest  func(args ...string) *exec.Cmd
	inside string
	// ownDisk says that the folder is on a filesystem that the host has no other way to.
	ownDisk bool
	// followLinks makes the operations of the hostile trees and of the race follow links.
	followLinks bool
}

func (s subject) at(rel string) client.Remote {
	return client.Remote{Sandbox: s.sandbox, Path: s.path + "/" + rel}
}

// TestConformance holds every source to the same promises, each under the unit.
func TestConformance(t *testing.T) {
	t.Parallel()
	t.Run("dir", func(t *testing.T) { conformFolder(t, "type = \"dir\"\npath = %q") })
	t.Run("single", func(t *testing.T) { conformFolder(t, "type = \"single\"\nname = \"box\"\npath = \"%s/box\"") })
	t.Run("engines", func(t *testing.T) { each(t, conformContainer, docker, remapped, podman, rootless) })
}

func conformFolder(t *testing.T, source string) {
	const folder = "/box"
	t.Parallel()
	guest, dir, owner := guestProgram(t), testkit.TempDir(t), copywork.Owner{UID: 1234, GID: 2345}
	testkit.Must(t, errors.Join(os.Mkdir(dir+folder, 0o755), os.Chown(dir+folder, 1234, 2345)))
	subject{
		fixture: serveByUnit(
			t,
			"[[source]]\n"+fmt.Sprintf(source, dir),
		),
		sandbox: "box",
		dir:     dir + folder,
		inside:  dir + folder,
		owner:   owner,
		onHost:  owner,
		guest:   func(args ...string) *exec.Cmd { return rig.Command(guest, nil, args...) },
	}.conform(t)
}

func conformContainer(t *testing.T, e *engine) {
	bound, idle := openDir(t), openDir(t)
	running := e.run(t, "--user app --tmpfs /scratch -v "+bound+":/data:rslave")
	s := subject{
		fixture: serveByUnit(t, e.source(false, "/data", "/scratch")), sandbox: running.name,
		owner: copywork.Owner{UID: 1234, GID: 2345}, onHost: copywork.Owner{UID: e.uid + 1234, GID: e.gid + 2345},
		guest: func(args ...string) *exec.Cmd {
			return e.command(append([]string{"exec", "--user", "0", running.id, "/guest"}, args...)...)
		},
	}
	place := func(name, path, dir string, s subject) {
		s.path, s.inside, s.dir, s.ownDisk = path, path, dir, strings.HasPrefix(dir, "/proc/")
		t.Run(name, s.conform)
	}
	place("bind mount", "/data", bound, s)
	place("root filesystem", "/srv", running.root()+"/srv", s)
	place("tmpfs", "/scratch", running.root()+"/scratch", s)
	s.sandbox, s.guest = e.create(t, "--user app -v "+idle+":/data").name, nil
	place("not running", "/data", idle, s)
}

func (s subject) conform(t *testing.T) {
	s.client = s.Client(s.Config)
	for name, test := range map[string]func(subject){"files": subject.files, "hostile": subject.hostile,
		"race": subject.race, "hostile-following": subject.hostile, "race-following": subject.race} {
		if strings.HasPrefix(name, "race") && s.guest == nil {
			continue // nothing runs in it
		}
		t.Run(name, func(t *testing.T) {
			s := s
			s.followLinks = strings.HasSuffix(name, "-following")
			s.T, s.path, s.inside, s.dir = t, s.path+"/"+name, s.inside+"/"+name, s.dir+"/"+name
			_, err := s.client.Mkdir(t.Context(), s.at(""), client.Options{})
			testkit.Must(t, err)
			test(s)
		})
	}
}

func (s subject) must(_ copywork.Receipt, err error) {
	s.T.Helper()
	testkit.Must(s.T, err)
}

// files takes a tree in, through every kind of change, and out again.
func (s subject) files() {
	t, ctx, c, local, none := s.T, s.T.Context(), s.client, testkit.TempDir(s.T), client.Options{}
	treetest.Plant(t, local, "d/a=A", "d/s/b=B", "d/link->a", "d/twin=>d/a", "d/empty/", "e/s/c=C")
	testkit.WriteFile(t, local+"/big", testkit.NoiseString(1, 1<<20))
	testkit.Must(t, os.Chmod(local+"/d/a", 0o751))
	s.must(c.CopyIn(ctx, []string{local + "/d"}, s.at("new/d"), none))
	s.must(c.CopyIn(ctx, []string{local + "/big"}, s.at("new/"), none))
	for _, rel := range []string{"new", "new/big", "new/d", "new/d/a", "new/d/link", "new/d/s/b"} {
		s.ownedBy(rel, s.owner, s.onHost)
	}
	s.must(c.CopyOut(ctx, s.at("new"), local+"/back", none))
	testkit.Same(t, testkit.Snap(t, local+"/back/d"), testkit.Snap(t, local+"/d"))
	rig.Equal(t, "whether the large file is the same",
		testkit.ReadFile(t, local+"/back/big") == testkit.ReadFile(t, local+"/big"), true)

	s.must(c.Remove(ctx, s.at("new/big"), none))
	s.must(c.CopyIn(ctx, []string{local + "/e/."}, s.at("new/d"), none))
	treetest.Holds(t, s.dir+"/new/d", "a=A", "s/b=B", "s/c=C", "link->a", "twin=A", "empty/")
	s.must(
		c.CopyIn(
			ctx,
			[]string{local + "/e/."},
			s.at("new/d"),
			client.Options{Replace: true, Owner: &copywork.Owner{UID: 7, GID: 8}},
		),
	)
	s.must(c.Move(ctx, s.at("new/d"), s.path+"/moved/d", none))
	s.must(c.Remove(ctx, s.at("new"), client.Options{Recursive: true}))
	treetest.Holds(t, s.dir, "moved/d/s/c=C")
	s.ownedBy(
		"moved/d/s/c",
		copywork.Owner{UID: 7, GID: 8},
		copywork.Owner{UID: s.onHost.UID - s.owner.UID + 7, GID: s.onHost.GID - s.owner.GID + 8},
	)

	s.must(c.SyncIn(ctx, local+"/d/s", s.at("moved"), client.Options{Delete: true}))
	s.must(c.SyncOut(ctx, s.at("moved"), local+"/e", client.Options{Delete: true}))
	treetest.Holds(t, local+"/e", "b=B")
	s.ownedBy("moved/b", s.owner, s.onHost)
}

func (s subject) ownedBy(rel string, inGuest, onHost copywork.Owner) {
	s.T.Helper()
	entry, err := s.client.Stat(s.T.Context(), s.at(rel))
	var st syscall.Stat_t
	testkit.Must(s.T, errors.Join(err, syscall.Lstat(s.dir+"/"+rel, &st)))
	rig.Equal(s.T, "the owner of "+rel, copywork.Owner{UID: entry.UID, GID: entry.GID}, inGuest)
	rig.Equal(s.T, "the owner on the host of "+rel, copywork.Owner{UID: st.Uid, GID: st.Gid}, onHost)
}

// operation acts on a path. want has its answer to each kind of tree there; none is success.
type operation struct {
	name string
	want map[hostile.Kind]copywork.Code
	do   func(ctx context.Context, c *client.Client, at client.Remote, out io.Writer) error
}

func operations(t testing.TB, followLinks bool) []operation {
	type answers = map[hostile.Kind]copywork.Code
	const link, mount, noDir = copywork.Symlink, copywork.MountBoundary, copywork.NotADirectory
	asFile := answers{
		hostile.Link:    link,
		hostile.Mount:   mount,
		hostile.Special: copywork.NotRegular,
		hostile.Leased:  copywork.Busy,
	}
	asDir := answers{
		hostile.Link:     link,
		hostile.Mount:    mount,
		hostile.Special:  noDir,
		hostile.Leased:   noDir,
		hostile.HardLink: noDir,
	}
	asItself := answers{hostile.Mount: mount}
	archive := treetest.Tar(t, nil, "dir/file=new", "file=new")
	opts := client.Options{NoFsync: true, Recursive: true, FollowLinks: followLinks}
	below := func(at client.Remote, rel string) client.Remote { at.Path += rel; return at }
	errOf := func(_ copywork.Receipt, err error) error { return err }
	return []operation{
		{"read", asFile, func(ctx context.Context, c *client.Client, at client.Remote, out io.Writer) error {
			return errOf(c.ReadFile(ctx, at, out, opts))
		}},
		{"read below", asDir, func(ctx context.Context, c *client.Client, at client.Remote, out io.Writer) error {
			return errOf(c.ReadFile(ctx, below(at, "/file"), out, opts))
		}},
		{
			"walk",
			answers{hostile.Leased: copywork.Busy},
			func(ctx context.Context, c *client.Client, at client.Remote, out io.Writer) error {
				at.Path = strings.TrimSuffix(at.Path, "/dir")
				return errOf(c.ReadArchive(ctx, at, out, opts))
			},
		},
		{"write below", asDir, func(ctx context.Context, c *client.Client, at client.Remote, _ io.Writer) error {
			return errOf(c.WriteFile(ctx, below(at, "/file"), strings.NewReader("new"), opts))
		}},
		{"merge", asDir, func(ctx context.Context, c *client.Client, at client.Remote, _ io.Writer) error {
			return errOf(c.WriteArchive(ctx, at, bytes.NewReader(archive), opts))
		}},
		// The rest take the tree away.
		{"write", asItself, func(ctx context.Context, c *client.Client, at client.Remote, _ io.Writer) error {
			return errOf(c.WriteFile(ctx, at, strings.NewReader("new"), opts))
		}},
		{"remove", asItself, func(ctx context.Context, c *client.Client, at client.Remote, _ io.Writer) error {
			return errOf(c.Remove(ctx, at, opts))
		}},
	}
}

// hostile meets each tree of the table with each operation.
func (s subject) hostile() {
	host := hostile.NewHost(s.T)
	for i, tree := range slices.Concat(hostile.Ordinary(), hostile.Privileged()) {
		// The host can give no hard link or mount to a container's own filesystems.
		if s.ownDisk && (tree.Kind != hostile.Link || tree.Name == hostile.SharedLink.Name) {
			continue
		}
		for j, op := range operations(s.T, s.followLinks) {
			dir := fmt.Sprintf("%d-%d", i, j)
			s.asGuest(func() { tree.Plant(s.T, host, s.dir+"/"+dir+"/dir") })
			var out strings.Builder
			err := op.do(s.T.Context(), s.client, s.at(dir+"/dir"), &out)
			want := op.want[tree.Kind]
			if op.name == "write" && tree.Name == "link that stays inside" {
				want = copywork.Symlink // a link to one of the sandbox's directories is not replaced
			}
			if s.followLinks && tree.Kind == hostile.Link && op.name != "walk" && op.name != "remove" {
				// Where the link leads depends on the source, and on what earlier operations have made there.
				if errors.Is(err, copywork.Internal) || tree.Loops && !errors.Is(err, copywork.Symlink) {
					s.T.Errorf("%s on a %s: %v", op.name, tree.Name, err)
				}
			} else if want == "" && err != nil || want != "" && !errors.Is(err, want) {
				s.T.Errorf("%s on a %s: %v, want %q", op.name, tree.Name, err, want)
			}
			host.Untouched(s.T, out.String())
		}
	}
}

// race runs the operations while a program inside the sandbox swaps links in and out.
func (s subject) race() {
	t, host := s.T, hostile.NewHost(s.T)
	s.must(s.client.WriteFile(t.Context(), s.at("dir/dir/file"), strings.NewReader("own"), client.Options{}))
	swapper := rig.Launch(t, s.guest("swap", s.inside, host.Dir))
	testkit.Eventually(t, "the swapper runs", func() bool { return swapper.Stdout() != "" || swapper.Exited() })
	// A copier that looks and then reads must lose, or the race shows nothing.
	testkit.Eventually(t, "a naive copier is caught", func() bool {
		_ = hostile.Naive()[0].Attempt(s.dir, func() {})
		return len(host.Touched()) > 0
	})
	const attempts = 60
	var won, lost int
	ops := operations(t, s.followLinks)[1:5]
	for deadline := time.Now().Add(testkit.Patience); won+lost < attempts || won == 0 || lost == 0; {
		var out strings.Builder
		if err := ops[(won+lost)%len(ops)].do(t.Context(), s.client, s.at("dir/dir"), &out); err == nil {
			won++
		} else if lost++; errors.Is(err, copywork.Internal) {
			t.Errorf("a swap is reported as something else: %v", err)
		}
		if host.Untouched(t, out.String()); t.Failed() || time.Now().After(deadline) {
			t.Fatalf("%d attempts succeeded and %d failed", won, lost)
		}
	}
	s.must(s.client.Mkdir(t.Context(), s.at("stop"), client.Options{}))
	swapper.Wait().OK()
}

// asGuest makes files under the ids of the sandbox's user, where the filesystem knows no others.
func (s subject) asGuest(do func()) {
	if s.ownDisk {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_, _ = syscall.Setfsgid(int(s.onHost.GID)), syscall.Setfsuid(int(s.onHost.UID))
		defer func() { _, _ = syscall.Setfsuid(0), syscall.Setfsgid(0) }()
	}
	do()
}
