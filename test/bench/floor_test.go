package bench

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"example.com/sluice/internal/testkit"
)

// step is something that a copy has to do, some number of times.
type step struct {
	name  string
	times int
	do    func()
}

// floor reports how long steps would take if they kept every core busy, beside Sluice's own time.
func (s *fixture) floor(b *testing.B, work string, steps ...step) {
	var total time.Duration
	var parts []string
	for _, st := range steps {
		st.do() // to warm up
		took := time.Duration(st.times) * s.measure(st.do).client
		total, parts = total+took, append(parts, st.name+" "+number(took.Seconds()))
	}
	least := total.Seconds() / float64(runtime.NumCPU())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(least, "s")
	floorTable.add(
		work,
		strings.Join(parts, "; "),
		number(least),
		timesFloor(work, in, least),
		timesFloor(work, out, least),
	)
}

func timesFloor(work string, w way, least float64) string {
	took, ok := measured[raced{work, w}]
	if !ok {
		return ""
	}
	return fmt.Sprintf("%s (%.1f times)", number(took), took/least)
}

func BenchmarkFloor(b *testing.B) {
	b.Run("LargeFile", func(b *testing.B) {
		s := newFixture(b)
		source := s.randomFile(b, local, largeSize)
		read := func() {
			f, err := os.Open(source)
			testkit.Must(b, err)
			defer f.Close()
			_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, make([]byte, piece))
			testkit.Must(b, err)
		}
		s.floor(
			b,
			largeWork,
			append(s.carry(b, largeSize), step{"read", 1, read}, step{"write", 1, func() { s.spool(b, largeSize) }})...)
	})
	b.Run("Tree", func(b *testing.B) {
		s := newFixture(b)
		source := s.goTree(b, local)
		files := readTree(b, source)
		var plain, packed []byte
		for _, f := range files {
			plain = append(plain, f.content...)
		}
		enc, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
		testkit.Must(b, err)
		dec, err := zstd.NewReader(nil)
		testkit.Must(b, err)
		defer dec.Close()
		packed = enc.EncodeAll(plain, nil)
		s.floor(b, treeWork, append(s.carry(b, len(packed)),
			step{"read", 1, func() { walkTree(b, source, func(string, []byte) {}) }},
			step{"zstd", 1, func() {
				plain, err = dec.DecodeAll(enc.EncodeAll(plain, packed[:0]), plain[:0])
				testkit.Must(b, err)
			}},
			step{"create", 1, func() { writeTree(b, s.scratch(b, local), files) }})...)
	})
}

const piece = 256 << 10

func repeat(b *testing.B, w io.Writer, size int) {
	data := []byte(testkit.NoiseString(1, piece))
	for ; size > 0; size -= piece {
		if _, err := w.Write(data); err != nil {
			b.Error(err)
			return
		}
	}
}

// carry returns what it takes to get size bytes from one end to the other.
func (s *fixture) carry(b *testing.B, size int) []step {
	server := httptest.NewTLSServer(nil) // for its certificate
	b.Cleanup(server.Close)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server.TLS)
	testkit.Must(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	hop := func() {
		go func() {
			if conn, err := listener.Accept(); err == nil {
				repeat(b, conn, size)
				_ = conn.Close()
			}
		}()
		trust := s.TLS()
		trust.RootCAs.AddCert(server.Certificate())
		conn, err := tls.Dial("tcp", listener.Addr().String(), trust)
		testkit.Must(b, err)
		defer conn.Close()
		_, err = io.Copy(io.Discard, conn)
		testkit.Must(b, err)
	}
	return []step{
		{"two TLS hops", 2, hop},
		{"two SHA-256", 2, func() { repeat(b, sha256.New(), size) }},
		{"spool", 1, func() { s.spool(b, size) }},
	}
}

func (s *fixture) spool(b *testing.B, size int) {
	f, err := os.Create(s.Path("spool"))
	testkit.Must(b, err)
	repeat(b, f, size)
	testkit.Must(b, os.Remove(f.Name()))
	testkit.Must(b, f.Close())
}

// treeFile is a directory if it has no content.
type treeFile struct {
	path    string
	content []byte
}

func walkTree(b *testing.B, root string, visit func(path string, content []byte)) {
	testkit.Must(b, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !d.IsDir() {
			content, err = os.ReadFile(path)
		}
		visit(strings.TrimPrefix(path, root), content)
		return err
	}))
}

func readTree(b *testing.B, root string) (files []treeFile) {
	walkTree(b, root, func(path string, content []byte) { files = append(files, treeFile{path, content}) })
	return files[1:]
}

func writeTree(b *testing.B, root string, files []treeFile) {
	for _, f := range files {
		if f.content == nil {
			testkit.Must(b, os.Mkdir(root+f.path, 0o755))
		} else {
			testkit.Must(b, os.WriteFile(root+f.path, f.content, 0o644))
		}
		testkit.Must(b, os.Chtimes(root+f.path, time.Time{}, time.Unix(1e9, 0)))
	}
}
