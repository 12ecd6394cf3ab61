package link

import (
	"crypto/tls"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

// fixture is a rig whose own agent is the honest host.
type fixture struct{ *rig.Rig }

func start(t *testing.T, hubConfig string) fixture {
	t.Parallel()
	return fixture{rig.Start(t, rig.Options{HubConfig: hubConfig})}
}

// unharmed checks that the honest host never lost its link, and still copies both ways.
func (s fixture) unharmed() {
	s.T.Helper()
	content := testkit.NoiseString(1, 200<<10)
	testkit.WriteFile(s.T, s.Path("file"), content)
	s.Sluice("cp", "file", "box@host:/file").OK()
	if s.Sluice("cat", "box@host:/file").OK().Stdout != content {
		s.T.Error("the honest host's copy differs")
	}
	if log := s.Agent.Log(); strings.Contains(log, "link is down") {
		s.T.Errorf("the honest host lost its link:\n%s", log)
	}
}

func (s fixture) awaitRefusal(text string) {
	s.T.Helper()
	testkit.Eventually(s.T, "the audit log has "+text, func() bool { return strings.Contains(s.AuditText(), text) })
}

// fakeProvider is a really enrolled provider, played by the test.
type fakeProvider struct {
	fixture
	linkpb.LinkServiceClient
	conn     *grpc.ClientConn
	stateDir string
	tls      *tls.Config
}

func (s fixture) enroll(name string) *fakeProvider {
	l := &fakeProvider{fixture: s, stateDir: s.Enroll(name).StateDir}
	l.tls = linkclient.Identity(s.T, l.stateDir).TLS()
	l.conn = linkclient.Dial(s.T, s.Link, l.tls)
	l.LinkServiceClient = linkpb.NewLinkServiceClient(l.conn)
	return l
}

// behavior says how a liar answers. Without them it accepts each work, and leaves it at that.
type behavior struct {
	// withholds has it accept none.
	withholds bool
	// work is called for each work.
	work func(id string)
	// list answers a query for a page of sandboxes, unless it returns nil.
	list func(q *linkpb.Query) *linkpb.Sandboxes
}

// link puts the liar online. It has every sandbox.
func (l *fakeProvider) link(how behavior) linkpb.LinkService_PullClient {
	stream, err := l.Pull(l.T.Context())
	testkit.Must(l.T, err)
	testkit.Must(
		l.T,
		stream.Send(
			&linkpb.PullRequest{
				Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{Protocol: link.Protocol, Queue: "queue", Room: 100}},
			},
		),
	)
	_, err = stream.Recv()
	testkit.Must(l.T, err)
	go func() {
		for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
			how.answer(stream, in)
		}
	}()
	return stream
}

func (how behavior) answer(stream linkpb.LinkService_PullClient, in *linkpb.PullResponse) {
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
	return &linkpb.PullRequest{
		Message: &linkpb.PullRequest_Accepted{Accepted: &linkpb.Accepted{Work: work, Incarnation: "one"}},
	}
}

func sandbox(name string) *linkpb.Sandbox {
	return &linkpb.Sandbox{Name: name, Incarnation: "one", Source: "single"}
}
