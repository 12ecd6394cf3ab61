package link

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
)

// rawConn is one HTTP/2 connection to the link, with no gRPC to keep it honest.
func (s fixture) rawConn(config *tls.Config) *http.ClientConn {
	transport := &http.Transport{TLSClientConfig: config.Clone(), Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP2(true)
	transport.TLSClientConfig.ServerName = link.ServerName
	conn, err := transport.NewClientConn(s.T.Context(), "https", s.Link)
	testkit.Must(s.T, err)
	s.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// send sends body to a method, and returns gRPC's message if the call ends.
func (s fixture) send(conn *http.ClientConn, method string, body io.Reader) (message string, err error) {
	req, err := http.NewRequestWithContext(s.T.Context(), http.MethodPost, "https://"+s.Link+method, body)
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/grpc")
	resp, err := conn.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.Header.Get("Grpc-Message") + resp.Trailer.Get("Grpc-Message"), err
}

// framed is a gRPC message that claims to have size bytes.
func framed(size int, content []byte) io.Reader {
	return io.MultiReader(
		bytes.NewReader(binary.BigEndian.AppendUint32([]byte{0}, uint32(size))),
		bytes.NewReader(content),
	)
}

// unending is r, and then silence until the request is given up.
func (s fixture) unending(r io.Reader) io.ReadCloser {
	silence, w := io.Pipe()
	s.T.Cleanup(func() { _ = w.Close() })
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(r, silence), silence}
}

func TestMessagesThatNeverEndPinLittleMemory(t *testing.T) {
	s := start(t, "")
	conn, most := s.rawConn(s.enroll("liar").tls), make([]byte, 2<<20-1)
	for range 20 {
		go func() { _, _ = s.send(conn, linkpb.LinkService_Report_FullMethodName, s.unending(framed(2<<20, most))) }()
	}
	s.awaitRefusal("bytes in unfinished or unwanted messages")
	testkit.Eventually(t, "the connection is cut", func() bool { return conn.Err() != nil })
	s.unharmed()
}

func TestWholeMessagesAreNotHeldAgainstAProvider(t *testing.T) {
	s := start(t, "")
	l := s.enroll("liar")
	control := l.link(behavior{})
	large := accepted(strings.Repeat("x", 1<<20))
	for range 40 {
		testkit.Must(t, control.Send(large))
	}
	// Nor are those that the hub turned down unread.
	conn := s.rawConn(l.tls)
	for range 40 {
		said, _ := s.send(conn, linkpb.LinkService_Report_FullMethodName, framed(1<<20, make([]byte, 1<<20)))
		if !strings.Contains(said, "unmarshal") {
			t.Fatalf("the hub said %q", said)
		}
	}
	if log := s.AuditText(); strings.Contains(log, "over its limit") {
		t.Error(log)
	}
}

func TestAFloodOfCalls(t *testing.T) {
	s := start(t, "")
	l := s.enroll("liar")
	for range 4 {
		hub := linkpb.NewLinkServiceClient(linkclient.Dial(s.T, s.Link, l.tls))
		for range 800 {
			if _, err := hub.Write(t.Context()); err != nil {
				break
			}
		}
	}
	s.awaitRefusal("limit of 3072 calls at once")
	s.unharmed()
}

func TestAFloodOfConnections(t *testing.T) {
	s := start(t, "")
	l := s.enroll("liar")
	admitted := 0
	for range 20 {
		if _, err := link.Greet(t.Context(), linkclient.Dial(s.T, s.Link, l.tls)); err == nil {
			admitted++
		}
	}
	if s.awaitRefusal("limit of 16 connections"); admitted != 16 {
		t.Errorf("%d connections were admitted", admitted)
	}
	s.unharmed()

	// They do not keep out the host that replaces it.
	s.Join(l.stateDir+"/next", "liar", s.Token("--replace", "liar")).OK()
	successor, err := enroll.Load(l.stateDir + "/next")
	testkit.Must(t, err)
	_, err = link.Greet(t.Context(), linkclient.Dial(s.T, s.Link, successor.TLS()))
	testkit.Must(t, err)
}

func TestAFloodOfReaders(t *testing.T) {
	s := start(t, "")
	l := s.enroll("liar")
	l.link(behavior{})
	testkit.WriteFile(t, s.Path("large"), testkit.NoiseString(2, 8<<20))
	work := s.Sluice("cp", "--json", "--detach", "large", "vm@liar:/").OK().Receipt().ID
	reading := 0
	for range 12 {
		stream, err := l.Read(t.Context(), &linkpb.ReadRequest{Work: work})
		testkit.Must(t, err)
		if _, err = stream.Recv(); err == nil {
			reading++
		} else if !strings.Contains(err.Error(), "readers of one work") {
			t.Error(err)
		}
	}
	if reading != 8 {
		t.Errorf("%d read at once", reading)
	}
	s.unharmed()
}

func TestAFloodOfRenewals(t *testing.T) {
	s := start(t, "")
	l := s.enroll("liar")
	cert, err := l.tls.GetClientCertificate(nil)
	testkit.Must(t, err)
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, cert.PrivateKey)
	testkit.Must(t, err)
	for tries := 0; err == nil && tries < 100; tries++ {
		_, err = l.Enroll(t.Context(), &linkpb.EnrollRequest{Protocol: link.Protocol, Csr: csr})
	}
	if err = link.FromStatus(err); !errors.Is(err, copywork.Busy) {
		t.Errorf("the flood ended with %v", err)
	}
	s.enroll("newcomer")
	s.unharmed()
}

func TestAStrangerGetsEnoughToEnrollAndNoMore(t *testing.T) {
	s := start(t, "")
	conn, answered := s.rawConn(s.TLS()), 0
	for range 30 {
		if _, err := s.send(conn, linkpb.LinkService_Enroll_FullMethodName, framed(0, nil)); err == nil {
			answered++
		}
	}
	if answered != 16 {
		t.Errorf("%d calls were answered on one connection", answered)
	}
	said, err := s.send(s.rawConn(s.TLS()), linkpb.LinkService_Enroll_FullMethodName, framed(1<<20, make([]byte, 1<<20)))
	if err == nil {
		t.Errorf("the hub read a large message, and said %q", said)
	}
	s.unharmed()
}

func TestSilentStrangersKeepNobodyOut(t *testing.T) {
	const lobby, extra = 512, 40
	s := start(t, "")
	var closed atomic.Int32
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	for range lobby + extra {
		conn, err := dialer.Dial("tcp", s.Link)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = conn.Write([]byte{22}) // the start of a handshake
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			closed.Add(1)
		}()
	}
	s.enroll("newcomer").link(behavior{})
	testkit.Eventually(t, "the lobby has made room", func() bool { return closed.Load() > 0 })
	if closed.Load() == lobby+extra {
		t.Error("the strangers were closed only when they all timed out")
	}
	s.unharmed()
}
