package link

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestOversizedAndMalformedMessages(t *testing.T) {
	s := start(t, "")
	l := s.enroll("liar")
	conn := s.rawConn(l.tls)
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	emptyList := func(number protowire.Number) []byte { return bytes.Repeat(field(number, nil), 500_000) }
	check := func(method string, size int, content []byte, want string) {
		t.Helper()
		if said, err := s.send(
			conn,
			"/"+linkpb.LinkService_ServiceDesc.ServiceName+"/"+method,
			framed(size, content),
		); !strings.Contains(
			said,
			want,
		) {
			t.Errorf("%s said %q (%v), not %q", method, said, err, want)
		}
	}
	for _, method := range []string{"Enroll", "Pull", "Read", "Write", "Report"} {
		check(method, 1<<30, nil, "larger than max")
		check(method, 100, bytes.Repeat([]byte{0xff}, 100), "unmarshal")
	}
	skips := emptyList(7)
	sandboxes := field(3, emptyList(2))
	token := append([]byte{8, link.Protocol}, field(2, bytes.Repeat([]byte("x"), 1<<20))...)
	check("Report", len(skips), skips, "too many fields")
	check("Pull", len(sandboxes), sandboxes, "too many fields")
	check("Enroll", len(token), token, "over the limit")
	check("Nosuch", 0, nil, "unknown method")
	s.unharmed()
}

func TestALyingReportFailsOnlyItsOwnWork(t *testing.T) {
	s := start(t, "")
	l, reports := s.enroll("liar"), make(chan *linkpb.ReportRequest, 1)
	l.link(behavior{work: func(id string) {
		report := <-reports
		report.Work = id
		_, _ = l.Report(t.Context(), report)
	}})
	output := func(format string, size int64, content string) *linkpb.Blob {
		return &linkpb.Blob{
			Seal:    &linkpb.Seal{Generation: "1", Size: size, Sha256: strings.Repeat("0", 64)},
			Shape:   &linkpb.Shape{Format: format, Size: size},
			Content: []byte(content),
		}
	}
	for name, report := range map[string]*linkpb.ReportRequest{
		"a negative count":     {Files: -1},
		"a path of a megabyte": {Path: make([]byte, 1<<20)},
		"a digest of prose":    {Sha256: "trust me"},
		"no output":            {},
		"an unknown format":    {Output: output("exe", 1, "x")},
		"a wrong size":         {Output: output("file", 9, "x")},
		"a wrong digest":       {Output: output("file", 1, "x")},
		"bytes it never sent":  {Output: output("file", 1<<40, "")},
		"an endless error":     {Error: &linkpb.Error{Code: "\x1b[2J", Message: strings.Repeat("\x1b", 1<<20)}},
	} {
		reports <- report
		result := s.Sluice("cp", "--wait", "1s", "vm@liar:/file", "out")
		_, err := os.Lstat(s.Path("out"))
		if result.Exit == 0 || err == nil || len(result.Stderr) > 100<<10 ||
			strings.Contains(result.Stderr, "\x1b") {
			t.Errorf("%s: exit %d, a file: %t, and %.200q", name, result.Exit, err == nil, result.Stderr)
		}
	}
	s.unharmed()
}

func TestAnEndlessOutputEndsAtTheLimit(t *testing.T) {
	s := start(t, "[limits]\nmax_blob_bytes = \"4MiB\"")
	l, stopped := s.enroll("liar"), make(chan error, 1)
	l.link(behavior{work: func(id string) { stopped <- l.writeForEver(id) }})
	copying := rig.Launch(t, s.Command("cp", "vm@liar:/file", "out"))
	if err := <-stopped; !errors.Is(err, copywork.LimitExceeded) {
		t.Errorf("the output ended with %v", err)
	}
	// The liar neither reports that nor heeds a cancel, and its client can still leave.
	copying.Signal(os.Interrupt)
	copying.Wait().Fails(1, copywork.Canceled)
	if left, _ := os.ReadDir(s.Dir); len(left) > 0 {
		t.Errorf("the client has left %v", left)
	}
	s.unharmed()
}

func (l *fakeProvider) writeForEver(work string) error {
	stream, err := l.Write(l.T.Context())
	if err != nil {
		return err
	}
	next := &linkpb.WriteRequest{
		Message: &linkpb.WriteRequest_Begin{
			Begin: &linkpb.BeginWrite{Work: work, Writer: "w", Attempt: 1, Try: 1, Shape: &linkpb.Shape{Format: "tar"}},
		},
	}
	for range 1000 {
		if stream.Send(next) != nil {
			break
		}
		next = &linkpb.WriteRequest{Message: &linkpb.WriteRequest_Data{Data: make([]byte, 256<<10)}}
	}
	_ = stream.CloseSend()
	for err == nil {
		_, err = stream.Recv()
	}
	return link.FromStatus(err)
}

// test/api has the same for Read, Write and Report.
func TestALiarCannotAcceptAnothersWork(t *testing.T) {
	s := start(t, "")
	victim, offered := s.enroll("victim"), make(chan string, 1)
	victim.link(behavior{withholds: true, work: func(id string) { offered <- id }})
	l := s.enroll("liar")
	control := l.link(behavior{})
	rig.Launch(t, s.Command("mkdir", "box@victim:/dir"))
	work := <-offered
	testkit.Must(t, control.Send(accepted(work)))
	// The hub takes what comes on one stream in order.
	s.Sluice("ticket", "get", "vm@liar:/file").OK()
	if receipt := s.Sluice("work", "show", "--json", work).OK().Receipt(); receipt.State != copywork.StatePending {
		t.Errorf("the work is %s", receipt.State)
	}
}
