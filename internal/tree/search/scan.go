package search

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// maxHeldLine is the longest text that a result holds in memory.
const maxHeldLine = 4 << 10

var (
	newline       = []byte("\n")
	byteOrderMark = []byte("\uFEFF")

	// errBinary ends the scan of a file at a buffer with a NUL byte, as in GNU grep. A hole reads as NUL bytes.
	errBinary = errors.New("the file is binary")
)

// line is where a line is in its file. Its length leaves out the "\n".
type line struct{ number, offset, length int64 }

// scan is the search of one file. It ends at the size that the file had when it was opened.
type scan struct {
	*worker
	file openFile
	path string

	// data is the part of the buffer that holds the file's bytes from start. furthest is how far the file was read.
	data            []byte
	start, furthest int64
	// passed counts the lines before the next one to look at.
	passed  int64
	matches int
	// before has the lines that are the context of the next match, and after is how many more lines are the context
	// of the last.
	before []line
	after  int
	sawCut bool
}

func (w *worker) scanFile(ctx context.Context, file openFile, path string) error {
	s := scan{worker: w, file: file, path: path}
	err := s.scanAll(ctx)
	w.batch.files++
	w.batch.bytes += s.furthest
	if errors.Is(err, errBinary) {
		return nil
	}
	return err
}

func (s *scan) scanAll(ctx context.Context) error {
	maxLine := s.limits.LineBytes
	for offset := int64(0); offset < s.file.size && (s.wantsMatches() || s.after > 0); {
		// A window is too short to hold the whole of a line that must be cut.
		window := s.buffered(offset)
		window = window[:min(len(window), maxLine+1)]
		whole := bytes.LastIndexByte(window, '\n') + 1
		if len(window) <= maxLine && offset+int64(len(window)) == s.file.size {
			whole = len(window)
		}
		var err error
		switch {
		case whole > 0:
			err = s.scanLines(ctx, window[:whole], offset)
			offset += int64(whole)
		case len(window) <= maxLine && len(window) < bufferSize:
			err = s.fill(ctx, offset)
		default:
			offset, err = s.scanLongLine(ctx, offset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) wantsMatches() bool {
	return s.req.Search.MaxCount == 0 || s.matches < s.req.Search.MaxCount
}

// buffered returns the file's bytes from offset, as far as they are in the buffer.
func (s *scan) buffered(offset int64) []byte {
	if offset < s.start || offset > s.start+int64(len(s.data)) {
		return nil
	}
	return s.data[offset-s.start:]
}

// fill reads the file from offset into the buffer.
func (s *scan) fill(ctx context.Context, offset int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if s.searched.Load()+s.batch.bytes+offset > s.limits.Bytes {
		return limitBytes
	}
	if offset > 0 && len(s.batch.results) == 0 {
		s.passOn() // The rest of a large file may take long.
	}
	n, err := s.file.ReadAt(s.buffer[:max(min(bufferSize, s.file.size-offset), 0)], offset)
	s.data = s.buffer[:n]
	s.start = offset
	s.furthest = max(s.furthest, offset+int64(n))
	if errors.Is(err, io.EOF) {
		s.file.size = offset + int64(n)
	} else if err != nil {
		return err
	}
	if bytes.IndexByte(s.data, 0) >= 0 {
		return errBinary
	}
	return nil
}

// scanLines searches text, which is whole lines and starts at offset.
func (s *scan) scanLines(ctx context.Context, text []byte, offset int64) error {
	s.finder.reset(text)
	done := 0
	for from := 0; from < len(text) && s.wantsMatches(); {
		hit := s.finder.candidate(from)
		if hit < 0 {
			break
		}
		start := from + bytes.LastIndexByte(text[from:hit], '\n') + 1
		content, _, _ := bytes.Cut(text[start:], newline)
		from = min(start+len(content)+1, len(text))
		matched, err := s.pattern.matches(ctx, withoutMarks(content, offset+int64(start)))
		if err != nil {
			return err
		}
		if !matched {
			continue
		}
		if err := s.passLines(text[done:start], offset+int64(done)); err != nil {
			return err
		}
		if err := s.takeMatch(s.nextLine(offset+int64(start), int64(len(content)))); err != nil {
			return err
		}
		done = from
	}
	if s.after == 0 && offset+int64(len(text)) == s.file.size {
		return nil // No later line needs a number.
	}
	return s.passLines(text[done:], offset+int64(done))
}

// withoutMarks returns what a pattern sees of the line at offset: no byte order mark, and no "\r" at its end.
func withoutMarks(content []byte, offset int64) []byte {
	if offset == 0 {
		content = bytes.TrimPrefix(content, byteOrderMark)
	}
	return bytes.TrimSuffix(content, []byte("\r"))
}

func (s *scan) nextLine(offset, length int64) line {
	s.passed++
	return line{s.passed, offset, length}
}

// passLines goes past text, which is whole lines that are not matches. It looks at each line only if it may be context.
func (s *scan) passLines(text []byte, offset int64) error {
	for len(text) > 0 {
		if s.after == 0 {
			skip := len(text) - len(lastLines(text, s.req.Search.Context))
			s.passed += int64(bytes.Count(text[:skip], newline))
			text = text[skip:]
			offset += int64(skip)
			break
		}
		content, rest, _ := bytes.Cut(text, newline)
		if err := s.passLine(s.nextLine(offset, int64(len(content)))); err != nil {
			return err
		}
		text = rest
		offset += int64(len(content)) + 1
	}
	for content := range bytes.Lines(text) {
		s.remember(s.nextLine(offset, int64(len(bytes.TrimSuffix(content, newline)))))
		offset += int64(len(content))
	}
	return nil
}

// lastLines returns the last n lines of text.
func lastLines(text []byte, n int) []byte {
	start := len(text)
	for ; n > 0 && start > 0; n-- {
		start = bytes.LastIndexByte(text[:start-1], '\n') + 1
	}
	return text[start:]
}

// passLine takes a line that is not a match.
func (s *scan) passLine(l line) error {
	if s.after == 0 {
		s.remember(l)
		return nil
	}
	s.after--
	return s.emit(l, true, l)
}

func (s *scan) remember(l line) {
	s.before = append(s.before, l)
	if len(s.before) > s.req.Search.Context {
		s.before = slices.Delete(s.before, 0, 1)
	}
}

func (s *scan) takeMatch(match line) error {
	for _, l := range s.before {
		if err := s.emit(l, true, match); err != nil {
			return err
		}
	}
	s.before = s.before[:0]
	s.matches++
	s.after = s.req.Search.Context
	return s.emit(match, false, match)
}

// emit adds the result for l. The search has come as far as the line current.
func (s *scan) emit(l line, isContext bool, current line) error {
	found := result{match: copywork.Match{Path: s.path, Line: l.number, Context: isContext}}
	length, err := s.shownLength(l)
	if err != nil {
		return err
	}
	found.match.Cut = length < l.length
	if found.match.Cut {
		s.reportCut(current.offset)
	}
	switch text := s.buffered(l.offset); {
	case length > maxHeldLine:
		found.long = io.NewSectionReader(s.file, l.offset, length)
	case int64(len(text)) >= length:
		found.match.Text = string(text[:length])
	default:
		text, err := s.readAt(l.offset, length)
		if err != nil {
			return err
		}
		found.match.Text = string(text)
	}
	s.add(found, current.offset+min(current.length, int64(s.limits.LineBytes)))
	return nil
}

// readAt reads a few bytes without using the buffer. It returns fewer if the file has shrunk.
func (s *scan) readAt(offset, length int64) ([]byte, error) {
	return tree.ReadUpTo(s.file, make([]byte, length), offset)
}
