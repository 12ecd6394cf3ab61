package link

import (
	"errors"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
)

// linkObediently puts the provider online as one that accepts all work, finishes none, and obeys each cancel.
func (l *fakeProvider) linkObediently() {
	stream, err := l.Pull(l.T.Context())
	testkit.Must(l.T, err)
	hello := &linkpb.Hello{Protocol: link.Protocol, Queue: "queue", Room: 100, SealingKey: make([]byte, 32)}
	testkit.Must(l.T, stream.Send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: hello}}))
	go func() {
		for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
			id := in.GetOffer().GetWork().GetId()
			if in.GetOffer().GetCancel() {
				report := link.Report{Receipt: copywork.Receipt{ID: id}}
				report.Receipt.End(copywork.Errorf(copywork.Canceled, "canceled"))
				_, _ = l.Report(stream.Context(), report.Encode())
			} else if id != "" {
				_ = stream.Send(accepted(id))
			}
		}
	}()
}

func TestOnlyARevokedKeysCommandsAreCanceled(t *testing.T) {
	s := start(t, "")
	s.enroll("runner").linkObediently()
	admin, ctx, detached := s.Client(s.Config), t.Context(), client.Options{Detach: true}
	// submit returns a new key's id, and those of its command and its staged copy.
	submit := func() (key, command, copied string, err error) {
		cfg := s.Config
		cfg.Key = s.NewKey("exec,write")
		c := s.Client(cfg)
		ran, execErr := c.Exec(
			ctx,
			client.Remote{Sandbox: "box@runner", Path: "/"},
			client.Command{Args: []string{"true"}},
			detached,
		)
		staged, copyErr := c.WriteFile(
			ctx,
			client.Remote{Sandbox: "box@runner", Path: "/f"},
			strings.NewReader("f"),
			detached,
		)
		return strings.Split(cfg.Key, "_")[2], ran.ID, staged.ID, errors.Join(execErr, copyErr)
	}
	stateOf := func(id string) copywork.Receipt {
		r, _ := admin.Work(ctx, id) // the error may be the work's own
		return r
	}
	wantCanceled := func(command, copied, why string) {
		t.Helper()
		testkit.Eventually(
			t,
			"the command is canceled",
			func() bool { return stateOf(command).State == copywork.StateCanceled },
		)
		if r := stateOf(command); !strings.Contains(r.Error.Message, why) {
			t.Errorf("the command ended with %q", r.Error.Message)
		}
		if r := stateOf(copied); r.State != copywork.StateStaged {
			t.Errorf("the staged copy is %+v", r)
		}
	}

	_, bystander, _, err := submit()
	testkit.Must(t, err)
	key, command, copied, err := submit()
	testkit.Must(t, err)
	s.Sluice("key", "revoke", key).OK()
	wantCanceled(command, copied, "revoked")
	if r := stateOf(bystander); r.State != copywork.StateStaged {
		t.Errorf("a live key's command is %+v", r)
	}
}
