package client

import (
	"context"
	"net/http"

	"example.com/sluice/copywork"
)

// FollowOptions adjusts Follow.
type FollowOptions struct {
	// Span says where to start, and must reach the end of the file. The zero Span starts at the first byte.
	Span copywork.Span
	// Cursor, if set, is that of a chunk from an earlier Follow. This one then goes on after that chunk.
	Cursor      string
	FollowLinks bool
}

// Follow passes the bytes of the file src to visit, and then what is appended to it, as tail -F does. A chunk has bytes,
// or says that the file was truncated or rotated. Across a broken connection, or a restart of the hub or the agent,
// it resumes at its offset. It misses bytes only of a file that was deleted, moved away or rotated twice meanwhile.
// Follow returns when ctx ends, the sandbox has gone, or visit returns an error, which is returned as it is.
func (c *Client) Follow(ctx context.Context, src Remote, opts FollowOptions, visit func(copywork.Chunk) error) error {
	read := copywork.Read{Span: opts.Span, Follow: true, Cursor: opts.Cursor}
	l, err := c.liveCallAt(
		src,
		"/file",
		copywork.Request{Kind: copywork.KindOut, FollowLinks: opts.FollowLinks, Read: read},
	)
	if err != nil {
		return err
	}
	query := l.request.query
	setFlag(query, "follow", true)
	l.request.header = http.Header{}
	setSpan(query, l.request.header, opts.Span)
	if opts.Cursor != "" {
		query.Set("cursor", opts.Cursor)
	}
	ready := false
	return endlessly(ctx, l, func(chunk copywork.Chunk) error {
		if chunk.Cursor != "" {
			query.Set("cursor", chunk.Cursor)
		}
		if chunk.Event == copywork.EventReady && ready {
			return nil
		}
		ready = true
		return visit(chunk)
	})
}
