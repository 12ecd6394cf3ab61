//go:build cluster

package replicas

import (
	"io"
	"path/filepath"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// halted is a stream that stops halfway until it is released. It cannot be rewound, so
// a copy from or to it succeeds only if it resumes where it was.
type halted struct {
	content           string
	at                int
	reached, released chan struct{}
}

func halting(t *testing.T, content string) *halted {
	h := &halted{content: content, reached: make(chan struct{}), released: make(chan struct{})}
	t.Cleanup(h.release)
	return h
}

func (h *halted) release() {
	select {
	case <-h.released:
	default:
		close(h.released)
	}
}

// next returns up to n of the next bytes.
func (h *halted) next(n int) string {
	end := len(h.content)
	if half := end / 2; h.at < half {
		end = half
	} else if h.at == half {
		close(h.reached)
		<-h.released
	}
	piece := h.content[h.at:min(h.at+n, end)]
	h.at += len(piece)
	return piece
}

func (h *halted) Read(p []byte) (int, error) {
	if h.at == len(h.content) {
		return 0, io.EOF
	}
	return copy(p, h.next(len(p))), nil
}

// Write takes only the content.
func (h *halted) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		piece := h.next(len(rest))
		if piece == "" || piece != string(rest[:len(piece)]) {
			return 0, copywork.Errorf(copywork.DigestMismatch, "other bytes came before %d", h.at)
		}
		rest = rest[len(piece):]
	}
	return len(p), nil
}

func (h *halted) await(t *testing.T) {
	t.Helper()
	testkit.Eventually(t, "the copy is halfway", func() bool {
		select {
		case <-h.reached:
			return true
		default:
			return false
		}
	})
}

func inBox(name string) client.Remote { return client.Remote{Sandbox: "box", Path: "/" + name} }

// upload starts a copy in with the Go client, and returns when it is halfway.
func (s *fixture) upload(c *client.Client, name, content string) (finish func() error) {
	s.t.Helper()
	source := halting(s.t, content)
	result := begin(func() error {
		_, err := c.WriteFile(s.t.Context(), inBox(name), source, client.Options{})
		return err
	})
	source.await(s.t)
	return func() error { source.release(); return result() }
}

// throughSpool makes ReadFile a durable copy out, because the live path takes no patterns.
var throughSpool = client.Options{Exclude: []string{"nothing"}}

// download starts a copy out with the Go client, and returns when it is halfway.
func (s *fixture) download(c *client.Client, name, content string) (finish func() error) {
	s.t.Helper()
	testkit.WriteFile(s.t, filepath.Join(s.Box, name), content)
	sink := halting(s.t, content)
	result := begin(func() error {
		_, err := c.ReadFile(s.t.Context(), inBox(name), sink, throughSpool)
		if err == nil && sink.at != len(content) {
			err = io.ErrUnexpectedEOF
		}
		return err
	})
	sink.await(s.t)
	return func() error { sink.release(); return result() }
}
