package codec

import (
	"bytes"
	"encoding/base64"
	"io"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// line takes bytes at a rate, by a clock of its own.
type line struct {
	bytes.Buffer
	perByte time.Duration
	clock   time.Time
}

func (l *line) Write(p []byte) (int, error) {
	l.clock = l.clock.Add(time.Duration(len(p)) * l.perByte)
	return l.Buffer.Write(p)
}

func TestCompressionGoesWhereItPays(t *testing.T) {
	const size, fast, slow = 16 * segmentSize, time.Nanosecond, 40 * time.Nanosecond
	noise, text := testkit.NoiseString(1, size), strings.Repeat("all work, no play\n", size)[:size]
	// In each 64 bytes, 16 are zeros: it shrinks, but not by half.
	loose := []byte(base64.StdEncoding.EncodeToString([]byte(noise))[:size])
	for i := 0; i < size; i += 64 {
		clear(loose[i : i+16])
	}
	for _, c := range []struct {
		name, plain string
		perByte     time.Duration
		always      bool
		// The first segments leave before the line's speed is known.
		leastStored, mostStored int
	}{
		{"nothing", "", fast, false, 0, 0},
		{"text on a fast line", text, fast, false, 0, 0},
		{"noise on a slow line", noise, slow, false, 16, 16},
		{"noise, always", noise, fast, true, 0, 0},
		{"noise between text", text + noise + text + "end", fast, false, 16 - maxCompressors - 1, 16},
		{"loose data on a fast line", string(loose), fast, false, 16, 16},
		{"loose data on a slow line", string(loose), slow, false, 0, maxCompressors + 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			sent := &line{perByte: c.perByte}
			w := NewCompressor(sent, c.always)
			w.now = func() time.Time { return sent.clock }
			_, err := io.Copy(w, struct{ io.Reader }{strings.NewReader(c.plain)})
			testkit.Must(t, err)
			testkit.Must(t, w.Close())
			if stored := bytes.Count(sent.Bytes(), appendStored(nil, nil)); stored < c.leastStored || stored > c.mostStored {
				t.Errorf("%d segments were stored, want %d to %d", stored, c.leastStored, c.mostStored)
			}
			plain, err := Decompress(sent, copywork.Shape{Zstd: true})
			testkit.Must(t, err)
			defer plain.Close()
			if got, err := io.ReadAll(plain); err != nil || string(got) != c.plain {
				t.Errorf("got back %d other bytes: %v", len(got), err)
			}
		})
	}
}
