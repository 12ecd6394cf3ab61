package client

import (
	"context"

	"example.com/sluice/copywork"
)

// Stat describes one path. For a symlink, it describes the link.
func (c *Client) Stat(ctx context.Context, path Remote) (entry copywork.Entry, err error) {
	return c.StatWith(ctx, path, StatOptions{})
}

// StatOptions adjusts StatWith.
type StatOptions struct {
	// FollowLinks describes what the path leads to. The entry's Path is then the link-free path.
	FollowLinks bool
	// Digest fills in the entry's SHA256. The path must be a regular file, which its agent then reads.
	Digest bool
}

// StatWith is Stat with options.
func (c *Client) StatWith(ctx context.Context, path Remote, opts StatOptions) (copywork.Entry, error) {
	l, err := c.liveCallAt(path, "/stat", copywork.Request{Kind: copywork.KindStat, FollowLinks: opts.FollowLinks})
	if err != nil {
		return copywork.Entry{}, err
	}
	setFlag(l.request.query, "digest", opts.Digest)
	entry, err := getJSON[copywork.Entry](ctx, l)
	if err == nil && entry.Path == "" {
		err = errBadListing
	}
	return entry, err
}
