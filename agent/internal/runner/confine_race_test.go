package runner

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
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
	"example.com/sluice/internal/tree/listing"
	"example.com/sluice/internal/tree/pack"
)

const (
	racedID      = "raced"
	racedStaging = copywork.StagingPrefix + racedID
)

// racer runs the tree engine over guestfs, as a work does.
type racer struct {
	tree.Volume
	job         tree.Job
	followLinks bool
}

// resolve returns the racer and the request with which a work would go on after following its links.
func (r racer) resolve(req copywork.Request) (racer, copywork.Request, error) {
	if !r.followLinks {
		return r, req, nil
	}
	h := handlers[req.Kind]
	res, err := resolveRequest(r.Volume, req, h.keepsLastName)
	if err != nil {
		return r, req, err
	}
	req = res.Apply(req)
	r.Root, err = newOwnerRule(h, req, res).restrict(r.Root)
	return r, req, err
}

func racedPath(s string) copywork.Path {
	path, _ := copywork.ParsePath(s)
	return path
}

func (r racer) send(path string, sel copywork.Selection) error {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindOut, Path: racedPath(path)})
	if err != nil {
		return err
	}
	src, err := pack.Open(context.Background(), sel, pack.Item{Volume: r.Volume, Path: req.Path})
	if err != nil {
		return err
	}
	defer src.Close()
	return src.Send(context.Background(), r.job, io.Discard)
}

func (r racer) receive(path string, format copywork.Format, replace bool, blob []byte) error {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindIn, Path: racedPath(path)})
	if err != nil {
		return err
	}
	placement := copywork.Placement{Replace: replace, NoFsync: true}
	staged, err := change.Stage(
		context.Background(),
		r.Volume,
		r.job,
		req.Path,
		placement,
		copywork.Shape{Format: format, ModTime: time.Unix(1, 0)},
		bytes.NewReader(blob),
	)
	if err != nil {
		return err
	}
	plan, err := staged.Plan(context.Background())
	if err != nil {
		staged.Discard()
		return err
	}
	staged.Close()
	return r.publish(plan)
}

func (r racer) edit(kind copywork.Kind, path, to string) error {
	req := copywork.Request{
		Kind:      kind,
		Path:      racedPath(path),
		To:        racedPath(to),
		Recursive: true,
		Placement: copywork.Placement{NoFsync: true},
	}
	r, req, err := r.resolve(req)
	if err != nil {
		return err
	}
	planners := map[copywork.Kind]func(context.Context, tree.Volume, tree.Job, copywork.Request) (change.Plan, error){
		copywork.KindRemove: change.PlanRemove,
		copywork.KindMove:   change.PlanMove,
		copywork.KindMkdir:  change.PlanMkdir,
	}
	plan, err := planners[kind](context.Background(), r.Volume, r.job, req)
	if err != nil {
		return err
	}
	return r.publish(plan)
}

func (r racer) publish(plan change.Plan) error {
	err := change.Publish(r.Volume, plan, r.job.Receipt, false)
	return cmp.Or(err, change.Finish(r.Volume, plan, err == nil))
}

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

func swapsOf(paths string, trees ...hostile.Tree) (swaps []hostile.Swap) {
	for _, path := range strings.Fields(paths) {
		for _, planted := range trees {
			swaps = append(swaps, hostile.Swap{Path: path, Tree: planted})
		}
	}
	return swaps
}

// races has two races for each thing that a work does to a sandbox: one that follows links, and one that does not.
func races(t testing.TB) []hostile.Race { return append(racesOf(t, false), racesOf(t, true)...) }

func racesOf(t testing.TB, followLinks bool) []hostile.Race {
	limits, err := tree.Limits{FreeFloor: new(config.Size(0))}.WithDefaults()
	testkit.Must(t, err)
	owner := &copywork.Owner{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	race := func(name, dirs, files string, do func(racer) error) hostile.Race {
		if followLinks {
			name += ", following links"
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
				_ = change.Sweep(
					r.Volume,
					racedID,
					racedPath("/dir/dir"),
				) // the guest put a staging name back, and the next attempt needs it
			}
			if errors.Is(err, copywork.Internal) || errors.Is(err, copywork.MountBoundary) {
				t.Fatalf("%s: the guest's swap is reported as something else: %v", name, err)
			}
			return err
		}}
	}
	const parents, staging = "dir dir/dir ", " dir/dir/" + racedStaging
	archive := racedTar(t)
	return []hostile.Race{
		race("read", parents, "dir/dir/file", func(r racer) error { return r.send("/dir/dir/file", copywork.Selection{}) }),
		race("write", parents, "dir/dir/file"+staging, func(r racer) error {
			return r.receive("/dir/dir/file", copywork.FormatFile, false, []byte("new"))
		}),
		race("make parents", parents+"dir/dir/new"+staging+"-parent", "", func(r racer) error {
			return cmp.Or(r.edit(copywork.KindMkdir, "/dir/dir/new/dir", ""), r.edit(copywork.KindRemove, "/dir/dir/new", ""))
		}),
		race(
			"walk",
			parents+"dir/dir/dir",
			"dir/dir/file dir/dir/link",
			func(r racer) error { return r.send("/dir", copywork.Selection{}) },
		),
		race("list", parents+"dir/dir/dir", "dir/dir/link", func(r racer) error {
			r, req, err := r.resolve(copywork.Request{Kind: copywork.KindList, Path: racedPath("/dir"), Recursive: true})
			if err != nil {
				return err
			}
			return listing.List(context.Background(), r.Volume, r.job, req, io.Discard)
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
