package runner

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/delta"
)

func racedTar(t testing.TB) []byte {
	var blob bytes.Buffer
	w := tar.NewWriter(&blob)
	for _, hdr := range []tar.Header{
		{Name: "dir/file", Typeflag: tar.TypeReg},
		{Name: "file", Typeflag: tar.TypeLink, Linkname: "dir/file"},
		{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "file"},
	} {
		hdr.Mode, hdr.ModTime = 0o600, time.Unix(1, 0)
		testkit.Must(t, w.WriteHeader(&hdr))
	}
	testkit.Must(t, w.Close())
	return blob.Bytes()
}

// racedDelta returns the tar of a sync in that rebuilds "file" from the whole of the guest's own.
func racedDelta(t testing.TB) []byte {
	size := int64(len(hostile.GuestContent))
	patch := delta.Patch{
		Size:   size,
		SHA256: sha256.Sum256([]byte(hostile.GuestContent)),
		Pieces: []delta.Piece{{Size: size}},
	}
	var blob bytes.Buffer
	w := tar.NewWriter(&blob)
	hdr := tar.Header{Name: "file", Typeflag: delta.TarType, Mode: 0o600, Size: patch.EncodedSize()}
	testkit.Must(t, w.WriteHeader(&hdr))
	testkit.Must(t, patch.Send(t.Context(), tree.Job{}, w, nil))
	testkit.Must(t, w.Close())
	return blob.Bytes()
}

func swapsOf(paths string, trees ...hostile.Tree) (swaps []hostile.Swap) {
	for _, path := range strings.Fields(paths) {
		for _, planted := range trees {
			swaps = append(swaps, hostile.Swap{Path: path, Tree: planted})
		}
	}
	return swaps
}

// followingLinks ends the name of a race in which the work follows links.
const followingLinks = ", following links"

// races has two races for each thing that a work does to a sandbox: one that follows links, and one that does not.
func races(t testing.TB) []hostile.Race { return append(racesOf(t, false), racesOf(t, true)...) }

func racesOf(t testing.TB, followLinks bool) []hostile.Race {
	limits, err := tree.Limits{FreeFloor: new(config.Size(0))}.WithDefaults()
	testkit.Must(t, err)
	owner := &copywork.Owner{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	race := func(name, dirs, files string, do func(racer) error) hostile.Race {
		if followLinks {
			name += followingLinks
		}
		swaps := append(
			swapsOf(dirs, hostile.LinkToDir),
			swapsOf(files, hostile.LinkToFile, hostile.FIFO, hostile.SharedFile)...)
		return hostile.Race{Name: name, Swaps: swaps, Attempt: func(root string, step func()) error {
			dir, err := guestfs.OpenRoot(root)
			testkit.Must(t, err)
			defer dir.Close()
			r := racer{
				tree.Volume{Root: &steppingDir{guestDir{dir}, step}, Owner: owner, Limits: limits},
				tree.Job{ID: racedID, Receipt: &copywork.Receipt{}},
				followLinks,
			}
			if err = do(r); errors.Is(err, copywork.Conflict) {
				// The guest has put a staging name back, and the next attempt needs that name.
				_ = change.Sweep(r.Volume, racedID, racedPath("/dir/dir"))
			}
			if errors.Is(err, copywork.Internal) || errors.Is(err, copywork.MountBoundary) {
				t.Fatalf("%s: the guest's swap is reported as something else: %v", name, err)
			}
			return err
		}}
	}
	const parents, staging = "dir dir/dir ", " dir/dir/" + racedStaging
	archive := racedTar(t)
	deltas := racedDelta(t)
	return []hostile.Race{
		race("read", parents, "dir/dir/file", func(r racer) error { return r.send("/dir/dir/file") }),
		race("write", parents, "dir/dir/file"+staging, func(r racer) error {
			return r.receive("/dir/dir/file", copywork.FormatFile, false, []byte("new"))
		}),
		race("make parents", parents+"dir/dir/new"+staging+"-parent", "", func(r racer) error {
			return cmp.Or(r.edit(copywork.KindMkdir, "/dir/dir/new/dir", ""), r.edit(copywork.KindRemove, "/dir/dir/new", ""))
		}),
		race("walk", parents+"dir/dir/dir", "dir/dir/file dir/dir/link", func(r racer) error { return r.send("/dir") }),
		race("list", parents+"dir/dir/dir", "dir/dir/link", func(r racer) error { return r.list("/dir") }),
		race("read live", parents, "dir/dir/file dir/dir/link", func(r racer) error {
			if r.followLinks {
				return r.readLive("/dir/dir/link")
			}
			return r.readLive("/dir/dir/file")
		}),
		race("search", parents+"dir/dir/dir", "dir/dir/file", func(r racer) error { return r.search("/dir") }),
		race("watch", parents+"dir/dir/dir", "", func(r racer) error {
			dir, err := r.OpenDir(racedPath("/dir"))
			if err != nil {
				return err
			}
			defer r.Release(dir)
			defer func() { _ = dir.RemoveDir("new") }() // It is missing if the watch failed early.
			return r.watch("/dir", func() error { return dir.Mkdir("new", 0o700) })
		}),
		race("list blocks", parents+"dir/dir/dir", "dir/dir/file", func(r racer) error { return r.listBlocks("/dir") }),
		race("apply a delta", parents+staging, "dir/dir/file", func(r racer) error {
			return r.receiveDeltas("/dir/dir", deltas)
		}),
		race(
			"merge",
			"dir/dir dir/dir/dir"+staging,
			"dir/dir/file",
			func(r racer) error { return r.receive("/dir/dir", copywork.FormatTar, false, archive) },
		),
		race(
			"replace",
			"dir/dir/dir"+staging,
			"",
			func(r racer) error { return r.receive("/dir/dir/dir", copywork.FormatTar, true, archive) },
		),
		race("move", parents+"dir/dir/dir", "", func(r racer) error {
			return cmp.Or(
				r.edit(copywork.KindMove, "/dir/dir/file", "/dir/dir/dir/moved"),
				r.edit(copywork.KindMove, "/dir/dir/dir/moved", "/dir/dir/file"),
			)
		}),
	}
}

func TestNoEscapeAtAnyStepOfAWork(t *testing.T) {
	host := hostile.NewHost(t)
	for _, race := range races(t) {
		f := host.Interleave(t, race, 1)
		t.Logf("%s: %v", race.Name, f)
		if f.Escapes > 0 || f.Failed == 0 || f.Failed == f.Attempts {
			t.Errorf("%s: want no escape, and both outcomes: %v", race.Name, f)
		}
	}
}

func TestNoEscapeByForce(t *testing.T) {
	host := hostile.NewHost(t)
	for _, race := range races(t) {
		force(t, host, race, 300)
	}
}

// force goes on beyond attempts until the guest has both won and lost some.
func force(t *testing.T, host *hostile.Host, race hostile.Race, attempts int) hostile.Figures {
	const seed, maxExtra = 1, 200_000
	contested := func(f hostile.Figures) bool { return f.Failed > 0 && f.Failed < f.Attempts }
	f := host.Force(t, race, seed, func(f hostile.Figures) bool {
		return f.Attempts >= attempts && contested(f) || f.Attempts >= attempts+maxExtra
	})
	t.Logf("%s: %v", race.Name, f)
	if f.Escapes > 0 || !contested(f) {
		t.Errorf("%s: want no escape, and both outcomes: %v", race.Name, f)
	}
	return f
}
