package runner

// This file has the operations that the races in confine_race_test.go run against a hostile guest.

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"time"

	"example.com/sluice/agent/internal/watch"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/dirsync"
	"example.com/sluice/internal/tree/listing"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/tree/readfile"
	"example.com/sluice/internal/tree/search"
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

func (r racer) send(path string) error {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindOut, Path: racedPath(path)})
	if err != nil {
		return err
	}
	src, err := pack.Open(context.Background(), copywork.Selection{}, pack.Item{Volume: r.Volume, Path: req.Path})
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
	return r.commit(staged)
}

// receiveDeltas applies the tar of a sync in, whose files are rebuilt from those in the sandbox.
func (r racer) receiveDeltas(path string, blob []byte) error {
	r, req, err := r.resolve(copywork.Request{
		Kind:      copywork.KindSyncIn,
		Path:      racedPath(path),
		Placement: copywork.Placement{NoFsync: true},
		Sync:      copywork.Sync{Delta: true},
	})
	if err != nil {
		return err
	}
	shape := copywork.Shape{Format: copywork.FormatTar}
	staged, err := dirsync.StageIn(context.Background(), r.Volume, r.job, req, shape, bytes.NewReader(blob))
	if err != nil {
		return err
	}
	return r.commit(staged)
}

func (r racer) commit(staged *change.Staged) error {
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

func (r racer) list(path string) error {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindList, Path: racedPath(path), Recursive: true})
	if err != nil {
		return err
	}
	return listing.List(context.Background(), r.Volume, r.job, req, io.Discard)
}

// listBlocks makes the index from which a sync plans its deltas.
func (r racer) listBlocks(path string) error {
	r, req, err := r.resolve(copywork.Request{
		Kind:      copywork.KindIndex,
		Path:      racedPath(path),
		Selection: copywork.Selection{Directory: true},
		Sync:      copywork.Sync{BlockSize: delta.BlockSizeFor(0), Checksum: true},
	})
	if err != nil {
		return err
	}
	_, err = dirsync.Scan(context.Background(), r.Volume, req, nil)
	return err
}

func (r racer) readLive(path string) error {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindOut, Path: racedPath(path)})
	if err != nil {
		return err
	}
	const maxScan = 1 << 20
	file, err := readfile.Open(context.Background(), r.Volume, req, maxScan)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Send(context.Background(), r.job, discardingOutput{})
}

func (r racer) search(path string) error {
	r, req, err := r.resolve(copywork.Request{
		Kind:   copywork.KindSearch,
		Path:   racedPath(path),
		Search: copywork.Search{Pattern: "host", Fixed: true},
	})
	if err != nil {
		return err
	}
	s, err := search.Open(r.Volume, req, search.Limits{Timeout: time.Minute, Matches: 100, LineBytes: 100, Bytes: 1 << 20})
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Send(context.Background(), r.job, discardingOutput{})
}

// watch watches path until it has handled one batch of events. The function cause must make at least one such event.
func (r racer) watch(path string, cause func() error) error {
	r, req, err := r.resolve(copywork.Request{Kind: copywork.KindWatch, Path: racedPath(path)})
	if err != nil {
		return err
	}
	w, err := watch.Open(watch.Config{
		Volume:     r.Volume,
		Request:    req,
		Add:        addWatch,
		Quota:      new(watch.Quota),
		MaxWatches: 100,
	})
	if err != nil {
		return err
	}
	defer w.Close()
	out := &watchOutput{cause: cause}
	if err := w.Send(context.Background(), r.job, out); out.flushes < 2 {
		return err
	}
	return nil
}

type discardingOutput struct{}

func (discardingOutput) Begin(live.Head)             {}
func (discardingOutput) Write(p []byte) (int, error) { return len(p), nil }
func (discardingOutput) Flush() error                { return nil }

// watchOutput causes an event once the watch is ready, and ends the watch after the next batch of events.
type watchOutput struct {
	discardingOutput
	cause   func() error
	flushes int
}

func (o *watchOutput) Flush() error {
	o.flushes++
	if o.flushes == 1 {
		return o.cause()
	}
	return context.Canceled
}
