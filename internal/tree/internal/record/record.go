// Package record is the binary format of a sync's index and of its list of what to delete. [Append] writes it, and
// [Reader] reads it.
package record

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
	"example.com/sluice/internal/tree"
)

// An index, and a sync's list of what to delete, are a version and then records: the
// top, all below it with parents first, and an end. A record is a run of varints and
// of strings that have their length before them.
//
// Version 2 adds the kinds of record that are not entries. Only an index has it, and only if its request asks for such
// records, so a client that knows only version 1 never meets it.
const (
	firstVersion    = 1
	extendedVersion = 2
)

// Record describes one name.
type Record struct {
	Name string
	Kind Kind
	Mode fs.FileMode
	Size int64
	// ModTime is, for the top of an index, its change time. That may be zero, and a reader may ignore it.
	ModTime time.Time
	Inode   uint64
	// Text is a link's target, a file's SHA-256 if that was asked for, or the top's basis.
	Text string
}

// Kind says what a record describes. Its values are part of the format.
type Kind uint8

// The kinds of record. Of an entry that is Excluded or of any later kind, only the name is known.
const (
	end Kind = iota
	File
	Link
	Special
	Dir
	// Passage is a directory that only leads to the entries that matter.
	Passage
	// Obstacle is a directory whose place a file or link is to take.
	Obstacle
	Excluded
	Mount
	Vanished
	BadName
	// Rule is one of git's ignore rules in the directory above it. Name and Text are those of a scope.Rule.
	Rule
	// Blocks continues the list of blocks of the file before it, and Digest has that file's SHA-256. Both use only Text.
	Blocks
	Digest

	lastKind = Digest
)

// isEntry reports whether the record describes a name in a directory.
func (k Kind) isEntry() bool { return k <= BadName }

// IsDir reports whether the record describes a directory of any kind.
func (k Kind) IsDir() bool { return k >= Dir && k <= Obstacle }

// Selected reports whether the patterns selected the entry.
func (k Kind) Selected() bool { return k >= File && k <= Dir }

// Append adds a record to an encoded list. It takes the depth of the record's name, which is 0 for the top.
func Append(out []byte, depth int, r Record) []byte {
	if depth == 0 && r.Kind != end {
		out = append(out, firstVersion)
	}
	return appendFields(out, depth, r)
}

// AppendExtendedTop starts an index that may have records which are not entries.
func AppendExtendedTop(out []byte, top Record) []byte {
	return appendFields(append(out, extendedVersion), 0, top)
}

func appendFields(out []byte, depth int, r Record) []byte {
	for _, n := range [...]int64{int64(r.Kind), int64(depth), int64(r.Mode), r.Size, r.ModTime.Unix(),
		int64(r.ModTime.Nanosecond()), int64(r.Inode)} {
		out = binary.AppendVarint(out, n)
	}
	for _, s := range [...]string{r.Name, r.Text} {
		out = append(binary.AppendVarint(out, int64(len(s))), s...)
	}
	return out
}

// AppendEnd appends the record that ends a list.
func AppendEnd(out []byte) []byte { return Append(out, 0, Record{}) }

// Reader decodes records from untrusted input. After its first failure, every level ends, and Finish returns the
// failure.
type Reader struct {
	in          *bufio.Reader
	limits      tree.Limits
	version     byte
	Top         Record
	next        Record
	depth       int   // of next
	pathLengths []int // the length of the path at each depth above the next record
	count       int64
	bytesLeft   int
	err         error
}

const (
	// maxTotalBytes bounds the paths and texts of all records together.
	maxTotalBytes = 512 << 20

	// MaxText is the longest name or text in a record.
	MaxText = 32 << 10
)

// ErrMalformed says that the input is not a complete list of records.
var ErrMalformed = copywork.Errorf(copywork.BadArchive, "the list of files is malformed or cut short")

// NewReader reads the version and the top record of a list that has only entries. [Reader.Finish] returns any failure.
func NewReader(in io.Reader, limits tree.Limits) *Reader { return newReader(in, limits, firstVersion) }

// NewIndexReader is [NewReader] for an index, which may have other records too.
func NewIndexReader(in io.Reader, limits tree.Limits) *Reader {
	return newReader(in, limits, extendedVersion)
}

func newReader(in io.Reader, limits tree.Limits, latest byte) *Reader {
	r := &Reader{in: bufio.NewReaderSize(in, MaxText), limits: limits, bytesLeft: maxTotalBytes, pathLengths: []int{-1}}
	version, err := r.in.ReadByte()
	r.Fail(err)
	r.version = version
	if err == nil && (version < firstVersion || version > latest) {
		r.Fail(
			copywork.Errorf(copywork.Unsupported, "the list of files has version %d, and this program knows only %d", version,
				latest).
				WithRemedy("Use the same release of Sluice on both sides."),
		)
	}
	r.Top, r.depth = r.decode()
	if r.depth != 0 || r.Top.Kind == end || !r.Top.Kind.isEntry() {
		r.Fail(ErrMalformed)
	}
	r.advance()
	return r
}

// Fail ends the reading with err, unless err is nil or the reader has already failed.
func (r *Reader) Fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrMalformed
	}
	r.err = cmp.Or(r.err, err)
}

func (r *Reader) number(least, most int64) int64 {
	n, err := binary.ReadVarint(r.in)
	r.Fail(err)
	if n < least || n > most {
		r.Fail(ErrMalformed)
		return least
	}
	return n
}

func (r *Reader) text() string {
	data, err := r.in.Peek(int(r.number(0, MaxText)))
	r.Fail(err)
	s := string(data)
	_, _ = r.in.Discard(len(data)) // it is buffered
	return s
}

func (r *Reader) decode() (rec Record, depth int) {
	rec.Kind = Kind(r.number(0, int64(lastKind)))
	if r.version == firstVersion && !rec.Kind.isEntry() {
		r.Fail(ErrMalformed)
	}
	depth = int(r.number(0, int64(len(r.pathLengths))))
	rec.Mode = fs.FileMode(r.number(0, math.MaxUint32))
	rec.Size = r.number(0, math.MaxInt64)
	rec.ModTime = tree.ClampTime(time.Unix(r.number(math.MinInt64, math.MaxInt64), r.number(0, 999_999_999)))
	rec.Inode = uint64(r.number(math.MinInt64, math.MaxInt64))
	rec.Name = r.text()
	rec.Text = r.text()
	return rec, depth
}

func (r *Reader) advance() {
	r.next, r.depth = r.decode()
	if r.err == nil && (r.next.Kind != end || r.depth != 0) {
		r.Fail(r.validate())
	}
	if r.err != nil {
		r.next = Record{}
		r.depth = 0
	}
}

func (r *Reader) validate() error {
	rec := r.next
	name, err := copywork.ParseName(rec.Name)
	needsName := rec.Kind.isEntry() && rec.Kind != BadName && rec.Kind != Excluded
	if r.depth == 0 || rec.Kind == end || needsName && (err != nil || name.IsZero()) {
		return ErrMalformed
	}
	length := r.pathLengths[r.depth-1] + 1 + len(rec.Name)
	r.pathLengths = r.pathLengths[:r.depth]
	if rec.Kind.IsDir() {
		r.pathLengths = append(r.pathLengths, length)
	}
	r.count++
	r.bytesLeft -= length + len(rec.Text)
	switch {
	case r.count > r.limits.Entries:
		return tree.LimitError("max_entries", "the tree has more than the limit of %d entries", r.limits.Entries)
	case r.depth > r.limits.Depth && rec.Kind.isEntry():
		return tree.LimitError("max_depth", "the tree goes beyond the depth limit of %d", r.limits.Depth)
	case length > r.limits.PathBytes && rec.Kind.isEntry():
		return tree.LimitError("max_path_bytes", "a path in the tree is longer than the limit of %d bytes",
			r.limits.PathBytes)
	case r.bytesLeft < 0:
		return copywork.Errorf(copywork.LimitExceeded, "the tree's paths take more than the limit of %d bytes",
			maxTotalBytes).
			WithRemedy("Sync it in parts.")
	}
	return nil
}

// Level yields the records of one directory, which have that depth. What lies below one
// of them is passed over unless the caller reads it.
func (r *Reader) Level(depth int) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for r.depth >= depth {
			rec := r.next
			mine := r.depth == depth
			r.advance()
			if mine && !yield(rec) {
				return
			}
		}
	}
}

// All yields the remaining records of every depth.
func (r *Reader) All() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for r.depth > 0 && yield(r.next) {
			r.advance()
		}
	}
}

// Finish reads on to the end, and fails unless the input ends well there.
func (r *Reader) Finish() error {
	for r.depth > 0 {
		r.advance()
	}
	if r.err != nil {
		return r.err
	}
	if _, err := r.in.ReadByte(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, error(ErrMalformed))
	}
	return nil
}

// DeletionsEntry is the list's name in a tar. No file can have it.
const DeletionsEntry = copywork.StagingPrefix + "doomed"
