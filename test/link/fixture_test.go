package link

import (
	"crypto/tls"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

type site struct {
	*rig.Rig
	t *testing.T
}

func start(t *testing.T, hubConfig string) site {
	t.Parallel()
	return site{rig.Start(t, rig.Options{HubConfig: hubConfig}), t}
}

// unharmed checks that the honest host never lost its link, and still copies both ways.
func (s site) unharmed() {
	s.t.Helper()
	content := testkit.NoiseString(1, 200<<10)
	testkit.WriteFile(s.t, s.Path("file"), content)
	s.Sluice("cp", "file", "box@host:/file").OK()
	if s.Sluice("cat", "box@host:/file").OK().Stdout != content {
		s.t.Error("the honest host's copy differs")
	}
	if log := s.Agent.Log(); strings.Contains(log, "link is down") {
		s.t.Errorf("the honest host lost its link:\n%s", log)
	}
}

func (s site) audit() string { return testkit.ReadFile(s.t, filepath.Join(s.HubDir, "audit.log")) }

func (s site) awaitRefusal(text string) {
	s.t.Helper()
	testkit.Eventually(s.t, "the audit log has "+text, func() bool { return strings.Contains(s.audit(), text) })
}

// liar is a really enrolled provider, played by the test.
type liar struct {
	site
	linkpb.LinkServiceClient
	conn     *grpc.ClientConn
	stateDir string
	tls      *tls.Config
}

func (s site) enroll(name string) *liar {
	l := &liar{site: s, stateDir: s.Enroll(name, testkit.TempDir(s.t), testkit.TempDir(s.t)).StateDir}
	id, err := enroll.Load(l.stateDir)
	testkit.Must(s.t, err)
	l.tls = id.TLS()
	l.conn = s.dial(l.tls)
	l.LinkServiceClient = linkpb.NewLinkServiceClient(l.conn)
	return l
}

func (s site) dial(config *tls.Config) *grpc.ClientConn {
	conn, err := link.Dial(s.Link, config)
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// lies says how a liar answers. Without them it accepts each work, and leaves it at that.
type lies struct {
	// withholds has it accept none.
	withholds bool
	// work is called for each work.
	work func(id string)
	// list answers a query for a page of sandboxes, unless it returns nil.
	list func(q *linkpb.Query) *linkpb.Sandboxes
}

// link puts the liar online. It has every sandbox.
func (l *liar) link(how lies) linkpb.LinkService_PullClient {
	stream, err := l.Pull(l.t.Context())
	testkit.Must(l.t, err)
	testkit.Must(l.t, stream.Send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{Protocol: link.Protocol, Queue: "queue", Room: 100}}}))
	_, err = stream.Recv()
	testkit.Must(l.t, err)
	go func() {
		for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
			how.answer(stream, in)
		}
	}()
	return stream
}

func (how lies) answer(stream linkpb.LinkService_PullClient, in *linkpb.PullResponse) {
	if offer := in.GetOffer(); offer != nil && !offer.GetCancel() {
		if !how.withholds {
			_ = stream.Send(accepted(offer.GetWork().GetId()))
		}
		if how.work != nil {
			go how.work(offer.GetWork().GetId())
		}
	} else if q := in.GetQuery(); q != nil {
		found := &linkpb.Sandboxes{Sandboxes: []*linkpb.Sandbox{sandbox(q.GetName())}}
		if q.GetName() == "" {
			found = how.list(q)
		}
		if found != nil {
			found.Query = q.GetId()
			_ = stream.Send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Sandboxes{Sandboxes: found}})
		}
	}
}

func accepted(work string) *linkpb.PullRequest {
	return &linkpb.PullRequest{Message: &linkpb.PullRequest_Accepted{Accepted: &linkpb.Accepted{Work: work, Incarnation: "one"}}}
}

func sandbox(name string) *linkpb.Sandbox {
	return &linkpb.Sandbox{Name: name, Incarnation: "one", Source: "single"}
}
