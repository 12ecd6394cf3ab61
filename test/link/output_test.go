package link

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// The provider here is honest. The test plays it to choose where the output is cut into frames.
func TestTextThatFramesCutInsideCharactersComesAsText(t *testing.T) {
	s := start(t, "")
	text := strings.Repeat("日本\n", 4000)
	const unfinished = "\xe6\x97"
	var frames bytes.Buffer
	stdout := &streams.Framer{To: &frames, Stream: streams.Stdout, Limit: 1 << 20}
	stderr := &streams.Framer{To: &frames, Stream: streams.Stderr, Limit: 1 << 20}
	for piece := range slices.Chunk([]byte(text+unfinished), 4096) {
		_, _ = stdout.Write(piece)
		_, _ = stderr.Write(piece)
	}

	provider := s.enroll("played")
	stream, err := provider.Pull(t.Context())
	testkit.Must(t, err)
	hello := &linkpb.Hello{
		Protocol:   link.Protocol,
		Queue:      "queue",
		Room:       100,
		SealingKey: []byte(testkit.NoiseString(1, 32)),
	}
	testkit.Must(t, stream.Send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: hello}}))
	how := behavior{work: func(id string) {
		receipt := copywork.Receipt{ID: id, Bytes: stdout.Size + stderr.Size, Exit: &copywork.Exit{}}
		output := blob.Inline(copywork.Shape{Format: copywork.FormatStreams}, frames.Bytes())
		report := link.Report{Receipt: receipt, Incarnation: "one", Output: output}
		if _, err := provider.Report(t.Context(), report.Encode()); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	}}
	go func() {
		for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
			how.answer(stream, in)
		}
	}()

	req, err := http.NewRequestWithContext(
		t.Context(),
		http.MethodPost,
		s.URL+"/v1/sandboxes/box@played/exec",
		strings.NewReader(`{"args":["cat"]}`),
	)
	testkit.Must(t, err)
	req.Header.Set("Authorization", "Bearer "+s.Config.Key)
	resp, err := s.HTTP().Do(req)
	testkit.Must(t, err)
	defer resp.Body.Close()
	var got wire.Output
	for lines := json.NewDecoder(resp.Body); lines.More(); {
		var line wire.Output
		testkit.Must(t, lines.Decode(&line))
		got.Stdout += line.Stdout
		got.Stderr += line.Stderr
		got.StdoutB64 = append(got.StdoutB64, line.StdoutB64...)
		got.StderrB64 = append(got.StderrB64, line.StderrB64...)
	}
	if got.Stdout != text || got.Stderr != text {
		t.Errorf("status %d: of %d bytes of text, stdout has %d and stderr %d", resp.StatusCode, len(text), len(got.Stdout),
			len(got.Stderr))
	}
	if string(got.StdoutB64) != unfinished || string(got.StderrB64) != unfinished {
		t.Errorf("the bytes that are no text are %.20q and %.20q, want %q", got.StdoutB64, got.StderrB64, unfinished)
	}
}
