// Package etag makes the ETags of files, and judges conditions on them.
//
// The ETag of a small file is the SHA-256 of its content. That of a large file is made from its inode and its times,
// so the file need not be read. A condition also accepts the SHA-256 of a large file, which is then read to check it.
package etag

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/tree"
)

// smallFile is the size up to which a file is read into memory as it is opened.
const smallFile = 256 << 10

// File is one version of a regular file, open for reading.
type File struct {
	tree.Reader
	tree.Info
	ETag string
	// SHA256 is in hex. It is empty for a large file until Digest has been called.
	SHA256 string

	volume tree.Volume
	path   copywork.Path
}

// Open opens the regular file at path. The caller must Close it.
func Open(ctx context.Context, v tree.Volume, path copywork.Path) (*File, error) {
	reader, info, err := v.OpenFile(path)
	if err != nil {
		return nil, err
	}
	f := &File{Reader: reader, Info: info, volume: v, path: path}
	if info.Size <= smallFile {
		err = f.load()
	} else {
		f.ETag = fromMetadata(info)
		err = awaitNextTick(ctx, info.ChangeTime)
	}
	if err != nil {
		_ = f.Close()
		return nil, v.Explain(v.Show(path), err)
	}
	return f, nil
}

// load replaces the file by a copy in memory, so that its bytes agree with its ETag whatever the guest writes next.
func (f *File) load() error {
	content, err := tree.ReadUpTo(f, make([]byte, f.Size), 0)
	if err != nil {
		return err
	}
	_ = f.Close()
	sum := sha256.Sum256(content)
	f.Reader = inMemory{bytes.NewReader(content)}
	f.Size = int64(len(content))
	f.SHA256 = hex.EncodeToString(sum[:])
	f.ETag = f.SHA256
	return nil
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Close() error { return nil }

// fromMetadata leaves out the device number, which can change when the host restarts.
func fromMetadata(info tree.Info) string {
	sum := sha256.Sum256(fmt.Appendln(nil, info.ID, info.Size, info.ModTime.UnixNano(), info.ChangeTime.UnixNano()))
	return "m-" + hex.EncodeToString(sum[:16])
}

// awaitNextTick waits until any further write must give the file a later change time. A filesystem's clock moves in
// ticks, so two writes in one tick can leave the same times. Nobody gets the ETag, or reads under it, before the
// last write of that tick has begun.
func awaitNextTick(ctx context.Context, changed time.Time) error {
	tick := 20 * time.Millisecond // twice the longest tick of Linux
	if changed.Nanosecond() == 0 {
		tick = 2 * time.Second // the filesystem keeps whole seconds
	}
	age := time.Since(changed)
	if age >= tick {
		return nil
	}
	return backoff.Sleep(ctx, tick-max(age, 0))
}

// Digest fills in SHA256.
func (f *File) Digest(ctx context.Context) error {
	if f.SHA256 != "" {
		return nil
	}
	if f.Size > int64(f.volume.Limits.Bytes) {
		const message = "%s is too large to hash, since the limit is %d bytes"
		return tree.LimitError("max_bytes", message, f.volume.Show(f.path), f.volume.Limits.Bytes).
			WithRemedy("Do without its digest (over HTTP, send Want-Repr-Digest: sha-256=0), or raise max_bytes.")
	}
	digest := sha256.New()
	if err := tree.CopyContent(ctx, tree.Job{}, digest, f, f.Size); err != nil {
		return f.volume.Explain(f.volume.Show(f.path), err)
	}
	f.SHA256 = hex.EncodeToString(digest.Sum(nil))
	return nil
}

var digestPattern = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

// Matches reports whether one of etags stands for this version of the file.
func (f *File) Matches(ctx context.Context, etags ...string) (bool, error) {
	if slices.Contains(etags, copywork.AnyETag) || slices.Contains(etags, f.ETag) {
		return true, nil
	}
	if !slices.ContainsFunc(etags, digestPattern.MatchString) {
		return false, nil
	}
	err := f.Digest(ctx)
	isDigest := func(etag string) bool { return strings.EqualFold(etag, f.SHA256) }
	return err == nil && slices.ContainsFunc(etags, isDigest), err
}

// Require fails with [copywork.PreconditionFailed] unless etags is empty or one of them matches.
func (f *File) Require(ctx context.Context, etags []string) error {
	matches, err := f.Matches(ctx, etags...)
	if err != nil || matches || len(etags) == 0 {
		return err
	}
	return f.changedError()
}

const readAgain = "Nothing was changed. Read the file again, and use its new ETag."

func (f *File) changedError() error {
	const message = "%s has changed: its ETag is now %s"
	return copywork.Errorf(copywork.PreconditionFailed, message, f.volume.Show(f.path), f.ETag).WithRemedy(readAgain)
}
