package search

import (
	"bytes"
	"context"
	"errors"
	"io"
	"unicode/utf8"
)

// scanLongLine searches the line at offset, which is longer than the buffer or than the limit. It returns the offset
// of the next line.
func (s *scan) scanLongLine(ctx context.Context, offset int64) (next int64, err error) {
	// The line's start is reported before the rest is read, because the search may end before the line does.
	end, err := s.findLineEnd(ctx, offset, offset+int64(s.limits.LineBytes)+1)
	if err != nil {
		return 0, err
	}
	l := s.nextLine(offset, end-offset)
	searched := s.wantsMatches()
	matched := false
	if searched {
		matched, err = s.matchLongLine(ctx, l)
	}
	switch {
	case err != nil:
	case matched:
		err = s.takeMatch(l)
	default:
		err = s.passLine(l)
	}
	if err != nil || !s.wantsMatches() && s.after == 0 {
		return 0, err
	}
	end, err = s.findLineEnd(ctx, end, s.file.size)
	if searched && l.length > int64(s.limits.LineBytes) && !errors.Is(err, errBinary) {
		// Nothing was missed in a line that has none of the pattern's literals, as is usual for a minified file.
		mayMatch := true
		if err == nil {
			mayMatch, err = s.hasCandidate(ctx, offset, end)
		}
		if mayMatch || err != nil {
			s.reportCut(offset)
		}
	}
	return end + 1, err
}

// reportCut adds the limit on a line's length to the results, once for each file.
func (s *scan) reportCut(position int64) {
	if !s.sawCut {
		s.sawCut = true
		s.add(result{limit: limitLineBytes}, position)
	}
}

// findLineEnd returns the offset of the first "\n" from offset on. It gives up at stop, or at the end of the file.
func (s *scan) findLineEnd(ctx context.Context, offset, stop int64) (int64, error) {
	for offset < min(stop, s.file.size) {
		if len(s.buffered(offset)) == 0 {
			if err := s.fill(ctx, offset); err != nil {
				return 0, err
			}
		}
		text := s.buffered(offset)
		text = text[:min(int64(len(text)), stop-offset)]
		if i := bytes.IndexByte(text, '\n'); i >= 0 {
			return offset + int64(i), nil
		}
		offset += int64(len(text))
	}
	return offset, nil
}

// shownLength returns how much of a line is searched and shown. A cut does not split a character.
func (s *scan) shownLength(l line) (int64, error) {
	length := int64(s.limits.LineBytes)
	if l.length <= length {
		return l.length, nil
	}
	from := max(length-utf8.UTFMax+1, 0)
	around, err := s.readAt(l.offset+from, length-from+1)
	for i := len(around) - 1; i >= 0; i-- {
		if utf8.RuneStart(around[i]) {
			return from + int64(i), err
		}
	}
	return length, err
}

func (s *scan) matchLongLine(ctx context.Context, l line) (bool, error) {
	start, end, err := s.matchedRange(l)
	if err != nil {
		return false, err
	}
	found, err := s.hasCandidate(ctx, start, end)
	if err != nil || !found || s.pattern.regexp == nil {
		return found, err
	}
	return s.pattern.matchesStream(ctx, io.NewSectionReader(s.file, start, end-start))
}

// matchedRange is withoutMarks for a line that is not in memory.
func (s *scan) matchedRange(l line) (start, end int64, err error) {
	length, err := s.shownLength(l)
	if err != nil || length == 0 {
		return l.offset, l.offset, err
	}
	start = l.offset
	end = l.offset + length
	last, err := s.readAt(end-1, 1)
	if err != nil {
		return 0, 0, err
	}
	if string(last) == "\r" && length == l.length {
		end--
	}
	if start > 0 {
		return start, end, nil
	}
	first, err := s.readAt(0, min(int64(len(byteOrderMark)), end))
	if bytes.Equal(first, byteOrderMark) {
		start += int64(len(first))
	}
	return start, end, err
}

// hasCandidate reports whether the file has one of the pattern's literals between start and end.
func (s *scan) hasCandidate(ctx context.Context, start, end int64) (bool, error) {
	for {
		if int64(len(s.buffered(start))) < end-start {
			if err := s.fill(ctx, start); err != nil {
				return false, err
			}
		}
		text := s.buffered(start)
		s.finder.reset(text[:min(int64(len(text)), end-start)])
		if s.finder.candidate(0) >= 0 {
			return true, nil
		}
		if int64(len(text)) >= end-start || len(text) < bufferSize {
			return false, nil
		}
		// The pieces overlap, so that no literal falls between two.
		start += bufferSize - maxLiteralBytes
	}
}
