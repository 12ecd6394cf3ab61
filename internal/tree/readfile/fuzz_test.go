package readfile

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// FuzzPositionInAFile reads one text as a range of bytes, as a range of lines, and as the cursor of a follow.
func FuzzPositionInAFile(f *testing.F) {
	for _, text := range []string{
		"2-3", " 1- ", "-2", "-0", "0-0", "3-2", "+1-2", "1-9223372036854775807", "1.2a.0.5.ff", "1.2a.0.-5.ff",
	} {
		f.Add(text, "one\n\nthree\r\nfour")
	}
	f.Add("-1", "one\ntwo\n")
	f.Fuzz(func(t *testing.T, text, content string) {
		checkSpan(t, copywork.UnitBytes, text, content)
		checkSpan(t, copywork.UnitLines, text, content)
		checkCursor(t, text, content)
	})
}

func checkSpan(t *testing.T, unit copywork.Unit, text, content string) {
	want, isRange := selectPlainly(unit, text, content)
	span, err := copywork.ParseSpan(unit, text)
	if isRange != (err == nil) {
		t.Fatalf("%q as a range of %s has the error %v", text, unit, err)
	}
	if !isRange {
		return
	}
	reparsed, err := copywork.ParseSpan(unit, span.String())
	testkit.Must(t, err)
	for _, span := range []copywork.Span{span, reparsed} {
		offset, length, err := locate(t.Context(), strings.NewReader(content), int64(len(content)), span, math.MaxInt64)
		testkit.Must(t, err)
		if got := content[offset : offset+length]; got != want {
			t.Fatalf("%q became %+v, which selects %q of %q, want %q", text, span, got, content, want)
		}
	}
}

var rangeSyntax = regexp.MustCompile(`^(\d*)-(\d*)$`)

// selectPlainly numbers every byte or line of content, and keeps those whose number is in the range.
func selectPlainly(unit copywork.Unit, text, content string) (selected string, isRange bool) {
	ends := rangeSyntax.FindStringSubmatch(strings.TrimSpace(text))
	if ends == nil {
		return "", false
	}
	items := slices.Collect(strings.Lines(content))
	origin := int64(1)
	if unit == copywork.UnitBytes {
		items = nil
		for i := range len(content) {
			items = append(items, content[i:i+1])
		}
		origin = 0
	}
	first, firstErr := strconv.ParseInt(ends[1], 10, 64)
	last, lastErr := strconv.ParseInt(ends[2], 10, 64)
	switch {
	case ends[1] == "" && lastErr == nil:
		first = origin + int64(len(items)) - last
		last = math.MaxInt64
	case firstErr != nil || first < origin:
		return "", false
	case ends[2] == "":
		last = math.MaxInt64
	case lastErr != nil || last < first:
		return "", false
	}
	var out strings.Builder
	for i, item := range items {
		if number := origin + int64(i); first <= number && number <= last {
			out.WriteString(item)
		}
	}
	return out.String(), true
}

// checkCursor checks that a cursor has an offset at which a file can be read, and that it survives being moved.
func checkCursor(t *testing.T, text, content string) {
	c, err := parseCursor(text)
	if err != nil {
		return
	}
	if c.offset < 0 || c.offset > math.MaxInt64-math.MaxInt32 {
		t.Fatalf("%q has the offset %d", text, c.offset)
	}
	c.offset = int64(len(content))
	c.fingerprint = fingerprint([]byte(content))
	if again, err := parseCursor(c.String()); err != nil || again != c {
		t.Fatalf("%v became %v: %v", c, again, err)
	}
}
