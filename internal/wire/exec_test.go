package wire

import (
	"slices"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestOutputStreamsKeepCharactersWhole(t *testing.T) {
	const text = "aé日本語😀\uFFFD\n"
	// Each stream is followed by what must come as bytes: nothing, or an unfinished character.
	for _, unfinished := range []string{"", "\xe6", "\xf0\x9f\x98"} {
		for size := 1; size <= len(text); size++ {
			var got Output
			stdout, stderr, flush := OutputStreams(func(out Output) error {
				got.Stdout += out.Stdout
				got.Stderr += out.Stderr
				got.StdoutB64 = append(got.StdoutB64, out.StdoutB64...)
				got.StderrB64 = append(got.StderrB64, out.StderrB64...)
				return nil
			})
			for piece := range slices.Chunk([]byte(text+unfinished), size) {
				_, err := stdout.Write(piece)
				testkit.Must(t, err)
				_, err = stderr.Write(piece)
				testkit.Must(t, err)
				clear(piece) // The caller uses its buffer again.
			}
			if got.Stdout != text || got.Stderr != text {
				t.Errorf("writes of %d bytes gave %+v before the flush", size, got)
			}
			testkit.Must(t, flush())
			if string(got.StdoutB64) != unfinished || string(got.StderrB64) != unfinished {
				t.Errorf("writes of %d bytes gave %+v, want the bytes %q", size, got, unfinished)
			}
		}
	}
}
