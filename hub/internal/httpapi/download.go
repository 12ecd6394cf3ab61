package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// download sends a work's output to a plain HTTP caller. If the output is whole,
// or soon will be, it comes with its length and digest, and can be ranged.
// Otherwise it streams, and the digest follows as a trailer.
func (a *API) download(c *call, w work.Work, mustBeWhole bool) error {
	// HTTP/1.0, which nginx speaks by default, cannot tell a cut stream from a whole one.
	mustBeWhole = mustBeWhole || !c.r.ProtoAtLeast(1, 1)
	for _, name := range []string{"Range", "If-Match", "Want-Repr-Digest"} {
		mustBeWhole = mustBeWhole || hasHeader(c.r.Header, name)
	}
	w, err := a.awaitOutput(c, w, mustBeWhole)
	if err != nil {
		return err
	}
	if w.Open() {
		return a.stream(c, w, "", 0, math.MaxInt64, http.StatusOK)
	}
	if err := c.checkIfMatch(w.Blob); err != nil {
		return err
	}
	first, last, ranged, err := c.byteRange(w.Blob)
	if err != nil {
		return err
	}
	if ranged {
		return a.stream(c, w, "", first, last-first+1, http.StatusPartialContent)
	}
	return a.stream(c, w, "", 0, w.Blob.Size, http.StatusOK)
}

// awaitOutput waits until a work has begun to write its output. With mustBeWhole, it waits until the output is whole.
func (a *API) awaitOutput(c *call, w work.Work, mustBeWhole bool) (work.Work, error) {
	const smallFile, moment = 16 << 20, 250 * time.Millisecond
	if !mustBeWhole {
		r, err := a.Broker.ReadOutput(c.ctx, w, "", 0)
		if err != nil {
			return w, a.withReceipt(c, w, err)
		}
		r.Close()
		mustBeWhole = r.Shape.Format == copywork.FormatFile && r.Shape.Size <= smallFile
	}
	var err error
	if mustBeWhole {
		w, err = a.Broker.Await(c.ctx, w.ID, nil)
	} else {
		w, err = a.Broker.AwaitFor(c.ctx, w, moment)
	}
	if err == nil && !w.Open() && w.Blob == nil {
		err = cmp.Or(failureOf(w), a.Broker.WhyGone(c.ctx, w.ID))
	}
	return w, err
}

// withReceipt replaces err by the work's own failure, if it has one.
func (a *API) withReceipt(c *call, w work.Work, err error) error {
	now, _ := a.Broker.Reload(c.ctx, w.ID)
	return cmp.Or(failureOf(now), a.Broker.Explain(c.ctx, w.ID, err))
}

func etag(b *blob.Sealed) string { return quoteETag(cmp.Or(b.SHA256, b.Generation)) }

// checkIfMatch holds an output to the request's If-Match, if any. whole is nil if there is no ETag yet.
func (c *call) checkIfMatch(whole *blob.Sealed) error {
	switch {
	case !hasIfMatch(c.r) || readsWhateverExists(c.r):
		return nil
	case whole == nil:
		return cannotEvaluate("If-Match")
	case slices.Contains(c.condition().IfMatch, unquoteETag(etag(whole))):
		return nil
	}
	return withStatus(http.StatusPreconditionFailed,
		copywork.Errorf(copywork.Conflict, "the download's ETag is not one that If-Match names").
			WithRemedy("Start the download over."))
}

// byteRange reads a Range header that has a single range. It ignores any other Range header, as HTTP allows.
func (c *call) byteRange(b *blob.Sealed) (first, last int64, ranged bool, err error) {
	spec, inBytes := strings.CutPrefix(c.r.Header.Get("Range"), "bytes=")
	from, to, isSpan := strings.Cut(strings.TrimSpace(spec), "-")
	first, firstErr := parseCount(cmp.Or(from, "0"))
	last, lastErr := parseCount(cmp.Or(to, strconv.Itoa(math.MaxInt64)))
	ifRange := c.r.Header.Get("If-Range")
	wellFormed := inBytes && isSpan && from+to != "" && firstErr == nil && lastErr == nil && first <= last
	outdated := ifRange != "" && ifRange != etag(b)
	if !wellFormed || outdated {
		return 0, 0, false, nil
	}
	if from == "" {
		first = max(b.Size-last, 0)
		last = b.Size
	}
	if first >= b.Size {
		return 0, 0, false, c.beyondTheEnd(b.Size)
	}
	return first, min(last, b.Size-1), true, nil
}

func (c *call) beyondTheEnd(size int64) error {
	c.w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", size))
	why := invalid("the range starts beyond the end, which is at %d bytes", size)
	return withStatus(http.StatusRequestedRangeNotSatisfiable, why.WithRemedy("Bytes count from 0."))
}

// stream sends up to length bytes of an output. A length of math.MaxInt64 follows the output to its end.
func (a *API) stream(c *call, w work.Work, generation string, offset, length int64, status int) error {
	r, err := a.Broker.ReadOutput(c.ctx, w, generation, offset)
	if err != nil {
		return a.withReceipt(c, w, err)
	}
	defer r.Close()
	// Read once before sending the headers, while a failure can still be reported as a problem document.
	data, err := peek(c.ctx, r)
	if err != nil && !errors.Is(err, io.EOF) {
		return a.withReceipt(c, w, err)
	}
	describeOutput(c.w.Header(), w, r.Generation, r.Shape)
	if status == http.StatusPartialContent {
		c.w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, w.Blob.Size))
	}
	if length == math.MaxInt64 {
		c.w.Header().Set("Trailer", wire.HeaderDigest)
	} else {
		c.w.Header().Set("Content-Length", strconv.FormatInt(length, 10))
	}
	c.start(status)
	defer c.sending.interruptOn(c.ctx)()
	for err == nil {
		data = data[:min(int64(len(data)), length)]
		if err := c.writeAndFlush(data); err != nil {
			return err
		}
		offset += int64(len(data))
		a.Broker.NoteSent(w.ID, offset)
		length -= int64(len(data))
		if length == 0 {
			return nil
		}
		data, err = r.Next(c.ctx)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	c.w.Header().Set(wire.HeaderDigest, wire.FormatDigest(r.Seal().SHA256))
	return nil
}

// peek returns the bytes that can be read without waiting, if there are any.
func peek(ctx context.Context, r *broker.OutputReader) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	cancel(blob.ErrNotYet)
	data, err := r.Next(ctx)
	if errors.Is(err, blob.ErrNotYet) {
		return nil, nil
	}
	return data, err
}

var contentTypes = map[copywork.Format]string{
	copywork.FormatFile:    "application/octet-stream",
	copywork.FormatTar:     "application/x-tar",
	copywork.FormatEntries: wire.JSONLines,
	copywork.FormatStreams: "application/octet-stream",
	copywork.FormatIndex:   "application/octet-stream",
}

// describeOutput sets a download's headers. They keep a browser from showing a guest's bytes as a page of the hub.
func describeOutput(h http.Header, w work.Work, generation string, shape copywork.Shape) {
	name := cmp.Or(w.Request.Path.Base().String(), w.Sandbox)
	if w.MadeBundle() {
		name = cmp.Or(w.BundleFilename().String(), w.Bundle.Name, w.ID)
	}
	if shape.Format == copywork.FormatTar {
		name += ".tar"
	}
	h.Set("Content-Type", contentTypes[shape.Format])
	if shape.Zstd {
		h.Set("Content-Type", "application/zstd")
		name += ".zst"
	}
	name = strings.ToValidUTF8(cmp.Or(w.Ticket.Filename, name), "\uFFFD")
	h.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	h.Set("Content-Security-Policy", "sandbox allow-downloads")
	h.Set("X-Accel-Buffering", "no")
	h.Set(wire.HeaderGeneration, generation)
	if data, err := json.Marshal(shape); err == nil {
		h.Set(wire.HeaderShape, string(data))
	}
	if w.Blob != nil {
		h.Set("Accept-Ranges", "bytes")
		h.Set("ETag", etag(w.Blob))
		h.Set(wire.HeaderDigest, wire.FormatDigest(w.Blob.SHA256))
	}
}

// describeDownload answers a HEAD with what is known of an output so far.
func describeDownload(c *call, w work.Work) error {
	if w.Blob == nil && !w.Open() {
		return cmp.Or[error](failureOf(w), copywork.Errorf(copywork.Expired, "the hub no longer has the work's bytes"))
	}
	if err := c.checkIfMatch(w.Blob); err != nil {
		return err
	}
	if w.Blob != nil {
		describeOutput(c.w.Header(), w, w.Blob.Generation, w.Blob.Shape)
		c.w.Header().Set("Content-Length", strconv.FormatInt(w.Blob.Size, 10))
	}
	c.start(http.StatusOK)
	return nil
}
