package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/testkit"
)

func TestLongMatchesAreEncodedLikeShortOnes(t *testing.T) {
	for _, unit := range []string{"a", "\x01\"\\", "é", "a😀", "\xff", "\x80", "€\xe2"} {
		match := copywork.Match{Path: `,"text":""` + unit, Line: 7, Text: "-" + strings.Repeat(unit, 2*textPiece), Cut: true}
		var inPieces strings.Builder
		testkit.Must(t, encodeMatch(&inPieces, match))
		atOnce, err := json.Marshal(match)
		testkit.Must(t, err)
		var got, want map[string]any
		testkit.Must(t, json.Unmarshal([]byte(inPieces.String()), &got))
		testkit.Must(t, json.Unmarshal(atOnce, &want))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("a text of %q is encoded as %.200s", unit, inPieces.String())
		}
	}
}

func TestALongLineWaitsForMemory(t *testing.T) {
	whole := budget.Outgoing
	budget.Outgoing = budget.NewPool(0)
	t.Cleanup(func() { budget.Outgoing = whole })
	line := func(text string) string { return `{"path":"f","line":1,"text":"` + text + "\"}\n" }
	r := &matchReader{lineReader: newLineReader[copywork.Match](nil, maxLine)}
	r.pending = []byte(line("short") + line(strings.Repeat("x", maxShortLine)))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.nextMatch(ended)
	testkit.Must(t, err)
	if _, err := r.nextMatch(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("with no memory to borrow, a long line gives %v", err)
	}
}
