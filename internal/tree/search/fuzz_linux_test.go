package search

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

// FuzzSearch compares the search of one file with [searchPlainly], for any pattern and any content.
func FuzzSearch(f *testing.F) {
	f.Add("fo+|ba[rz]$", "\uFEFFfoo\r\nx\ny\nbar\r\nbaz!", false, false, uint8(1), uint8(0), uint8(0))
	f.Add("kelvin", "\u212Aelvin\nKELVIN IN UPPER CASE\n", true, true, uint8(0), uint8(0), uint8(0))
	f.Add("^(ab){2,}é", "ababé and more\nababababé\nababé\n", false, false, uint8(2), uint8(1), uint8(7))
	f.Add(`(?i:a)B\x{FFFD}?`, "aB\xff\nAb\n", false, false, uint8(0), uint8(2), uint8(0))
	f.Add("a", "a\n\x00", false, false, uint8(0), uint8(0), uint8(0))
	f.Fuzz(func(t *testing.T, text, content string, fixed, ignoreCase bool, context, maxCount, maxLine uint8) {
		// As literal text, U+FFFD matches only itself. In the model, it also matches any byte that is not UTF-8.
		if strings.ContainsAny(text, "\n\uFFFD") || len(text) > 200 || len(content) > 2*maxHeldLine {
			return
		}
		search := copywork.Search{
			Pattern:    text,
			Fixed:      fixed,
			IgnoreCase: ignoreCase,
			Context:    int(context % 4),
			MaxCount:   int(maxCount % 4),
		}
		compiled, err := compile(search)
		if err != nil || compiled.size > 500 {
			return
		}
		// The model can cut only valid UTF-8.
		lineBytes := bufferSize
		if maxLine > 0 && utf8.ValidString(content) {
			lineBytes = int(maxLine)
		}
		var want []copywork.Match
		if !strings.Contains(content, "\x00") {
			want, _ = searchPlainly(content, search, lineBytes)
		}
		if got := searchInMemory(t, search, compiled, content, lineBytes); !slices.Equal(got, want) {
			t.Errorf("%+v in %q, cut at %d:\ngot  %#v\nwant %#v", search, content, lineBytes, got, want)
		}
	})
}

type memoryFile struct{ *strings.Reader }

func (memoryFile) Close() error { return nil }

func searchInMemory(
	t *testing.T, search copywork.Search, compiled *pattern, content string, lineBytes int,
) (matches []copywork.Match) {
	path, err := copywork.ParsePath("/f")
	testkit.Must(t, err)
	s := &Search{
		req:     copywork.Request{Path: path, Search: search},
		limits:  Limits{Timeout: time.Minute, Matches: math.MaxInt, LineBytes: lineBytes, Bytes: math.MaxInt32},
		pattern: compiled,
		file:    &openFile{memoryFile{strings.NewReader(content)}, int64(len(content))},
	}
	var out output
	testkit.Must(t, s.Send(t.Context(), tree.Job{Receipt: &copywork.Receipt{}}, &out))
	for line := range strings.Lines(out.String()) {
		var match copywork.Match
		testkit.Must(t, json.Unmarshal([]byte(line), &match))
		matches = append(matches, match)
	}
	return matches
}
