package runner

import (
	"context"
	"errors"

	"example.com/sluice/agent/internal/watch"
	"example.com/sluice/internal/tree"
)

func openWatch(_ context.Context, r *run) (opened, error) {
	// The watch's own error would name the first directory that is missing, which may lie above the path limits.
	if req := r.Work.Request; len(req.Within) > 0 {
		if _, err := r.volume.Find(req.Path); err != nil {
			return nil, r.volume.Wrap("watch", req.Path, err)
		}
	}
	return watch.Open(watch.Config{
		Volume:      r.volume,
		Request:     r.Work.Request,
		Add:         addWatch,
		Quota:       &r.watches,
		Incarnation: r.sandbox.Incarnation,
		MaxWatches:  r.Live.MaxWatches,
	})
}

func addWatch(dir tree.Dir, inotify int, events uint32) (int, error) {
	handle, err := handleOf(dir)
	if errors.Is(err, errPassage) {
		return watch.Unchanging, nil
	}
	return handle.Watch(inotify, events)
}
