package mcpserver

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"example.com/sluice/copywork"
)

// This file has the buffers that bound a tool's output while it is being collected.

const (
	// maxOutputBytes bounds the text of one result, apart from its notes.
	maxOutputBytes = 100 << 10
	// maxLineBytes bounds a line that is shown only so that it can be recognized, such as a match.
	maxLineBytes = 1000
)

// errFull stops a read or a listing whose output has reached its limit.
var errFull = copywork.Errorf(copywork.LimitExceeded, "the output has reached its limit")

// prefix returns at most limit bytes from the start of s, and splits no character.
func prefix(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	end := limit
	for end > max(limit-utf8.UTFMax+1, 0) && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end]
}

// shorten is prefix with a mark where something was left out.
func shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return prefix(s, limit) + "…"
}

// wholeLines is prefix, but ends with a whole line if there is one.
func wholeLines(s string, limit int) string {
	kept := prefix(s, limit)
	if end := strings.LastIndexByte(kept, '\n'); end >= 0 && len(kept) < len(s) {
		return kept[:end+1]
	}
	return kept
}

// setText sets the text to a guest's bytes. JSON cannot carry bytes that are not UTF-8, so it replaces them.
func (r *result) setText(raw string) {
	r.text = strings.ToValidUTF8(raw, "\uFFFD")
	if r.text != raw {
		r.note("Bytes that are not UTF-8 are shown as \uFFFD.")
	}
}

// window is a writer that drops skip bytes, keeps the next limit bytes, and fails with errFull if more come.
type window struct {
	skip  int64
	limit int
	kept  []byte
	full  bool
}

func (w *window) Write(p []byte) (int, error) {
	skipped := int(min(w.skip, int64(len(p))))
	w.skip -= int64(skipped)
	taken := min(len(p)-skipped, w.limit-len(w.kept))
	w.kept = append(w.kept, p[skipped:skipped+taken]...)
	if skipped+taken < len(p) {
		w.full = true
		return skipped + taken, errFull
	}
	return len(p), nil
}

// page collects the lines of a result, from the one at offset, until they reach maxOutputBytes.
type page struct {
	offset int
	// seen counts the lines that were skipped or kept.
	seen  int
	lines []string
	bytes int
	full  bool
}

// add returns errFull once a line does not fit.
func (p *page) add(line string) error {
	switch {
	case p.seen < p.offset:
	case p.full || p.bytes+len(line) > maxOutputBytes:
		p.full = true
		return errFull
	default:
		p.lines = append(p.lines, line)
		p.bytes += len(line) + len("\n")
	}
	p.seen++
	return nil
}

// result takes the outcome of the listing or search that has filled the page. Its text is ifNone if that found nothing.
func (p *page) result(receipt copywork.Receipt, err error, ifNone string) (result, error) {
	if err != nil && !errors.Is(err, errFull) {
		return result{}, err
	}
	r := result{text: strings.Join(p.lines, "\n")}
	switch {
	case p.full:
		r.noteCut("more lines follow. Repeat the call with offset=%d for them.", p.seen)
	case p.seen == 0:
		r.text = ifNone
	case len(p.lines) == 0:
		r.note("The result has only %d lines, so nothing is at offset %d.", p.seen, p.offset)
	}
	r.noteReceipt(receipt)
	return r, nil
}

// headAndTail is a writer that keeps the start and the end of a stream of any length.
type headAndTail struct {
	head, tail []byte
	total      int64
}

// endBytes is how much headAndTail keeps of each end. A command's two streams then fit into one result.
const endBytes = maxOutputBytes / 4

func (h *headAndTail) Write(p []byte) (int, error) {
	h.total += int64(len(p))
	taken := min(len(p), endBytes-len(h.head))
	h.head = append(h.head, p[:taken]...)
	h.tail = append(h.tail, p[taken:]...)
	// The tail may grow to twice its size, so that it is not moved for each small write.
	if len(h.tail) > 2*endBytes {
		h.tail = append(h.tail[:0], h.tail[len(h.tail)-endBytes:]...)
	}
	return len(p), nil
}

func (h *headAndTail) isCut() bool { return h.total > 2*endBytes }

// String returns the stream, with a mark in place of its middle if that was dropped.
func (h *headAndTail) String() string {
	if !h.isCut() {
		return string(h.head) + string(h.tail)
	}
	// The last character of the head and the first of the tail may be incomplete, so both are dropped.
	head := prefix(string(h.head), endBytes-1)
	tail := string(h.tail[len(h.tail)-endBytes:])
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	return fmt.Sprintf("%s\n[… %d bytes left out …]\n%s", head, h.total-int64(len(head)+len(tail)), tail)
}
