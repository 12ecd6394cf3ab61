package copywork

import (
	"math"
	"strconv"
	"strings"
)

// Read adjusts a read of one file, or a stat. A request that sets it is served only on the live path.
type Read struct {
	Span Span `json:"span,omitzero"`
	// IfRange is an ETag. If the file has another, the whole file is sent in place of the span.
	IfRange string `json:"if_range,omitempty"`
	// Digest says whether the whole file is hashed with SHA-256 before any of its bytes are sent.
	Digest Digest `json:"digest,omitempty"`
	// HeadOnly asks for the file's description, and none of its bytes.
	HeadOnly bool `json:"head_only,omitempty"`
	// Follow goes on to send what is appended to the file. The output is then one [Chunk] in JSON per line.
	Follow bool `json:"follow,omitempty"`
	// Cursor resumes a follow after the Chunk that had it.
	Cursor string `json:"cursor,omitempty"`
}

// Digest says when a file is hashed ahead of a read. The zero value means never.
type Digest string

// The choices of Digest.
const (
	DigestAlways  Digest = "always"
	DigestIfCheap Digest = "if_cheap" // only a file of up to 16 MiB
)

// Unit is what a Span counts.
type Unit string

// The units of a Span.
const (
	UnitBytes Unit = "bytes"
	UnitLines Unit = "lines"
)

// origin returns the number of a file's first byte or line.
func (u Unit) origin() int64 {
	if u == UnitLines {
		return 1
	}
	return 0
}

// ToEnd is the Count of a Span that reaches the end of its file.
const ToEnd int64 = math.MaxInt64

// Span is a part of a file. The zero Span is the whole file.
type Span struct {
	Unit Unit `json:"unit"`
	// Skip is how many bytes or lines come before the span, and Count is how many it has at most.
	Skip  int64 `json:"skip,omitempty"`
	Count int64 `json:"count"`
	// FromEnd selects the last Count bytes or lines. Skip must then be 0.
	FromEnd bool `json:"from_end,omitempty"`
}

// ParseSpan reads "A-B", "A-" for all from A on, or "-N" for the last N.
// Bytes count from 0 and lines from 1, and both ends are included.
func ParseSpan(unit Unit, text string) (Span, error) {
	from, to, hasDash := strings.Cut(strings.TrimSpace(text), "-")
	first, firstErr := strconv.ParseUint(from, 10, 63)
	last, lastErr := strconv.ParseUint(to, 10, 63)
	skip := int64(first) - unit.origin()
	switch {
	case hasDash && from == "" && lastErr == nil:
		return Span{Unit: unit, Count: int64(last), FromEnd: true}, nil
	case !hasDash || firstErr != nil || skip < 0:
	case to == "" || lastErr == nil && int64(last) == ToEnd:
		return Span{Unit: unit, Skip: skip, Count: ToEnd}, nil
	case lastErr == nil && first <= last:
		return Span{Unit: unit, Skip: skip, Count: int64(last-first) + 1}, nil
	}
	return Span{}, Errorf(InvalidRequest, "%.60q is not a range of %s", text, unit).
		WithRemedy("Write FIRST-LAST, FIRST- or -COUNT. Bytes count from 0 and lines from 1, and both ends are included.")
}

// String returns the text that [ParseSpan] reads.
func (s Span) String() string {
	first := s.Skip + s.Unit.origin()
	switch {
	case s.FromEnd:
		return "-" + strconv.FormatInt(s.Count, 10)
	case s.Count >= ToEnd-first:
		return strconv.FormatInt(first, 10) + "-"
	}
	return strconv.FormatInt(first, 10) + "-" + strconv.FormatInt(first+s.Count-1, 10)
}

func (s Span) check() error {
	switch {
	case s == Span{}:
		return nil
	case s.Unit != UnitBytes && s.Unit != UnitLines:
		return Errorf(InvalidRequest, `the unit of a span is "bytes" or "lines", not %.60q`, s.Unit)
	case s.Skip < 0 || s.Count < 0 || s.Count == 0 && !s.FromEnd:
		return Errorf(InvalidRequest, "a span cannot be empty or negative")
	case s.FromEnd && s.Skip != 0:
		return Errorf(InvalidRequest, "a span that counts from the end cannot skip anything")
	}
	return nil
}

func (r Read) check() error {
	hasEnd := r.Span != Span{} && !r.Span.FromEnd && r.Span.Count != ToEnd
	switch {
	case r.Digest != "" && r.Digest != DigestAlways && r.Digest != DigestIfCheap:
		return Errorf(InvalidRequest, `digest is "always" or "if_cheap", not %.60q`, r.Digest)
	case r.Follow && hasEnd:
		return Errorf(InvalidRequest, "a follow cannot stop at the end of the range %s", r.Span).
			WithRemedy("Leave the end out, as in 100-.")
	case r.IfRange != "" && !opaquePattern.MatchString(r.IfRange):
		return Errorf(InvalidRequest, "%.60q is not an ETag", r.IfRange)
	case r.Cursor != "" && (!r.Follow || !opaquePattern.MatchString(r.Cursor)):
		return Errorf(InvalidRequest, "a cursor must come from an earlier follow, and resumes only a follow")
	}
	return r.Span.check()
}

// Chunk is one step of a follow: some bytes of the file, or an event.
type Chunk struct {
	Data []byte `json:"data_b64,omitempty"`
	// Event is EventReady in the first chunk. After EventTruncated or EventRotated, the bytes start again at the
	// beginning of the file.
	Event EventType `json:"event,omitempty"`
	// Cursor is opaque. A follow that is given it goes on after this chunk.
	Cursor string `json:"cursor,omitempty"`
}
