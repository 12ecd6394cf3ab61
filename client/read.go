package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// ReadOptions adjusts Read.
type ReadOptions struct {
	// Span selects bytes or lines. [copywork.ParseSpan] makes one from text. The zero Span is the whole file.
	// Lines beyond the end select nothing. Bytes that start beyond the end are [copywork.InvalidRequest], but an
	// empty file can be read from its start.
	Span copywork.Span
	// IfMatch, if set, is the ETag that the file must have. Otherwise the read fails with [copywork.PreconditionFailed].
	IfMatch     string
	FollowLinks bool
	// Progress is that of [Options].
	Progress func(done, total int64)
}

// ReadResult describes a read.
type ReadResult struct {
	// Receipt has the count and the digest of the bytes that were read.
	Receipt copywork.Receipt
	// ETag and Size are those of the whole file.
	ETag string
	Size int64
}

// Read copies the file src, or a part of it, to w. It reads only that part on the agent, and stores nothing on the hub.
// After a broken connection it goes on where it was, or fails with [copywork.SourceChanged] if the bytes that w has got
// are no longer the file's. After an error, w may have some of the bytes.
func (c *Client) Read(ctx context.Context, src Remote, w io.Writer, opts ReadOptions) (ReadResult, error) {
	result, err := c.readSpan(ctx, src, w, opts)
	span := opts.Span
	if !errors.Is(err, copywork.InvalidRequest) || span.Unit != copywork.UnitBytes || span.Skip != 0 {
		return result, err
	}
	// HTTP has no empty ranges, so the hub refuses the first bytes of an empty file. A read of no lines is allowed.
	opts.Span = copywork.Span{Unit: copywork.UnitLines, FromEnd: true}
	nothing, againErr := c.readSpan(ctx, src, w, opts)
	if againErr == nil && span.Count >= 0 && min(span.Count, nothing.Size) == 0 {
		return nothing, nil
	}
	return result, err
}

func (c *Client) readSpan(ctx context.Context, src Remote, w io.Writer, opts ReadOptions) (ReadResult, error) {
	req := copywork.Request{Kind: copywork.KindOut, FollowLinks: opts.FollowLinks, Read: copywork.Read{Span: opts.Span}}
	if opts.IfMatch != "" {
		req.Condition.IfMatch = []string{strings.Trim(opts.IfMatch, `"`)}
	}
	l, err := c.liveCallAt(src, "/file", req)
	if err != nil {
		return ReadResult{}, err
	}
	f := &fileRead{liveCall: l, opts: opts, out: w, digest: sha256.New()}
	for err == nil && f.last == nil {
		err = l.repeat(ctx, l.request, f.resume)
		l.request.midway = true
	}
	if err == nil {
		err = f.verify(ctx)
	}
	if err != nil {
		f.result.Receipt, err = l.end(ctx, err)
	}
	return f.result, err
}

// fileRead is a read that may take several requests.
type fileRead struct {
	*liveCall
	opts   ReadOptions
	result ReadResult
	// out has got delivered bytes, whose digest so far is in digest.
	out       io.Writer
	delivered int64
	digest    hash.Hash
	// last is nil until an answer has reached its end, and is then that answer.
	last *http.Response
}

func (f *fileRead) isWhole() bool { return f.opts.Span == copywork.Span{} }

// resume makes one request. It returns nil if that has brought more bytes, even if its connection then broke.
func (f *fileRead) resume(ctx context.Context) error {
	header := http.Header{}
	setSpan(f.request.query, header, f.opts.Span)
	if f.opts.IfMatch != "" {
		header.Set("If-Match", quoted(f.opts.IfMatch))
	}
	if !f.isWhole() {
		header.Set("Want-Repr-Digest", "sha-256=0")
	} else if f.delivered > 0 && f.result.ETag != "" {
		// One byte is asked for again, since a range cannot be empty.
		header.Set("Range", fmt.Sprintf("bytes=%d-", f.delivered-1))
		header.Set("If-Range", quoted(f.result.ETag))
	}
	before := f.delivered
	err := f.attempt(ctx, header, f.policy.Stall, f.receive)
	if f.delivered > before && errors.Is(err, copywork.HubUnreachable) && ctx.Err() == nil {
		return nil
	}
	return err
}

func quoted(etag string) string {
	if etag == copywork.AnyETag {
		return etag
	}
	return `"` + strings.Trim(etag, `"`) + `"`
}

// setSpan asks for a part of a file.
func setSpan(query url.Values, header http.Header, span copywork.Span) {
	switch {
	case span.Unit == copywork.UnitBytes:
		header.Set("Range", "bytes="+span.String())
	case span.Unit == copywork.UnitLines && span.FromEnd:
		query.Set("tail", strconv.FormatInt(span.Count, 10))
	case span.Unit == copywork.UnitLines:
		query.Set("lines", span.String())
	}
}

func (f *fileRead) receive(resp *http.Response) error {
	var shape copywork.Shape
	isRange := resp.StatusCode == http.StatusPartialContent
	rangeIgnored := f.opts.Span.Unit == copywork.UnitBytes && !isRange
	if json.Unmarshal([]byte(resp.Header.Get(wire.HeaderShape)), &shape) != nil || rangeIgnored {
		return f.notAHub(resp)
	}
	// Only a live read names its provider. Any other answer may be from a hub that ignores If-Match.
	isLive := resp.Header.Get(wire.HeaderProvider) != ""
	wantsETag := f.opts.IfMatch != "" && f.opts.IfMatch != copywork.AnyETag
	if wantsETag && !isLive && resp.Header.Get("ETag") != quoted(f.opts.IfMatch) {
		return errHubTooOld("it has ignored If-Match")
	}
	f.result.Size = shape.Size
	if err := f.skipDelivered(resp.Body, isRange && f.isWhole()); err != nil {
		return err
	}
	f.result.ETag = strings.Trim(resp.Header.Get("ETag"), `"`)
	total := shape.Size
	if !f.isWhole() {
		total = max(resp.ContentLength, 0)
	}
	buf := make([]byte, min(max(cmp.Or(total, shape.Size), 512), 128<<10))
	for {
		n, readErr := resp.Body.Read(buf)
		if n > 0 {
			if _, err := f.out.Write(buf[:n]); err != nil {
				return err
			}
			f.digest.Write(buf[:n])
			f.delivered += int64(n)
		}
		if n > 0 && f.opts.Progress != nil {
			f.opts.Progress(f.delivered, total)
		}
		if errors.Is(readErr, io.EOF) {
			f.last = resp
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

// skipDelivered reads past the bytes that an earlier request has brought. Unless the hub has found the file unchanged,
// they all come again, and must be the same.
func (f *fileRead) skipDelivered(body io.Reader, unchanged bool) error {
	if f.delivered == 0 {
		return nil
	}
	if unchanged {
		_, err := io.CopyN(io.Discard, body, 1)
		return err
	}
	again := sha256.New()
	if _, err := io.CopyN(again, body, f.delivered); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(again.Sum(nil), f.digest.Sum(nil)) {
		return copywork.Errorf(copywork.SourceChanged, "%s:%s changed while its read was interrupted",
			f.receipt.Sandbox, f.receipt.Path).WithRemedy("Read it again from the start.")
	}
	return nil
}

// verify checks the bytes against the agent's digest, and fills in the receipt. It asks the hub for the receipt only
// if the answer did not say enough.
func (f *fileRead) verify(ctx context.Context) error {
	header := f.last.Header
	field := cmp.Or(header.Get(wire.HeaderDigest), f.last.Trailer.Get(wire.HeaderDigest))
	if f.opts.Span.Unit == copywork.UnitBytes {
		field = header.Get("Content-Digest")
	}
	want, err := wire.ParseDigest(field)
	if err != nil {
		return f.notAHub(f.last)
	}
	r := f.receipt
	provider := header.Get(wire.HeaderProvider)
	if want != "" && provider != "" && !f.opts.FollowLinks {
		name, _, _ := strings.Cut(r.Sandbox, "@")
		r.Sandbox = name + "@" + provider
		r.CreatedAt, _ = http.ParseTime(header.Get("Date")) // it stays zero if a proxy has dropped the date
		r.End(nil)
	} else if r, err = f.Wait(ctx, r.ID); err != nil {
		return err
	}
	// Without a provider, the range came from a copy of the whole file, of which the receipt has the digest.
	if provider != "" || f.isWhole() {
		want = cmp.Or(want, r.SHA256)
	}
	r.Files = 1
	r.Bytes = f.delivered
	r.SHA256 = hex.EncodeToString(f.digest.Sum(nil))
	if want != "" && want != r.SHA256 {
		return copywork.Errorf(copywork.DigestMismatch, "%d bytes with SHA-256 %s arrived, but the agent read bytes with %s",
			r.Bytes, r.SHA256, want).WithRemedy("Read the file again.")
	}
	f.result.Receipt = r
	return nil
}
