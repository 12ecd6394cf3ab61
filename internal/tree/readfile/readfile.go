// Package readfile serves one file on the live path: all of it, a span of its bytes or lines, or what is appended to
// it.
//
// A read has two steps, so that the caller holds the fence only during the first. Sluice never writes into an
// existing inode, so a file that is open stays the same whatever other work publishes.
package readfile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/etag"
)

// cheapDigest is the size up to which [copywork.DigestIfCheap] hashes a file.
const cheapDigest = 16 << 20

// Read is a file that is open for one request.
type Read struct {
	volume tree.Volume
	req    copywork.Request
	file   *etag.File
	// maxScan is how many bytes may be searched for line ends.
	maxScan int64
}

// Open opens the file at the request's path. The caller must Close the result.
func Open(ctx context.Context, v tree.Volume, req copywork.Request, maxScan int64) (*Read, error) {
	if err := checkNamesFile(v, req); err != nil {
		return nil, v.Wrap("read", req.Path, err)
	}
	file, err := etag.Open(ctx, v, req.Path)
	if err != nil {
		return nil, v.Wrap("read", req.Path, err)
	}
	return &Read{volume: v, req: req, file: file, maxScan: maxScan}, nil
}

// checkNamesFile refuses a path that was written as a directory's.
func checkNamesFile(v tree.Volume, req copywork.Request) error {
	if !req.Selection.Directory {
		return nil
	}
	there, err := v.Find(req.Path)
	if err == nil && !there.Mode.IsDir() {
		return v.NotDirectoryError(v.Show(req.Path), there)
	}
	return err // opening a directory gives the right error
}

// Close releases the file.
func (r *Read) Close() { _ = r.file.Close() }

// IsBrief reports whether Send is sure to end quickly, however slow the caller is.
func (r *Read) IsBrief() bool {
	read := r.req.Read
	if r.file.Size <= live.InitialCredit {
		return true
	}
	sendsLittle := read.Span.Unit == copywork.UnitBytes && read.Span.Count <= live.InitialCredit && read.IfRange == ""
	return (sendsLittle || read.HeadOnly && read.Span.Unit != copywork.UnitLines) && !r.wantsDigest()
}

func (r *Read) wantsDigest() bool {
	digest := r.req.Read.Digest
	return digest == copywork.DigestAlways || digest == copywork.DigestIfCheap && r.file.Size <= cheapDigest
}

// Send judges the request's condition, and writes the bytes that the request selects.
func (r *Read) Send(ctx context.Context, job tree.Job, out live.Output) error {
	head, err := r.describe(ctx)
	if err == nil {
		out.Begin(head)
	}
	if err == nil && !head.NotModified && !r.req.Read.HeadOnly {
		err = r.copy(ctx, job, head, out)
	}
	if err != nil {
		return r.volume.Wrap("read", r.req.Path, r.volume.Explain(r.volume.Show(r.req.Path), err))
	}
	return nil
}

func (r *Read) describe(ctx context.Context) (head live.Head, err error) {
	file := r.file
	head = live.Head{ETag: file.ETag, Length: file.Size, Shape: copywork.Shape{
		Format:  copywork.FormatFile,
		Mode:    new(file.Mode.Perm()),
		ModTime: tree.ClampTime(file.ModTime),
		Size:    file.Size,
	}}
	if err := file.Require(ctx, r.req.Condition.IfMatch); err != nil {
		return head, err
	}
	head.NotModified, err = file.Matches(ctx, r.req.Condition.IfNoneMatch...)
	if err != nil || head.NotModified {
		return head, err
	}
	if head.Partial, err = r.spanApplies(ctx); err != nil {
		return head, err
	}
	if head.Partial {
		if head.Offset, head.Length, err = locate(ctx, file, file.Size, r.req.Read.Span, r.maxScan); err != nil {
			return head, err
		}
	}
	if !r.req.Read.HeadOnly {
		meter := tree.Meter{Limits: r.volume.Limits}
		if err := meter.AddBytes(head.Length); err != nil {
			return head, err
		}
	}
	if r.wantsDigest() {
		err = file.Digest(ctx)
		head.SHA256 = file.SHA256
	}
	return head, err
}

func (r *Read) spanApplies(ctx context.Context) (bool, error) {
	read := r.req.Read
	if read.Span == (copywork.Span{}) || read.IfRange == "" {
		return read.Span != copywork.Span{}, nil
	}
	return r.file.Matches(ctx, read.IfRange)
}

// copy writes the selected bytes, and puts their count and digest into the receipt.
func (r *Read) copy(ctx context.Context, job tree.Job, head live.Head, out io.Writer) error {
	digest := sha256.New()
	selected := io.NewSectionReader(r.file, head.Offset, head.Length)
	if err := tree.CopyContent(ctx, job, io.MultiWriter(digest, out), selected, head.Length); err != nil {
		return err
	}
	sent := hex.EncodeToString(digest.Sum(nil))
	if head.Length == r.file.Size && head.SHA256 != "" && head.SHA256 != sent {
		return copywork.Errorf(copywork.SourceChanged, "%s was rewritten while it was being read", r.volume.Show(r.req.Path)).
			WithRemedy("Try again once nothing writes to it.")
	}
	job.Receipt.Files = 1
	job.Receipt.Bytes = head.Length
	job.Receipt.SHA256 = sent
	return nil
}
