package readfile

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"example.com/sluice/copywork"
)

func TestASpanOfLinesSelectsWhatSplittingTheWholeFileWould(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		// Some lines are longer than a step of the scan.
		lengths := rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 7, 16<<10 - 1, 16 << 10, 40 << 10}), 0, 12).Draw(rt, "lines")
		var content strings.Builder
		for _, length := range lengths {
			content.WriteString(strings.Repeat("x", length) + "\n")
		}
		text := content.String() + rapid.SampledFrom([]string{"", "unfinished"}).Draw(rt, "end")
		lines := slices.Collect(strings.Lines(text))

		skip := rapid.IntRange(0, 14).Draw(rt, "skip")
		count := rapid.IntRange(0, 14).Draw(rt, "count")
		rest := lines[min(skip, len(lines)):]
		for span, want := range map[copywork.Span][]string{
			{Skip: int64(skip), Count: int64(count + 1)}: rest[:min(count+1, len(rest))],
			{Skip: int64(skip), Count: copywork.ToEnd}:   rest,
			{Count: int64(count), FromEnd: true}:         lines[max(len(lines)-count, 0):],
		} {
			span.Unit = copywork.UnitLines
			offset, length, err := locate(t.Context(), strings.NewReader(text), int64(len(text)), span, 1<<30)
			if err != nil || text[offset:offset+length] != strings.Join(want, "") {
				rt.Fatalf("the lines %s are at %d+%d, %v", span, offset, length, err)
			}
		}
	})
}

// zeros is an endless line.
type zeros struct{ read int }

func (z *zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	z.read += len(p)
	return len(p), nil
}

func TestAnEndlessLineEndsAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	for _, span := range []copywork.Span{{Count: 1}, {Skip: 1, Count: copywork.ToEnd}, {Count: 1, FromEnd: true}} {
		span.Unit = copywork.UnitLines
		var file zeros
		_, _, err := locate(t.Context(), &file, 1<<40, span, limit)
		if !errors.Is(err, copywork.LimitExceeded) || !strings.Contains(err.Error(), "max_scan_bytes") ||
			file.read > 2*limit {
			t.Errorf("the lines %s: %v, after %d bytes", span, err, file.read)
		}
	}
}
