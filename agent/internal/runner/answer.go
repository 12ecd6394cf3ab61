package runner

import (
	"cmp"
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/tree/dirsync"
	"example.com/sluice/internal/tree/listing"
	"example.com/sluice/internal/tree/pack"
)

const (
	// replayChunks covers what the link's flow control lets be in flight.
	replayChunks = 8
	// maxFullReplays is how many reads at once keep that much. To bound the agent's memory, any others keep
	// shortReplayChunks, and so are more likely to start over after a cut.
	maxFullReplays    = 16
	shortReplayChunks = 3
)

// replayWindow returns how many chunks a read may keep for sending again, until it calls release.
func (r *Runner) replayWindow() (chunks int, release func()) {
	if r.fullReplays.Add(1) > maxFullReplays {
		r.fullReplays.Add(-1)
		return shortReplayChunks, func() {}
	}
	return replayChunks, func() { r.fullReplays.Add(-1) }
}

// answer runs a copy or sync out, a stat, a listing or an index.
func (r *run) answer(ctx context.Context) error {
	end, err := r.beginRead(ctx)
	if err != nil {
		return err
	}
	defer end()
	window, release := r.replayWindow()
	defer release()
	sender := blob.Sender{Sink: r.Output, Policy: r.Policy, Writer: "agent", Run: r.Task.Run, Window: window}
	output, err := sender.Send(ctx, func(w *blob.Writer) error {
		if err := r.readWhole(ctx, func() error { return r.produce(ctx, w) }); err != nil {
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

func (r *run) produce(ctx context.Context, w *blob.Writer) error {
	req := r.Work.Request
	switch req.Kind {
	case copywork.KindStat:
		w.Describe(copywork.Shape{Format: copywork.FormatEntries})
		return listing.Stat(ctx, r.volume, r.job(), req, w)
	case copywork.KindList:
		w.Describe(copywork.Shape{Format: copywork.FormatEntries})
		return listing.List(ctx, r.volume, r.job(), req, w)
	case copywork.KindIndex:
		// What only leads to the mounts of a stopped container would pass for a whole listing.
		if r.sandbox.Root == nil && r.sandbox.MountOf(req.Path) == nil {
			return errPassage
		}
		w.Describe(dirsync.IndexShape)
		return dirsync.WriteIndex(ctx, r.volume, r.job(), req, w)
	}
	src, err := r.open(ctx, req)
	if err != nil {
		return err
	}
	defer src.Close()
	w.Describe(src.Shape)
	return src.Send(ctx, r.job(), w)
}

func (r *run) open(ctx context.Context, req copywork.Request) (*pack.Source, error) {
	if req.Kind == copywork.KindSyncOut {
		return dirsync.OpenWanted(ctx, r.volume, req)
	}
	item := pack.Item{Volume: r.volume, Path: req.Path}
	if req.Selection.Named {
		item.Name = req.Path.Base()
	}
	return pack.Open(ctx, req.Selection, item)
}
