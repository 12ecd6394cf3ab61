package tree

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"iter"
	"math"
	"time"

	"example.com/sluice/copywork"
)

// An index, and a sync's list of what to delete, are a version and then records: the
// top, all below it with parents first, and an end. A record is a run of varints and
// of strings that have their length before them.
const recordVersion = 1

// record describes one name.
type record struct {
	name string
	kind recordKind
	mode fs.FileMode
	size int64
	// modTime is, for the top of an index, its change time. That may be zero, and a reader may ignore it.
	modTime time.Time
	inode   uint64
	// text is a link's target, a file's SHA-256 if that was asked for, or the top's basis.
	text string
}

type recordKind uint8

const (
	kindEnd recordKind = iota
	kindFile
	kindLink
	kindSpecial
	kindDir
	// kindPassage is a directory that only leads to the entries that matter.
	kindPassage
	// kindObstacle is a directory whose place a file or link is to take.
	kindObstacle
	// Of the rest, only the name is known.
	kindExcluded
	kindMount
	kindVanished
	kindBadName
)

func (k recordKind) isDir() bool    { return k >= kindDir && k <= kindObstacle }
func (k recordKind) selected() bool { return k >= kindFile && k <= kindDir }

// appendRecord takes the depth of the record's name, which is 0 for the top.
func appendRecord(out []byte, depth int, r record) []byte {
	if depth == 0 && r.kind != kindEnd {
		out = append(out, recordVersion)
	}
	for _, n := range [...]int64{int64(r.kind), int64(depth), int64(r.mode), r.size, r.modTime.Unix(), int64(r.modTime.Nanosecond()), int64(r.inode)} {
		out = binary.AppendVarint(out, n)
	}
	for _, s := range [...]string{r.name, r.text} {
		out = append(binary.AppendVarint(out, int64(len(s))), s...)
	}
	return out
}

func appendEnd(out []byte) []byte { return appendRecord(out, 0, record{}) }

// recordReader trusts nothing that it reads. Its first failure ends all its levels, and
// finish returns that.
type recordReader struct {
	in     *bufio.Reader
	limits Limits
	top    record
	ahead  record
	depth  int   // of ahead
	paths  []int // the length of the path at each depth above the next record
	count  int64
	budget int
	err    error
}

const (
	// recordBudget bounds the paths and texts of all records together.
	recordBudget  = 512 << 20
	maxRecordText = 32 << 10
)

var errBadRecords = copywork.Errorf(copywork.BadArchive, "the list of files is malformed or cut short")

func readRecords(in io.Reader, limits Limits) *recordReader {
	r := &recordReader{in: bufio.NewReaderSize(in, maxRecordText), limits: limits, budget: recordBudget, paths: []int{-1}}
	version, err := r.in.ReadByte()
	if r.fail(err); err == nil && version != recordVersion {
		r.fail(copywork.Errorf(copywork.Unsupported, "the list of files has version %d, and this program knows only %d", version, recordVersion).
			WithRemedy("Use the same release of Sluice on both sides."))
	}
	if r.top, r.depth = r.decode(); r.depth != 0 || r.top.kind == kindEnd {
		r.fail(errBadRecords)
	}
	r.advance()
	return r
}

func (r *recordReader) fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errBadRecords
	}
	r.err = cmp.Or(r.err, err)
}

func (r *recordReader) number(least, most int64) int64 {
	n, err := binary.ReadVarint(r.in)
	if r.fail(err); n < least || n > most {
		r.fail(errBadRecords)
		return least
	}
	return n
}

func (r *recordReader) text() string {
	data, err := r.in.Peek(int(r.number(0, maxRecordText)))
	r.fail(err)
	s := string(data)
	_, _ = r.in.Discard(len(data)) // it is buffered
	return s
}

func (r *recordReader) decode() (rec record, depth int) {
	rec.kind, depth = recordKind(r.number(0, int64(kindBadName))), int(r.number(0, int64(len(r.paths))))
	rec.mode, rec.size = fs.FileMode(r.number(0, math.MaxUint32)), r.number(0, math.MaxInt64)
	rec.modTime = representable(time.Unix(r.number(math.MinInt64, math.MaxInt64), r.number(0, 999_999_999)))
	rec.inode = uint64(r.number(math.MinInt64, math.MaxInt64))
	rec.name, rec.text = r.text(), r.text()
	return rec, depth
}

func (r *recordReader) advance() {
	if r.ahead, r.depth = r.decode(); r.err == nil && (r.ahead.kind != kindEnd || r.depth != 0) {
		r.fail(r.admit())
	}
	if r.err != nil {
		r.ahead, r.depth = record{}, 0
	}
}

func (r *recordReader) admit() error {
	rec := r.ahead
	name, err := copywork.ParseName(rec.name)
	if r.depth == 0 || rec.kind == kindEnd || (err != nil || name.IsZero()) && rec.kind != kindBadName && rec.kind != kindExcluded {
		return errBadRecords
	}
	length := r.paths[r.depth-1] + 1 + len(rec.name)
	if r.paths = r.paths[:r.depth]; rec.kind.isDir() {
		r.paths = append(r.paths, length)
	}
	r.count, r.budget = r.count+1, r.budget-length-len(rec.text)
	switch {
	case r.count > r.limits.Entries:
		return overLimit("max_entries", "the tree has more than the limit of %d entries", r.limits.Entries)
	case r.depth > r.limits.Depth:
		return overLimit("max_depth", "the tree goes beyond the depth limit of %d", r.limits.Depth)
	case length > r.limits.PathBytes:
		return overLimit("max_path_bytes", "a path in the tree is longer than the limit of %d bytes", r.limits.PathBytes)
	case r.budget < 0:
		return copywork.Errorf(copywork.LimitExceeded, "the tree's paths take more than the limit of %d bytes", recordBudget).WithRemedy("Sync it in parts.")
	}
	return nil
}

// level yields the records of one directory, which have that depth. What lies below one
// of them is passed over unless the caller reads it.
func (r *recordReader) level(depth int) iter.Seq[record] {
	return func(yield func(record) bool) {
		for r.depth >= depth {
			rec, mine := r.ahead, r.depth == depth
			if r.advance(); mine && !yield(rec) {
				return
			}
		}
	}
}

// finish reads on to the end, and fails unless the input ends well there.
func (r *recordReader) finish() error {
	for r.depth > 0 {
		r.advance()
	}
	if r.err != nil {
		return r.err
	}
	if _, err := r.in.ReadByte(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, error(errBadRecords))
	}
	return nil
}
