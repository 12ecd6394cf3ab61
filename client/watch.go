package client

import (
	"context"

	"example.com/sluice/copywork"
)

// WatchOptions adjusts Watch.
type WatchOptions struct {
	Filter
	FollowLinks bool
}

// Watch calls visit for each change below the directory dir. The first event is [copywork.EventReady]. Whenever
// changes may have been missed, as across a broken connection, the event is [copywork.EventOverflow]. Watch returns
// when ctx ends, the directory or its sandbox has gone, or visit returns an error, which is returned as it is.
func (c *Client) Watch(ctx context.Context, dir Remote, opts WatchOptions, visit func(copywork.Event) error) error {
	selection, err := opts.selection()
	if err != nil {
		return err
	}
	req := copywork.Request{Kind: copywork.KindWatch, Selection: selection, FollowLinks: opts.FollowLinks}
	l, err := c.liveCallAt(dir, "/watch", req)
	if err != nil {
		return err
	}
	ready := false
	return endlessly(ctx, l, func(event copywork.Event) error {
		if event.Type == copywork.EventReady && ready {
			event.Type = copywork.EventOverflow
		}
		ready = true
		return visit(event)
	})
}
