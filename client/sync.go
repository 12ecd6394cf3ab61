package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/dirsync"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/wire"
)

// SyncIn makes the contents of the guest's directory dst match those of the local
// directory src, by the rules of sluice sync. The receipt counts what was sent and deleted.
func (c *Client) SyncIn(ctx context.Context, src string, dst Remote, opts Options) (copywork.Receipt, error) {
	s, err := c.newSyncer("SyncIn", copywork.KindSyncIn, src, dst, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	return s.run(ctx, s.indexAll)
}

// SyncOut is SyncIn from a guest's directory to a local one. It takes neither an ID nor Detach,
// since what it asks for depends on what the local directory holds at the time.
func (c *Client) SyncOut(ctx context.Context, src Remote, dst string, opts Options) (copywork.Receipt, error) {
	s, err := c.newSyncer("SyncOut", copywork.KindSyncOut, dst, src, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	return s.run(ctx, s.indexAll)
}

// syncer syncs one pair of directories in one direction.
type syncer struct {
	*Client
	// kind is that of the work which carries the changes.
	kind      copywork.Kind
	localDir  string
	remote    Remote
	guestPath copywork.Path
	opts      Options
	rules     dirsync.Rules
	// observer, if set, follows each listing of the local directory that is compared.
	observer dirsync.Observer
}

func (c *Client) newSyncer(
	method string,
	kind copywork.Kind,
	localDir string,
	remote Remote,
	opts Options,
) (*syncer, error) {
	guest, pathErr := remote.parse()
	sel, selErr := opts.selection()
	s := &syncer{Client: c, kind: kind, localDir: localDir, remote: remote, guestPath: guest.Path, opts: opts}
	s.rules = dirsync.Rules{
		Selection:  sel,
		Sync:       copywork.Sync{Checksum: opts.Checksum, Delete: opts.Delete},
		Update:     opts.Update,
		DryRun:     opts.DryRun,
		GuardLinks: !s.isIn() && !opts.UnsafeLinks,
		Windows:    !s.isIn() && runtime.GOOS == "windows",
	}
	return s, cmp.Or(opts.check(method), pathErr, selErr)
}

func (s *syncer) isIn() bool { return s.kind == copywork.KindSyncIn }

// openLocal opens the local side. The caller must close its Root.
func (s *syncer) openLocal() (localTarget, error) {
	if !s.isIn() {
		return s.openTarget(s.localDir, s.opts)
	}
	sources, err := s.openSources([]string{s.localDir})
	if err != nil {
		return localTarget{}, err
	}
	return localTarget{Volume: sources.items[0].Volume, path: sources.items[0].Path}, nil
}

// run compares the two sides as index lists them, and carries the differences.
func (s *syncer) run(
	ctx context.Context,
	index func(context.Context, localTarget) (indexes, error),
) (copywork.Receipt, error) {
	local, err := s.openLocal()
	if err != nil {
		return copywork.Receipt{}, err
	}
	defer local.Root.Close()
	sides, err := index(ctx, local)
	if err != nil {
		return sides.conclude(s.kind, nil, err)
	}
	diff, err := dirsync.Compare(sides.src, sides.dst, s.rules)
	// With an ID or Detach, the caller needs a work to refer to, even if there is nothing to send.
	if err != nil || s.opts.DryRun || diff.Empty() && s.opts.ID == "" && !s.opts.Detach {
		return sides.conclude(s.kind, diff, err)
	}
	if err := s.planDeltas(ctx, local, sides.sandbox(), diff); err != nil {
		return sides.conclude(s.kind, nil, err)
	}
	transfer := s.transferOut
	if s.isIn() {
		transfer = s.transferIn
	}
	r, err := transfer(ctx, local, sides.sandbox(), diff)
	// An old file has changed since its blocks were listed, or a list was false. Nothing was published.
	if diff.HasDeltas() && errors.Is(err, copywork.SourceChanged) {
		diff.DropDeltas()
		return transfer(ctx, local, sides.sandbox(), diff)
	}
	return r, err
}

// planDeltas has both sides list the blocks of the files that have changed. Deltas only save time, so if that fails,
// as it does with an older hub or agent, the files are sent whole. Only a failure that would also stop those is returned.
func (s *syncer) planDeltas(ctx context.Context, local localTarget, sandbox string, diff *dirsync.Diff) error {
	query, mayPay := diff.BlockQuery()
	if !mayPay {
		return nil
	}
	dst := copywork.Request{Sync: query}
	src := dst
	src.Sync.Checksum = true
	blocks, err := s.index(ctx, local, sandbox, src, dst, nil)
	if err == nil {
		diff.PlanDeltas(blocks.src, blocks.dst)
	}
	if ctx.Err() != nil || errors.Is(err, copywork.HubUnreachable) || errors.Is(err, copywork.ProviderOffline) {
		return err
	}
	return nil
}

func (s *syncer) transferIn(
	ctx context.Context,
	local localTarget,
	sandbox string,
	diff *dirsync.Diff,
) (copywork.Receipt, error) {
	u := &upload{
		Client: s.Client,
		submission: wire.Submission{
			Sandbox: sandbox,
			Request: diff.RequestIn(s.guestPath, s.opts.placement(true)),
			Source:  s.opts.sourceDigest(s.localDir),
		},
		opts: s.opts,
	}
	u.produce = func(ctx context.Context, w *blob.Writer, tally *copywork.Receipt) error {
		transfer := diff.Transfer()
		changes, err := transfer.Open(ctx, pack.Item{Volume: local.Volume, Path: local.path})
		if err != nil {
			return err
		}
		defer changes.Close()
		w.Describe(changes.Shape)
		if err := changes.Send(ctx, tree.Job{Receipt: tally, Progress: s.opts.counter(changes.Shape.Size)}, w); err != nil {
			return err
		}
		return transfer.AddSkips(tally)
	}
	r, err := u.run(ctx)
	// Staged work promises that the hub has all its bytes, but a delta also needs the old file, which the guest may yet
	// change. So the client stays until it knows that it need not send the files whole.
	if err == nil && r.State == copywork.StateStaged && diff.HasDeltas() {
		return s.Wait(ctx, r.ID)
	}
	return r, err
}

func (s *syncer) transferOut(
	ctx context.Context,
	local localTarget,
	sandbox string,
	diff *dirsync.Diff,
) (copywork.Receipt, error) {
	var transfer *dirsync.Transfer
	stage := func(job tree.Job, shape copywork.Shape, in io.Reader) (*change.Staged, error) {
		transfer = diff.Transfer()
		job.Progress = s.opts.counter(diff.Receipt.Bytes)
		return transfer.Stage(ctx, local.Volume, job, local.path, s.opts.placement(true), shape, in)
	}
	return local.receive(ctx, stage, func(to consumer) (copywork.Receipt, error) {
		submission := wire.Submission{Sandbox: sandbox, Request: diff.RequestOut(s.guestPath)}
		r, err := s.submitAndRead(ctx, submission, Options{FollowLinks: s.opts.FollowLinks}, to)
		if err != nil {
			return r, err
		}
		return r, transfer.AddSkips(&r)
	})
}
