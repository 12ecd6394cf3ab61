package pools

import (
	"slices"
	"sync"
	"sync/atomic"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
)

// fakeHost is a provider in the pool whose reports the test writes. It has no sandboxes, and says so when it is asked.
type fakeHost struct {
	name    string
	watched atomic.Bool

	mu     sync.Mutex
	stream linkpb.LinkService_PullClient
	asked  []string
}

// fake links a fakeHost. Without reportsNames, its hello is that of an earlier release.
func (s *fixture) fake(reportsNames bool) *fakeHost {
	s.t.Helper()
	h := &fakeHost{name: s.pool + "-fake"}
	id := linkclient.Identity(s.t, s.EnrollWith(h.name, s.Token("--pool", s.pool)).StateDir)
	var err error
	h.stream, err = linkpb.NewLinkServiceClient(linkclient.Dial(s.t, s.Link, id.TLS())).Pull(s.t.Context())
	testkit.Must(s.t, err)
	hello := &linkpb.Hello{Protocol: link.Protocol, Queue: "queue", Room: 16, ReportsNames: reportsNames}
	h.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: hello}})
	go h.serve()
	if reportsNames {
		testkit.Eventually(s.t, "the hub asks for names", h.watched.Load)
	}
	return h
}

// send ignores an error, after which the test misses what it waits for.
func (h *fakeHost) send(request *linkpb.PullRequest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.stream.Send(request)
}

func (h *fakeHost) serve() {
	for {
		in, err := h.stream.Recv()
		if err != nil {
			return
		}
		if watch := in.GetWatchNames(); watch != nil {
			h.watched.Store(watch.GetEnabled())
		}
		if query := in.GetQuery(); query != nil {
			h.mu.Lock()
			h.asked = append(h.asked, query.GetName())
			h.mu.Unlock()
			answer := &linkpb.Sandboxes{Query: query.GetId()}
			if query.GetName() != "" {
				answer.Error = link.EncodeError(copywork.Errorf(copywork.SandboxNotFound, "it is not here"))
			}
			h.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Sandboxes{Sandboxes: answer}})
		}
	}
}

func (h *fakeHost) report(lines string) {
	h.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Names{Names: &linkpb.Names{Names: []byte(lines)}}})
}

func (h *fakeHost) wasAskedFor(sandbox string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Contains(h.asked, sandbox)
}
