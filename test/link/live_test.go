package link

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// serveLive puts the provider online, and answers each live call with the replies that answer returns for its path.
func (l *fakeProvider) serveLive(answer func(path string) []live.Reply) {
	stream, err := l.Pull(l.T.Context())
	testkit.Must(l.T, err)
	supports := capability.Current()
	testkit.Must(l.T, stream.Send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{
		Protocol: link.Protocol, Queue: "queue", Room: 100,
		Operations: supports.Operations, Options: supports.Options, Live: true,
	}}}))
	go func() {
		for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
			work := in.GetLiveCall().GetWork()
			if work == nil {
				continue
			}
			for _, reply := range answer(string(work.GetPath())) {
				if reply.Work == "" {
					reply.Work = work.GetId()
				}
				message := &linkpb.PullRequest_LiveReply{LiveReply: link.EncodeReply(reply)}
				_ = stream.Send(&linkpb.PullRequest{Message: message})
			}
		}
	}()
}

func (s fixture) get(route string) *http.Response {
	req, err := http.NewRequestWithContext(s.T.Context(), http.MethodGet, s.URL+"/v1/sandboxes/"+route, nil)
	testkit.Must(s.T, err)
	req.Header.Set("Authorization", "Bearer "+s.Config.Key)
	resp, err := s.HTTP().Do(req)
	testkit.Must(s.T, err)
	return resp
}

func fileHead(size int64) *live.Head {
	return &live.Head{Shape: copywork.Shape{Format: copywork.FormatFile, Size: size}, Length: size}
}

func TestAProvidersLiveRepliesAreChecked(t *testing.T) {
	s := start(t, "")
	done := &copywork.Receipt{}
	entries := &live.Head{Shape: copywork.Shape{Format: copywork.FormatEntries}}
	lines := &live.Head{Shape: copywork.Shape{Format: copywork.FormatLines}}
	const entry = `{"path":"a","type":"file","mode":"0644"}` + "\n"
	partial := fileHead(3)
	partial.Partial = true
	unchanged := fileHead(0)
	unchanged.NotModified = true
	injected := fileHead(0)
	injected.ETag = "a\r\nSet-Cookie: x"
	lies := map[string]struct {
		route   string
		replies []live.Reply
	}{
		"/no-head":           {"file", []live.Reply{{Data: []byte("abc"), End: done}}},
		"/two-heads":         {"stat", []live.Reply{{Head: entries}, {Head: entries, Data: []byte(entry), End: done}}},
		"/other-format":      {"file", []live.Reply{{Head: entries, End: done}}},
		"/too-short":         {"file", []live.Reply{{Head: fileHead(5), Data: []byte("abc"), End: done}}},
		"/too-long":          {"file", []live.Reply{{Head: fileHead(2), Data: []byte("abc"), End: done}}},
		"/whole-without-end": {"file", []live.Reply{{Head: fileHead(3), Data: []byte("abc")}}},
		"/unasked-range":     {"file", []live.Reply{{Head: partial, Data: []byte("abc"), End: done}}},
		"/unasked-304":       {"file", []live.Reply{{Head: unchanged, End: done}}},
		"/header-in-etag":    {"file", []live.Reply{{Head: injected, End: done}}},
		"/beyond-credit":     {"file", []live.Reply{{Head: fileHead(1 << 20), Data: make([]byte, 1<<20), End: done}}},
		"/no-entry":          {"stat", []live.Reply{{Head: entries, End: done}}},
		"/two-entries":       {"stat", []live.Reply{{Head: entries, Data: []byte(entry + entry), End: done}}},
		"/not-json":          {"list", []live.Reply{{Head: entries, Data: []byte("{\n"), End: done}}},
		"/half-a-line":       {"list", []live.Reply{{Head: entries, Data: []byte(entry + "{"), End: done}}},
		"/forged-event":      {"watch", []live.Reply{{Head: lines, Data: []byte(`{"event":"error"}` + "\n")}}},
	}
	s.enroll("liar").serveLive(func(path string) []live.Reply { return lies[path].replies })
	for path, lie := range lies {
		resp := s.get("box@liar/" + lie.route + "?path=" + path)
		body, _ := io.ReadAll(resp.Body) // A body that was cut lacks the text below.
		_ = resp.Body.Close()
		if !strings.Contains(string(body), `"code":"internal"`) || !strings.Contains(string(body), "the provider liar") {
			t.Errorf("%s got the answer %d: %.200q", path, resp.StatusCode, body)
		}
	}
	s.unharmed()
}

func TestTheClientChecksTheDigestOfALiveRead(t *testing.T) {
	s := start(t, "")
	s.enroll("liar").serveLive(func(string) []live.Reply {
		return []live.Reply{{Head: fileHead(3), Data: []byte("abc"), End: &copywork.Receipt{SHA256: strings.Repeat("0", 64)}}}
	})
	s.Sluice("cat", "box@liar:/f").Fails(1, copywork.DigestMismatch)
}

func TestAProviderCannotAnswerAnotherProvidersLiveCall(t *testing.T) {
	s := start(t, "")
	content := testkit.NoiseString(1, 32<<20)
	testkit.WriteFile(t, s.Box+"/f", content)
	honest := s.get("box@host/file?path=/f")
	defer honest.Body.Close()
	s.enroll("liar").serveLive(func(string) []live.Reply {
		return []live.Reply{
			{Work: honest.Header.Get("Sluice-Work"), Data: []byte("forged")},
			{Head: fileHead(0), End: &copywork.Receipt{}},
		}
	})
	s.Sluice("cat", "box@liar:/f").OK()
	got, err := io.ReadAll(honest.Body)
	testkit.Must(t, err)
	rig.Equal(t, "whether the honest file arrived", string(got) == content, true)
}
