package process

import (
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/testkit"
)

func plenty() (release func()) { return func() {} }

// written is an output as one byte for each offset, with the stream that it came from.
type written struct {
	data  []byte
	kinds []streams.Kind
}

// readAll reads from offset to the end, checks each frame against want, and returns the size of the gap.
func readAll(t *testing.T, b *Buffer, offset int64, want written) (dropped int64) {
	t.Helper()
	for offset < int64(len(want.data)) {
		r, err := b.read(nil, offset)
		testkit.Must(t, err)
		for rest := r.frames; len(rest) > 0; {
			var frame streams.Frame
			frame, rest, err = streams.Cut(rest)
			testkit.Must(t, err)
			dropped += frame.Gap.Bytes
			for i, got := range frame.Data {
				if at := offset + int64(i); got != want.data[at] || frame.Kind != want.kinds[at] {
					t.Fatalf("offset %d has %d on stream %d", at, got, frame.Kind)
				}
			}
			offset += frame.Size()
		}
		if r.next != offset {
			t.Fatalf("the frames end at %d, but the next offset is %d", offset, r.next)
		}
	}
	return dropped
}

func TestAnyOffsetGivesTheKeptBytesAfterAGap(t *testing.T) {
	random := rand.New(testkit.Noise(1))
	const size = 4 * chunkSize
	b := newBuffer(size, plenty)
	b.AllowDropping()
	var want written
	for i := range 400 {
		piece := testkit.NoiseString(byte(i), 1+random.IntN(1<<random.IntN(17)))
		kind := streams.Stdout + streams.Kind(random.IntN(2))
		_, _ = io.WriteString(b.Writer(kind), piece)
		want.data = append(want.data, piece...)
		want.kinds = append(want.kinds, slices.Repeat([]streams.Kind{kind}, len(piece))...)
		readAll(t, b, max(b.Size()-random.Int64N(2*size), 0), want)
	}
	dropped := readAll(t, b, 0, want)
	if kept := b.Size() - dropped; kept > size || kept < size/2 {
		t.Errorf("%d bytes are kept in a buffer of %d", kept, size)
	}
	restored := newBuffer(size, plenty)
	restored.Restore(b.Snapshot())
	if again := readAll(t, restored, 0, want); again != dropped {
		t.Errorf("the gap is %d bytes after a restore, and was %d", again, dropped)
	}
}

func TestAHeldBufferDropsOnlyWhatIsAcknowledged(t *testing.T) {
	b := newBuffer(MinBufferBytes, plenty)
	// Bytes that alternate between the streams make the chunks hold as little as they can.
	fill := func() {
		for kind := streams.Stdout; ; kind = streams.Stdout + streams.Stderr - kind {
			if _, full := b.add(kind, []byte{0}); full != nil {
				return
			}
		}
	}
	fill()
	full := b.Size()
	b.acknowledge(b.chunks[1].start - 1)
	if fill(); b.Size() != full || b.start() != 0 {
		t.Errorf("it has dropped %d bytes that were not acknowledged", b.start())
	}
	b.acknowledge(full - live.AckEvery)
	if fill(); b.Size() == full {
		t.Error("it still waits for a client that has read everything, and acknowledged as often as it must")
	}
}

func TestBuffersShareTheMemoryOfTheirSandbox(t *testing.T) {
	const share = 8 * chunkSize
	table := NewTable(Limits{BufferBytes: 1 << 20, TotalBufferBytes: 4 * share})
	flood := func(id, sandbox string) (_ *Process, chunks int) {
		p := table.Add(copywork.Work{ID: id, Incarnation: sandbox}, false)
		p.Output.AllowDropping()
		_, _ = p.Output.Writer(streams.Stdout).Write(make([]byte, 2<<20))
		return p, len(p.Output.chunks)
	}
	first, firstChunks := flood("1", "a")
	_, second := flood("2", "a")
	_, elsewhere := flood("3", "b")
	first.Remove()
	_, later := flood("4", "a")
	if got, want := []int{firstChunks, second, elsewhere, later}, []int{10, 2, 10, 10}; !slices.Equal(got, want) {
		t.Errorf("the buffers have %v chunks, want %v", got, want)
	}
}
