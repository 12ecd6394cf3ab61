package cli

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// A server stands in for the hub, so that the test decides where the command's output is cut.
func TestExecAsJSONKeepsCharactersWhole(t *testing.T) {
	t.Parallel()
	const text, unfinished = "日本語\n", "\xe6"
	var frames bytes.Buffer
	stdout := streams.Framer{To: &frames, Stream: streams.Stdout, Limit: 100}
	for _, piece := range []string{text[:4], text[4:], unfinished} {
		_, err := stdout.Write([]byte(piece))
		testkit.Must(t, err)
	}
	env := rig.MockHub(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(wire.Submitted{
			Receipt: copywork.Receipt{ID: "work", Kind: copywork.KindExec, State: copywork.StateDone, Exit: &copywork.Exit{}},
			Output:  &wire.SmallOutput{Shape: copywork.Shape{Format: copywork.FormatStreams}, Content: frames.Bytes()},
		})
	}))

	result := rig.Run(t, rig.Program(t, "sluice", env, "exec", "--json", "box", "--", "cat")).OK()
	var asText, asBytes string
	for line := range strings.Lines(result.Stdout) {
		piece := rig.Decode[wire.Output](t, line)
		asText += piece.Stdout
		asBytes += string(piece.StdoutB64)
	}
	if asText != text || asBytes != unfinished {
		t.Errorf("%q came as text, and %q as bytes", asText, asBytes)
	}
}
