package api

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

// provider is a really enrolled host, played by the test. It has every sandbox,
// accepts every work, and does nothing more by itself.
type provider struct {
	linkpb.LinkServiceClient
	t *testing.T

	mu    sync.Mutex
	heard []byte
}

func (h *hub) newFakeProvider(t *testing.T, name string) *provider {
	identity := linkclient.Identity(t, h.Enroll(name).StateDir)
	conn := linkclient.Dial(t, h.Link, identity.TLS())
	p := &provider{LinkServiceClient: linkpb.NewLinkServiceClient(conn), t: t}
	stream, err := p.Pull(t.Context())
	testkit.Must(t, err)
	testkit.Must(
		t,
		stream.Send(
			&linkpb.PullRequest{
				Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{Protocol: link.Protocol, Queue: name, Room: 100}},
			},
		),
	)
	go p.listen(stream)
	return p
}

func (p *provider) listen(stream linkpb.LinkService_PullClient) {
	for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
		p.mu.Lock()
		p.heard, _ = proto.MarshalOptions{}.MarshalAppend(p.heard, in)
		p.mu.Unlock()
		if offer := in.GetOffer(); offer != nil {
			_ = stream.Send(
				&linkpb.PullRequest{
					Message: &linkpb.PullRequest_Accepted{
						Accepted: &linkpb.Accepted{Work: offer.GetWork().GetId(), Incarnation: "one"},
					},
				},
			)
		} else if q := in.GetQuery(); q != nil {
			found := []*linkpb.Sandbox{{Name: q.GetName(), Incarnation: "one", Source: "dir"}}
			_ = stream.Send(
				&linkpb.PullRequest{
					Message: &linkpb.PullRequest_Sandboxes{Sandboxes: &linkpb.Sandboxes{Query: q.GetId(), Sandboxes: found}},
				},
			)
		}
	}
}

func (p *provider) offers() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.heard)
}

func (p *provider) read(work string) error {
	stream, err := p.Read(p.t.Context(), &linkpb.ReadRequest{Work: path.Base(work)})
	testkit.Must(p.t, err)
	_, err = stream.Recv()
	return err
}

var tarShape = &linkpb.Shape{Format: "tar"}

// hold begins a write. finish sends content and ends it.
func (p *provider) hold(work, writer string, attempt uint32) (finish func(content string) *linkpb.Blob, err error) {
	stream, err := p.Write(p.t.Context())
	testkit.Must(p.t, err)
	begin := &linkpb.BeginWrite{Work: path.Base(work), Writer: writer, Attempt: attempt, Try: 1, Shape: tarShape}
	testkit.Must(p.t, stream.Send(&linkpb.WriteRequest{Message: &linkpb.WriteRequest_Begin{Begin: begin}}))
	_, err = stream.Recv()
	return func(content string) *linkpb.Blob {
		hold, _, holdErr := link.DecodeHold(begin)
		seal := &linkpb.Seal{Generation: hold.Generation(), Size: int64(len(content)), Sha256: hexDigest(content)}
		dataErr := stream.Send(&linkpb.WriteRequest{Message: &linkpb.WriteRequest_Data{Data: []byte(content)}})
		endErr := stream.Send(&linkpb.WriteRequest{Message: &linkpb.WriteRequest_End{End: &linkpb.EndWrite{Seal: seal}}})
		_, err := stream.Recv()
		testkit.Must(p.t, errors.Join(holdErr, dataErr, endErr, err))
		return &linkpb.Blob{Seal: seal, Shape: tarShape}
	}, err
}

func (p *provider) report(work string, output *linkpb.Blob) error {
	_, err := p.Report(p.t.Context(), &linkpb.ReportRequest{Work: path.Base(work), Incarnation: "one", Output: output})
	return err
}

const (
	ownersDownload = `{"sandbox":"box@owner","detach":true,"request":{"kind":"out","path":"/f"}}`
	ownersFile     = "PUT /v1/sandboxes/box@owner/file?path=/f&detach"
)

func TestLink(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{NoAgent: true})
	c, owner, rival := h.admin(t), h.newFakeProvider(t, "owner"), h.newFakeProvider(t, "rival")

	// A rival that knows every id can neither read, write nor report.
	spooled := "/v1/work/" + c.do(ownersFile, large).is(202).receipt().ID
	inline := "/v1/work/" + c.do(ownersFile, "small").is(202).receipt().ID
	download, ticket := c.submit(ownersDownload), c.ticket("in", "box@owner:/f")
	unclaimed := "/v1/work/" + ticket.Work
	for _, work := range []string{spooled, inline, download, unclaimed, "/v1/work/nosuch"} {
		_, writeErr := rival.hold(work, "rival", 1)
		for call, err := range map[string]error{"Read": rival.read(work), "Write": writeErr,
			"Report": rival.report(work, nil)} {
			rig.Equal(t, "the rival's "+call, status.Code(err), codes.NotFound)
		}
		rig.Equal(t, "that the rival heard of "+work, strings.Contains(rival.offers(), path.Base(work)), false)
	}
	for work, want := range map[string]copywork.State{spooled: "staged", inline: "staged", download: "running",
		unclaimed: "pending"} {
		rig.Equal(t, "the state after the rival's tries", c.do("GET "+work, "").is(200).receipt().State, want)
	}
	testkit.Must(t, errors.Join(owner.read(spooled), owner.read(inline), owner.report(inline, nil)))
	rig.Equal(t, "the owner's Report on a ticket that is not claimed", status.Code(owner.report(unclaimed, nil)),
		codes.NotFound)

	// A blob has one writer. Once that has ended, a redelivered copy writes it anew.
	finish, err := owner.hold(download, "agent", 1)
	testkit.Must(t, err)
	for _, writer := range []string{"agent", "another"} {
		_, err := owner.hold(download, writer, 1)
		rig.Equal(t, "a second hold by "+writer, status.Code(err), codes.AlreadyExists)
	}
	finish("the first and longer attempt")
	finish, err = owner.hold(download, "agent", 2)
	testkit.Must(t, err)
	testkit.Must(t, owner.report(download, finish("the second")))
	c.do("GET "+download+"/content", "").is(200).gives("the second")

	streams(c, owner)

	// What is offered holds no token.
	h.as(t, "").do("PUT "+ticket.Link, "x", "Sluice-Claim: mine", "Upload-Complete: ?0").is(204)
	testkit.Eventually(
		t,
		"the ticket's work is offered",
		func() bool { return strings.Contains(owner.offers(), ticket.Work) },
	)
	conceals(t, "an offer", owner.offers(), ticket.Token, c.secret)
}

// streams checks downloads that begin before their copy has ended.
func streams(c caller, owner *provider) {
	for _, failure := range []*linkpb.Error{nil, {Code: "source_changed"}} {
		work := c.submit(ownersDownload)
		finish, err := owner.hold(work, "agent", 1)
		testkit.Must(c.t, err)
		output := finish(large)
		resp, err := c.http.Do(c.request("GET "+work+"/content", nil))
		testkit.Must(c.t, err)
		defer resp.Body.Close()
		_, err = io.CopyN(io.Discard, resp.Body, int64(len(large)))
		testkit.Must(c.t, err)

		_, err = owner.Report(c.t.Context(), &linkpb.ReportRequest{Work: path.Base(work), Output: output, Error: failure})
		testkit.Must(c.t, err)
		if _, err := io.ReadAll(resp.Body); failure != nil {
			rig.Equal(c.t, "the end of a download that failed", err, io.ErrUnexpectedEOF)
		} else {
			rig.Equal(c.t, "the trailer of one that did not", "Repr-Digest: "+resp.Trailer.Get("Repr-Digest"), digest(large))
		}
	}
}

// conceals looks for the random part of each secret, and for any other token.
func conceals(t *testing.T, where, content string, secrets ...string) {
	t.Helper()
	for _, secret := range append(secrets, "sluice_ticket_", "sluice_key_", "sluice_join_") {
		if parts := strings.SplitN(secret, "_", 4); len(parts) == 4 {
			secret = parts[3][:26]
		}
		if strings.Contains(content, secret) {
			t.Errorf("%s has the secret %s", where, secret)
		}
	}
}

func TestNoSecretAtRestOrInALog(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	h.Hub.Stop().OK()
	h.Agent.Stop().OK()
	h.Hub = rig.Launch(t, h.Daemon("sluice-hub", "serve", "--state-dir", h.HubDir, "--log-level", "debug"))
	h.Hub.AwaitLog(`"serving"`)
	h.Agent.Launch(h.Daemon("sluice-agent", "run", "--config", h.Agent.ConfigFile, "--log-level", "debug"))

	const claim = "a-claim-is-a-secret-too"
	admin := h.admin(t)
	key := admin.newKey(`{"allow":["read","write"]}`)
	c := h.as(t, key.Secret)
	up := c.ticket("in", "/f")
	c.do("PUT "+up.Link+"x", "").is(404)
	c.do("PUT "+up.Link+"&%", "").is(400)
	c.do("POST "+up.Link, "").is(405)
	c.do("PUT "+up.Link, large, "Sluice-Claim: "+claim).is(200)
	down := c.ticket("out", "/f", `"reusable":true`)
	c.do("GET "+down.Link, "").is(200)
	c.do("GET /v1/tickets/"+down.Token, "").is(404)
	c.do("GET /v1/work/"+key.Secret, "").is(404)
	join := decode[wire.Token](admin.do("POST /v1/tokens", "").is(201))
	secrets := []string{admin.secret, key.Secret, up.Token, down.Token, join.Secret, claim}

	kept := map[string]string{"the agent's log": h.Agent.Stop().OK().Stderr, "the hub's log": h.Hub.Stop().OK().Stderr}
	for _, dir := range []string{h.HubDir, h.Agent.StateDir} {
		testkit.Must(t, filepath.WalkDir(dir, func(file string, d fs.DirEntry, err error) error {
			if err == nil && d.Type().IsRegular() && d.Name() != "client.toml" {
				kept[d.Name()] = testkit.ReadFile(t, file)
			}
			return err
		}))
	}
	for where, content := range kept {
		conceals(t, where, content, secrets...)
	}
	for _, where := range []string{"queue.db", "hub.db", "the agent's log", "the hub's log"} {
		rig.Equal(t, "that "+where+" knows of the upload", strings.Contains(kept[where], up.Work), true)
	}
}
