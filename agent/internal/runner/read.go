package runner

import (
	"cmp"
	"context"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/tree/dirsync"
	"example.com/sluice/internal/tree/listing"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/tree/readfile"
)

// A producer describes and writes the output of a read. It runs inside the fence. It is called again if the output
// has to be sent from the start, so each call takes a fresh receipt from [run.job].
type producer func(ctx context.Context, r *run, w output) error

// output is where a producer writes. Describe comes before the first Write.
type output interface {
	io.Writer
	Describe(copywork.Shape)
}

// reading returns the run function of an operation that changes nothing and has an output.
func reading(produce producer) runFunc {
	return func(r *run, ctx context.Context) error { return r.read(ctx, produce) }
}

func (r *run) read(ctx context.Context, produce producer) error {
	end, err := r.beginRead(ctx)
	if err != nil {
		return err
	}
	defer end()
	window, release := r.readReplays.window(maxFullReadReplays)
	defer release()
	sender := blob.Sender{Sink: r.Output, Policy: r.Policy, Writer: "agent", Run: r.Task.Run, Window: window}
	output, err := sender.Send(ctx, func(w *blob.Writer) error {
		if err := r.readWhole(ctx, func() error { return produce(ctx, r, w) }); err != nil {
			return err
		}
		crash.At("agent.read")
		return r.stillThere()
	})
	if err != nil {
		return err
	}
	crash.At("agent.sent")
	r.result.Output = output
	r.result.Receipt.SHA256 = cmp.Or(r.result.Receipt.SHA256, output.SHA256)
	return nil
}

func sendCopy(ctx context.Context, r *run, w output) error {
	req := r.Work.Request
	item := pack.Item{Volume: r.volume, Path: req.Path}
	if req.Selection.Named {
		item.Name = r.typedPath.Base()
	}
	src, err := pack.Open(ctx, req.Selection, item)
	if err != nil {
		return err
	}
	defer src.Close()
	w.Describe(src.Shape)
	return src.Send(ctx, r.job(), w)
}

// openFile opens the one file of a copy out that is served live.
func openFile(ctx context.Context, r *run) (opened, error) {
	if r.Work.Request.Read.Follow {
		return readfile.OpenFollow(r.volume, r.Work.Request, r.Live.MaxScanBytes)
	}
	return readfile.Open(ctx, r.volume, r.Work.Request, r.Live.MaxScanBytes)
}

// sendWanted sends the files that the caller of a sync has asked for.
func sendWanted(ctx context.Context, r *run, w output) error {
	src, err := dirsync.OpenWanted(ctx, r.volume, r.Work.Request)
	if err != nil {
		return err
	}
	defer src.Close()
	w.Describe(src.Shape)
	return src.Send(ctx, r.job(), w)
}

func sendStat(ctx context.Context, r *run, w output) error {
	stat, err := listing.OpenStat(ctx, r.volume, r.Work.Request)
	if err != nil {
		return err
	}
	defer stat.Close()
	w.Describe(copywork.Shape{Format: copywork.FormatEntries})
	return stat.Write(ctx, r.job(), w)
}

func openStat(ctx context.Context, r *run) (opened, error) {
	return listing.OpenStat(ctx, r.volume, r.Work.Request)
}

func statDepth(copywork.Request) (depth int, shallow bool) { return 0, true }

func sendListing(ctx context.Context, r *run, w output) error {
	w.Describe(copywork.Shape{Format: copywork.FormatEntries})
	return listing.List(ctx, r.volume, r.job(), r.Work.Request, w)
}

func listingDepth(req copywork.Request) (depth int, shallow bool) {
	if req.Recursive || req.Selection.MaxDepth > 1 {
		return 0, false
	}
	return 1, true
}

func sendIndex(ctx context.Context, r *run, w output) error {
	req := r.Work.Request
	// Outside its mounts, a stopped container shows only the directories that lead to them. A sync would take an
	// index of those directories for the whole tree.
	if r.sandbox.Root == nil && r.sandbox.MountOf(req.Path) == nil {
		return errPassage
	}
	w.Describe(dirsync.IndexShape)
	return dirsync.WriteIndex(ctx, r.volume, r.job(), req, w)
}

// indexesDestination reports whether an index is of a sync's destination, rather than of its source, which must be a
// directory. The index of a destination must show what the sync can then change, and no more.
func indexesDestination(req copywork.Request) bool { return !req.Selection.Directory }
