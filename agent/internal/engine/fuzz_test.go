package engine

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"testing/iotest"

	"example.com/sluice/agent/internal/container"
)

// FuzzDemultiplex checks that each byte of an engine's stream reaches the right writer, and that only a stream of
// whole frames ends without an error.
func FuzzDemultiplex(f *testing.F) {
	stream := frame(1, "out") + frame(2, "err") + frame(0, "") + frame(0, "more")
	f.Add(stream)
	f.Add(stream[:len(stream)-1])
	f.Add(stream + "\x01\x00")
	f.Add(stream + frame(3, "no such exec") + frame(1, "late"))
	f.Add(frame(4, "unknown"))
	f.Add("\x02\x00\x00\x00\xff\xff\xff\xffshort")
	f.Fuzz(func(t *testing.T, stream string) {
		var stdout, stderr strings.Builder
		err := demultiplex(iotest.OneByteReader(strings.NewReader(stream)), &stdout, &stderr)
		wantStdout, wantStderr, wantErr := demultiplexPlainly(stream)
		if stdout.String() != wantStdout || stderr.String() != wantStderr || !errors.Is(err, wantErr) {
			t.Errorf("got %q, %q and %v, want %q, %q and %v",
				stdout.String(), stderr.String(), err, wantStdout, wantStderr, wantErr)
		}
	})
}

func demultiplexPlainly(stream string) (stdout, stderr string, err error) {
	for stream != "" {
		if len(stream) < 8 {
			return stdout, stderr, errBrokeOff
		}
		size := int64(binary.BigEndian.Uint32([]byte(stream[4:8])))
		payload := stream[8:min(8+size, int64(len(stream)))]
		switch stream[0] {
		case 0, 1:
			stdout += payload
		case 2:
			stderr += payload
		case 3:
			return stdout, stderr, container.Refusal{Status: 500, Message: payload[:min(len(payload), payloadBufferSize)]}
		default:
			return stdout, stderr, errBrokeOff
		}
		if int64(len(payload)) < size {
			return stdout, stderr, errBrokeOff
		}
		stream = stream[8+size:]
	}
	return stdout, stderr, nil
}
