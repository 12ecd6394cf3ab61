package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

func (a *API) describeFile(c *call, _ describeFileRoute) error { return a.readFile(c) }

func (a *API) getFile(c *call, _ getFileRoute) error { return a.readFile(c) }

// readFile serves a file on the live path. If that path is unavailable, it falls back to a durable copy, unless the
// request has an option that a copy cannot honour.
func (a *API) readFile(c *call) error {
	req := copywork.Request{Kind: copywork.KindOut, Selection: copywork.Selection{Format: copywork.FormatFile}}
	req.Path, req.Selection.Directory = c.path(paramPath)
	req.Condition = c.condition()
	req.Read = c.readOptions()
	if req.Read.Follow {
		return a.followFile(c, req)
	}
	// A copy in the spool has no lines, and no other ETag than its digest.
	isForeignETag := func(etag string) bool { return etag != copywork.AnyETag && !blob.ValidDigest(etag) }
	hasFallback := !req.Read.HeadOnly && req.Read.Span.Unit != copywork.UnitLines && req.Read.Cursor == "" &&
		!slices.ContainsFunc(req.Condition.IfMatch, isForeignETag)
	request := broker.LiveRequest{Request: req, Format: copywork.FormatFile, HasFallback: hasFallback}
	err := a.live(c, request, func(read *broker.LiveRead) error { return sendFile(c, read) })
	if errors.Is(err, broker.ErrUseDurablePath) {
		return a.get(c, req.Path, req.Selection)
	}
	return err
}

// readOptions reads the parameters and headers that choose a part of a file.
func (c *call) readOptions() copywork.Read {
	read := copywork.Read{
		HeadOnly: c.r.Method == http.MethodHead,
		Follow:   c.flag(paramFollow),
		Cursor:   c.query.Get(paramCursor),
	}
	var spans []copywork.Span
	if c.query.Has(paramLines) {
		const want = "FIRST-LAST or FIRST-, counted from 1"
		spans = append(spans, param(c, paramLines, copywork.Span{}, want, func(text string) (copywork.Span, error) {
			return copywork.ParseSpan(copywork.UnitLines, text)
		}))
	}
	if c.query.Has(paramTail) {
		spans = append(spans, copywork.Span{Unit: copywork.UnitLines, Count: c.count(paramTail, 0), FromEnd: true})
	}
	if span, found := c.rangeHeader(); found {
		spans = append(spans, span)
		read.IfRange = c.ifRange()
	}
	if len(spans) > 1 {
		c.reject(invalid("give only one of lines, tail and a Range"))
	}
	if len(spans) > 0 {
		read.Span = spans[0]
	}
	read.Digest = c.digestWanted(read)
	return read
}

// rangeHeader reads a Range of one span of bytes. Like HTTP, it passes over several spans and other units.
func (c *call) rangeHeader() (span copywork.Span, found bool) {
	text, inBytes := strings.CutPrefix(c.r.Header.Get("Range"), "bytes=")
	if !inBytes || strings.Contains(text, ",") {
		return span, false
	}
	span, err := copywork.ParseSpan(copywork.UnitBytes, text)
	c.reject(err)
	return span, true
}

// digestWanted says whether the agent must hash the whole file before it sends any of it.
func (c *call) digestWanted(read copywork.Read) copywork.Digest {
	h := c.r.Header
	switch {
	case read.Follow, read.Span.Unit == copywork.UnitLines, declinesDigest(h):
		return ""
	// HTTP/1.0, which nginx speaks by default, has no trailers.
	case hasHeader(h, "Range"), hasHeader(h, "If-Match"), hasHeader(h, "Want-Repr-Digest"), !c.r.ProtoAtLeast(1, 1):
		return copywork.DigestAlways
	}
	return copywork.DigestIfCheap
}

func declinesDigest(h http.Header) bool {
	return slices.ContainsFunc(listHeader(h, "Want-Repr-Digest"), func(member string) bool {
		return strings.EqualFold(member, "sha-256=0")
	})
}

// sendFile answers with the bytes of a live read.
func sendFile(c *call, read *broker.LiveRead) error {
	head := read.Head
	h := c.w.Header()
	isRange := head.Partial && read.Work.Request.Read.Span.Unit == copywork.UnitBytes
	switch {
	case head.NotModified:
		h.Set("ETag", quoteETag(head.ETag))
		c.start(http.StatusNotModified)
		return nil
	case isRange && head.Length == 0:
		return c.beyondTheEnd(head.Shape.Size)
	}
	describeOutput(h, read.Work, "live", head.Shape)
	h.Set("Accept-Ranges", "bytes")
	h.Set("ETag", quoteETag(head.ETag))
	h.Set(wire.HeaderSpan, fmt.Sprintf("%d+%d", head.Offset, head.Length))
	status := http.StatusOK
	// The receipt has the digest of the bytes that are sent. That is the Repr-Digest, unless they are only a range.
	digest := cmp.Or(head.SHA256, read.Work.Receipt.SHA256)
	if isRange {
		status = http.StatusPartialContent
		digest = head.SHA256
		h.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", head.Offset, head.Offset+head.Length-1, head.Shape.Size))
		setDigest(h, "Content-Digest", read.Work.Receipt.SHA256)
	}
	setDigest(h, wire.HeaderDigest, digest)
	hasTrailer := digest == "" && !isRange && c.r.Method == http.MethodGet && c.r.ProtoAtLeast(1, 1) &&
		!declinesDigest(c.r.Header)
	if hasTrailer {
		h.Set("Trailer", wire.HeaderDigest)
	} else {
		h.Set("Content-Length", strconv.FormatInt(head.Length, 10))
	}
	c.start(status)
	if err := copyOutput(c, read); err != nil {
		return err
	}
	if hasTrailer {
		setDigest(h, wire.HeaderDigest, read.Work.Receipt.SHA256)
	}
	return nil
}

func setDigest(h http.Header, name, sha256 string) {
	if sha256 != "" {
		h.Set(name, wire.FormatDigest(sha256))
	}
}

func copyOutput(c *call, read *broker.LiveRead) error {
	defer c.sending.interruptOn(c.ctx)()
	for {
		data, err := read.Next(c.ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = c.write(data)
		}
		if err != nil {
			return err
		}
	}
}
