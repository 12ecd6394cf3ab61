package readfile

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
)

const (
	// maxChunk is the most data in one chunk. It takes 64 KiB in base64.
	maxChunk = 48 << 10
	// A follow polls, because inotify is limited for each user and sees no writes on a network filesystem.
	// It waits a tenth of the time for which the file has been quiet, within these bounds.
	minPoll = 25 * time.Millisecond
	maxPoll = 250 * time.Millisecond
)

// Follow sends the bytes of the file at one path, and then what is appended to it, as tail -F does.
// The file rotation.go has the part that moves from one file to the next.
type Follow struct {
	volume  tree.Volume
	req     copywork.Request
	maxScan int64

	// file is the file that at points into. It is nil if a resumed follow has not found that file.
	file tree.Reader
	at   cursor
	// successors are the files that have had the path since, oldest first.
	successors []successor
	// lastActive is when the follow last sent a chunk or found a successor.
	lastActive time.Time

	receipt *copywork.Receipt
	chunks  *json.Encoder
	buf     []byte
}

// OpenFollow opens the file at the request's path. If the request has a cursor, the file may be missing.
// The caller must Close the result.
func OpenFollow(v tree.Volume, req copywork.Request, maxScan int64) (*Follow, error) {
	f := &Follow{volume: v, req: req, maxScan: maxScan}
	if err := f.open(); err != nil {
		return nil, v.Wrap("follow", req.Path, err)
	}
	return f, nil
}

func (f *Follow) resumes() bool { return f.req.Read.Cursor != "" }

func (f *Follow) open() (err error) {
	if f.resumes() {
		if f.at, err = parseCursor(f.req.Read.Cursor); err != nil {
			return err
		}
	}
	if err := checkNamesFile(f.volume, f.req); err != nil {
		return err
	}
	err = f.openSuccessor()
	if f.resumes() && isAbsent(err) {
		return nil
	}
	return err
}

// Close releases the files.
func (f *Follow) Close() {
	if f.file != nil {
		_ = f.file.Close()
	}
	for _, next := range f.successors {
		_ = next.file.Close()
	}
}

// IsBrief reports false, since a follow has no end.
func (f *Follow) IsBrief() bool { return false }

// Send writes one [copywork.Chunk] per line, until ctx ends or the follow fails.
func (f *Follow) Send(ctx context.Context, job tree.Job, out live.Output) error {
	f.receipt = job.Receipt
	f.chunks = json.NewEncoder(out)
	f.buf = make([]byte, fingerprintBytes+maxChunk)
	err := f.run(ctx, out)
	return f.volume.Wrap("follow", f.req.Path, f.volume.Explain(f.volume.Show(f.req.Path), err))
}

func (f *Follow) run(ctx context.Context, out live.Output) error {
	start := f.seekToSpan
	if f.resumes() {
		start = f.seekToCursor
	}
	if err := start(ctx); err != nil {
		return err
	}
	if err := f.checkBacklog(); err != nil {
		return err
	}
	out.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatLines}})
	if err := f.send(copywork.Chunk{Event: copywork.EventReady}); err != nil {
		return err
	}
	for ctx.Err() == nil {
		progressed, err := f.step()
		if err == nil && !progressed {
			err = f.pause(ctx, out)
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// seekToSpan starts a new follow where the request's span begins.
func (f *Follow) seekToSpan(ctx context.Context) (err error) {
	size := f.successors[0].info.Size
	f.takeSuccessor()
	span := f.req.Read.Span
	if span == (copywork.Span{}) {
		return nil
	}
	if f.at.offset, _, err = locate(ctx, f.file, size, span, f.maxScan); err != nil {
		return err
	}
	// If the file has shrunk meanwhile, the first step reports that.
	before, err := tree.ReadUpTo(f.file, f.buf[:f.at.covered()], f.at.offset-int64(f.at.covered()))
	f.at.fingerprint = fingerprint(before)
	return err
}

// step sends the next chunk, and reports whether there was one.
func (f *Follow) step() (progressed bool, err error) {
	// The path comes first, so that the last read of a file is later than the sight of its successor.
	if err := f.checkPath(); err != nil {
		return false, err
	}
	if f.file != nil {
		if progressed, err = f.sendNewBytes(); progressed || err != nil {
			return progressed, err
		}
	}
	if due, err := f.rotationIsDue(); !due || err != nil {
		return false, err
	}
	f.takeSuccessor()
	return true, f.send(copywork.Chunk{Event: copywork.EventRotated})
}

// sendNewBytes sends a chunk if the file has grown or was truncated.
func (f *Follow) sendNewBytes() (sent bool, err error) {
	data, intact, err := f.readAround(f.file, maxChunk)
	switch covered := f.at.covered(); {
	case err != nil:
		return false, err
	case !intact:
		f.at = cursor{file: f.at.file}
		return true, f.send(copywork.Chunk{Event: copywork.EventTruncated})
	case len(data) == covered:
		return false, nil
	default:
		if err := f.checkBacklog(); err != nil {
			return false, err
		}
		f.at.offset += int64(len(data) - covered)
		f.at.fingerprint = fingerprint(data)
		return true, f.send(copywork.Chunk{Data: data[covered:]})
	}
}

// readAround returns the bytes that the cursor's fingerprint covers and up to more bytes after them, and reports
// whether the fingerprint matches. Both come from one read, so that a truncation does not fall between the two.
func (f *Follow) readAround(file tree.Reader, more int) (data []byte, intact bool, err error) {
	covered := f.at.covered()
	data, err = tree.ReadUpTo(file, f.buf[:covered+more], f.at.offset-int64(covered))
	return data, len(data) >= covered && fingerprint(data[:covered]) == f.at.fingerprint, err
}

// checkBacklog fails if the file has more unsent bytes than one read may send. A guest makes a sparse file of any
// size in an instant.
func (f *Follow) checkBacklog() error {
	limit := int64(f.volume.Limits.Bytes)
	if f.file == nil || limit >= math.MaxInt64-f.at.offset {
		return nil
	}
	exceeded, err := hasByteAt(f.file, f.at.offset+limit)
	if !exceeded {
		return err
	}
	return tree.LimitError("max_bytes", "the rest of the file is larger than the limit of %d bytes", limit).
		WithRemedy("Start nearer to its end, or raise max_bytes under [limits] in agent.toml.")
}

func (f *Follow) send(chunk copywork.Chunk) error {
	chunk.Cursor = f.at.String()
	if err := f.chunks.Encode(chunk); err != nil {
		return err
	}
	f.receipt.Bytes += int64(len(chunk.Data))
	f.lastActive = time.Now()
	return nil
}

// pause delivers the chunks so far, and waits until it is time to look again.
func (f *Follow) pause(ctx context.Context, out live.Output) error {
	if err := out.Flush(); err != nil {
		return err
	}
	return backoff.Sleep(ctx, min(max(time.Since(f.lastActive)/10, minPoll), maxPoll))
}

func hasByteAt(file io.ReaderAt, offset int64) (bool, error) {
	found, err := tree.ReadUpTo(file, make([]byte, 1), offset)
	return len(found) > 0, err
}
