package httpapi

import (
	"net/http"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/wire"
)

// followFile sends a file's bytes, and then what is appended to it, until the caller leaves. A caller that accepts
// lines of JSON gets each chunk with the cursor from which it can resume.
func (a *API) followFile(c *call, req copywork.Request) error {
	if !req.Condition.IsZero() || req.Read.IfRange != "" {
		c.reject(invalid("follow=true cannot be combined with If-Match, If-None-Match or If-Range"))
	}
	wantsLines := slices.ContainsFunc(listHeader(c.r.Header, "Accept"), func(member string) bool {
		mediaType, _, _ := strings.Cut(member, ";")
		return strings.EqualFold(strings.TrimSpace(mediaType), wire.JSONLines)
	})
	request := broker.LiveRequest{Request: req, Format: copywork.FormatLines, Endless: true}
	return a.live(c, request, func(read *broker.LiveRead) error {
		if wantsLines {
			return relayLines(c, read, isValidChunk)
		}
		return sendFollowedBytes(c, read)
	})
}

func isValidChunk(chunk copywork.Chunk) bool {
	events := []copywork.EventType{"", copywork.EventReady, copywork.EventTruncated, copywork.EventRotated}
	return slices.Contains(events, chunk.Event)
}

// sendFollowedBytes has no way to say why it ends, so it always ends by aborting the connection.
func sendFollowedBytes(c *call, read *broker.LiveRead) error {
	describeOutput(c.w.Header(), read.Work, "live", copywork.Shape{Format: copywork.FormatFile})
	c.start(http.StatusOK)
	defer c.sending.interruptOn(c.ctx)()
	chunks := newLineReader[copywork.Chunk](read, maxEntryLine)
	for {
		chunk, _, err := chunks.next(c.ctx)
		if err == nil {
			err = c.writeAndFlush(chunk.Data)
		}
		if err != nil {
			return err
		}
	}
}
