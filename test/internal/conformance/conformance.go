// Package conformance holds every source of sandboxes to the same promises: files and owners, the hostile trees, and a
// race against a program in the guest. Start with [Subject].
package conformance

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

// Subject is a folder of a sandbox, whatever its source.
type Subject struct {
	Client *client.Client
	// Path is the folder in the sandbox, and Dir is where the test sees it.
	Sandbox, Path, Dir string
	// Owner is the sandbox's user as the guest knows it, and OnHost as the host does.
	Owner, OnHost copywork.Owner
	// Guest prepares a command of the program from [BuildGuest], which sees the folder as Inside. It is nil if nothing
	// runs in the sandbox.
	Guest  func(args ...string) *exec.Cmd
	Inside string
	// OwnDisk says that the folder is on a filesystem that the host has no other way to.
	OwnDisk bool

	t *testing.T
	// followLinks makes the operations of the hostile trees and of the race follow links.
	followLinks bool
}

// BuildGuest builds the program that the tests run inside sandboxes. It needs no shell and no libc.
func BuildGuest(t testing.TB, path string) {
	t.Helper()
	const program = "example.com/sluice/test/internal/conformance/guest"
	rig.Run(t, rig.Command("go", []string{"CGO_ENABLED=0"}, "build", "-trimpath", "-ldflags=-s", "-o", path, program)).OK()
}

func (s Subject) at(rel string) client.Remote {
	return client.Remote{Sandbox: s.Sandbox, Path: s.Path + "/" + rel}
}

// Run runs the suite, in subtests that each have a folder of their own below the subject.
func (s Subject) Run(t *testing.T) {
	for name, test := range map[string]func(Subject){"files": Subject.files, "hostile": Subject.hostile,
		"race": Subject.race, "hostile-following": Subject.hostile, "race-following": Subject.race} {
		if strings.HasPrefix(name, "race") && s.Guest == nil {
			continue // nothing runs in it
		}
		t.Run(name, func(t *testing.T) {
			s := s
			s.followLinks = strings.HasSuffix(name, "-following")
			s.t, s.Path, s.Inside, s.Dir = t, s.Path+"/"+name, s.Inside+"/"+name, s.Dir+"/"+name
			_, err := s.Client.Mkdir(t.Context(), s.at(""), client.Options{})
			testkit.Must(t, err)
			test(s)
		})
	}
}

func (s Subject) must(_ copywork.Receipt, err error) {
	s.t.Helper()
	testkit.Must(s.t, err)
}

// files takes a tree in, through every kind of change, and out again.
func (s Subject) files() {
	t, ctx, c, local, none := s.t, s.t.Context(), s.Client, testkit.TempDir(s.t), client.Options{}
	treetest.Plant(t, local, "d/a=A", "d/s/b=B", "d/link->a", "d/twin=>d/a", "d/empty/", "e/s/c=C")
	testkit.WriteFile(t, local+"/big", testkit.NoiseString(1, 1<<20))
	testkit.Must(t, os.Chmod(local+"/d/a", 0o751))
	s.must(c.CopyIn(ctx, []string{local + "/d"}, s.at("new/d"), none))
	s.must(c.CopyIn(ctx, []string{local + "/big"}, s.at("new/"), none))
	for _, rel := range []string{"new", "new/big", "new/d", "new/d/a", "new/d/link", "new/d/s/b"} {
		s.ownedBy(rel, s.Owner, s.OnHost)
	}
	s.must(c.CopyOut(ctx, s.at("new"), local+"/back", none))
	testkit.Same(t, testkit.Snap(t, local+"/back/d"), testkit.Snap(t, local+"/d"))
	rig.Equal(t, "whether the large file is the same",
		testkit.ReadFile(t, local+"/back/big") == testkit.ReadFile(t, local+"/big"), true)

	s.must(c.Remove(ctx, s.at("new/big"), none))
	s.must(c.CopyIn(ctx, []string{local + "/e/."}, s.at("new/d"), none))
	treetest.Holds(t, s.Dir+"/new/d", "a=A", "s/b=B", "s/c=C", "link->a", "twin=A", "empty/")
	s.must(
		c.CopyIn(
			ctx,
			[]string{local + "/e/."},
			s.at("new/d"),
			client.Options{Replace: true, Owner: &copywork.Owner{UID: 7, GID: 8}},
		),
	)
	s.must(c.Move(ctx, s.at("new/d"), s.Path+"/moved/d", none))
	s.must(c.Remove(ctx, s.at("new"), client.Options{Recursive: true}))
	treetest.Holds(t, s.Dir, "moved/d/s/c=C")
	s.ownedBy(
		"moved/d/s/c",
		copywork.Owner{UID: 7, GID: 8},
		copywork.Owner{UID: s.OnHost.UID - s.Owner.UID + 7, GID: s.OnHost.GID - s.Owner.GID + 8},
	)

	s.must(c.SyncIn(ctx, local+"/d/s", s.at("moved"), client.Options{Delete: true}))
	s.must(c.SyncOut(ctx, s.at("moved"), local+"/e", client.Options{Delete: true}))
	treetest.Holds(t, local+"/e", "b=B")
	s.ownedBy("moved/b", s.Owner, s.OnHost)
}

func (s Subject) ownedBy(rel string, inGuest, onHost copywork.Owner) {
	s.t.Helper()
	entry, err := s.Client.Stat(s.t.Context(), s.at(rel))
	var st syscall.Stat_t
	testkit.Must(s.t, errors.Join(err, syscall.Lstat(s.Dir+"/"+rel, &st)))
	rig.Equal(s.t, "the owner of "+rel, copywork.Owner{UID: entry.UID, GID: entry.GID}, inGuest)
	rig.Equal(s.t, "the owner on the host of "+rel, copywork.Owner{UID: st.Uid, GID: st.Gid}, onHost)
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
func (s Subject) hostile() {
	host := hostile.NewHost(s.t)
	for i, tree := range slices.Concat(hostile.Ordinary(), hostile.Privileged()) {
		// The host can give no hard link or mount to a container's own filesystems.
		if s.OwnDisk && (tree.Kind != hostile.Link || tree.Name == hostile.SharedLink.Name) {
			continue
		}
		for j, op := range operations(s.t, s.followLinks) {
			dir := fmt.Sprintf("%d-%d", i, j)
			s.asGuest(func() { tree.Plant(s.t, host, s.Dir+"/"+dir+"/dir") })
			var out strings.Builder
			err := op.do(s.t.Context(), s.Client, s.at(dir+"/dir"), &out)
			want := op.want[tree.Kind]
			if op.name == "write" && tree.Name == "link that stays inside" {
				want = copywork.Symlink // a link to one of the sandbox's directories is not replaced
			}
			if s.followLinks && tree.Kind == hostile.Link && op.name != "walk" && op.name != "remove" {
				// Where the link leads depends on the source, and on what earlier operations have made there.
				if errors.Is(err, copywork.Internal) || tree.Loops && !errors.Is(err, copywork.Symlink) {
					s.t.Errorf("%s on a %s: %v", op.name, tree.Name, err)
				}
			} else if want == "" && err != nil || want != "" && !errors.Is(err, want) {
				s.t.Errorf("%s on a %s: %v, want %q", op.name, tree.Name, err, want)
			}
			host.Untouched(s.t, out.String())
		}
	}
}

// race runs the operations while a program inside the sandbox swaps links in and out.
func (s Subject) race() {
	t, host := s.t, hostile.NewHost(s.t)
	s.must(s.Client.WriteFile(t.Context(), s.at("dir/dir/file"), strings.NewReader("own"), client.Options{}))
	swapper := rig.Launch(t, s.Guest("swap", s.Inside, host.Dir))
	testkit.Eventually(t, "the swapper runs", func() bool { return swapper.Stdout() != "" || swapper.Exited() })
	// A copier that looks and then reads must lose, or the race shows nothing.
	testkit.Eventually(t, "a naive copier is caught", func() bool {
		_ = hostile.Naive()[0].Attempt(s.Dir, func() {})
		return len(host.Touched()) > 0
	})
	const attempts = 60
	var won, lost int
	ops := operations(t, s.followLinks)[1:5]
	for deadline := time.Now().Add(testkit.Patience); won+lost < attempts || won == 0 || lost == 0; {
		var out strings.Builder
		if err := ops[(won+lost)%len(ops)].do(t.Context(), s.Client, s.at("dir/dir"), &out); err == nil {
			won++
		} else if lost++; errors.Is(err, copywork.Internal) {
			t.Errorf("a swap is reported as something else: %v", err)
		}
		if host.Untouched(t, out.String()); t.Failed() || time.Now().After(deadline) {
			t.Fatalf("%d attempts succeeded and %d failed", won, lost)
		}
	}
	s.must(s.Client.Mkdir(t.Context(), s.at("stop"), client.Options{}))
	swapper.Wait().OK()
}

// asGuest makes files under the ids of the sandbox's user, where the filesystem knows no others.
func (s Subject) asGuest(do func()) {
	if s.OwnDisk {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_, _ = syscall.Setfsgid(int(s.OnHost.GID)), syscall.Setfsuid(int(s.OnHost.UID))
		defer func() { _, _ = syscall.Setfsuid(0), syscall.Setfsgid(0) }()
	}
	do()
}
