package tlsbatch

import (
	"bytes"
	"net"
	"testing"

	"pgregory.net/rapid"

	"example.com/sluice/internal/testkit"
)

type recorder struct {
	net.Conn
	got    bytes.Buffer
	writes int
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes++
	return r.got.Write(p)
}

// records stands for TLS: it cuts a write into records, each longer than its content.
type records struct {
	net.Conn
	size int
	sent bytes.Buffer
}

func (r *records) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; rest = rest[min(len(rest), r.size):] {
		record := append([]byte("header and tag"), rest[:min(len(rest), r.size)]...)
		r.sent.Write(record)
		if _, err := r.Conn.Write(record); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestNothingStaysBehindAWrite(t *testing.T) {
	noise := []byte(testkit.NoiseString(1, 1<<20))
	rapid.Check(t, func(t *rapid.T) {
		wire := &recorder{}
		under := &Conn{Conn: wire}
		secure := &records{Conn: under, size: rapid.IntRange(1<<10, 16<<10).Draw(t, "record")}
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, len(noise)), 1, 3).Draw(t, "writes") {
			if _, err := under.Over(secure).Write(noise[:n]); err != nil || !bytes.Equal(wire.got.Bytes(), secure.sent.Bytes()) {
				t.Fatalf("%d of %d bytes arrived: %v", wire.got.Len(), secure.sent.Len(), err)
			}
		}
	})
}

func TestALargeWriteTakesFewCalls(t *testing.T) {
	wire := &recorder{}
	under := &Conn{Conn: wire}
	_, err := under.Over(&records{Conn: under, size: 16 << 10}).Write(make([]byte, 1<<20))
	if err != nil || wire.writes > 6 {
		t.Errorf("64 records took %d calls: %v", wire.writes, err)
	}
}
