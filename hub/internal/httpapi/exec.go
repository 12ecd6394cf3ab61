package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/wire"
)

// addSecrets gives a command its environment and stdin, and the digest by which a repeated request is recognised. The
// digest is an HMAC under the caller's key, so that someone who reads the store cannot test guesses of the secrets.
func (c *call) addSecrets(s *broker.Submission, env []string, stdin []byte) error {
	if len(env) == 0 && len(stdin) == 0 {
		return nil
	}
	if s.Request.Command == nil {
		return invalid("only a command takes env")
	}
	digest := hmac.New(sha256.New, []byte(c.bearer().Reveal()))
	digest.Write([]byte(strings.Join(env, "\x00")))
	if len(stdin) > 0 {
		digest.Write([]byte("\x00\x00")) // No environment has this, because no entry is empty.
		digest.Write(stdin)
	}
	s.Request.Command.Env = env
	s.Request.Command.Stdin = stdin
	s.SHA256 = hex.EncodeToString(digest.Sum(nil))
	return nil
}

// execSubmission turns the body of an exec into a submission.
func (c *call) execSubmission(in wire.ExecRequest) (s broker.Submission, err error) {
	switch {
	case in.Stdin != "" && len(in.StdinB64) > 0:
		return s, invalid("give either stdin or stdin_b64")
	case in.Background && c.flag(paramDetach):
		return s, invalid("give either background, which holds no later work up, or detach, which does")
	case !in.Background && (in.Interactive || in.Terminal != nil):
		return s, invalid("on this route, only a command in the background can be interactive, or have a terminal").
			WithRemedy("Add background, and attach to the command. Or submit a process with POST /v1/work.")
	}
	s.Request = copywork.Request{Kind: copywork.KindExec, Command: &copywork.Command{
		Args:        in.Args,
		Timeout:     time.Duration(in.Timeout),
		Grace:       time.Duration(in.Grace),
		User:        in.User,
		Interactive: in.Interactive,
		Terminal:    in.Terminal,
	}}
	if in.Background {
		s.Request.Kind = copywork.KindProcess
		s.Detach = true
	}
	if s.Request.Path, err = copywork.ParsePath(in.Workdir); err != nil {
		return s, err
	}
	return s, c.addSecrets(&s, in.Env, append(in.StdinB64, in.Stdin...))
}

// exec runs a command in one request. Its output comes as lines of JSON, and the
// last line is the receipt.
func (a *API) exec(c *call, _ execRoute) error {
	in, err := decode[wire.ExecRequest](c)
	if err != nil {
		return err
	}
	c.guestPath = in.Workdir
	s, err := c.execSubmission(in)
	if err != nil {
		return err
	}
	return a.run(c, s, func(w work.Work) error {
		if w.InBackground() {
			return a.answerOnceStarted(c, w)
		}
		if w.Detached {
			return a.answerWithReceipt(c, w, true)
		}
		err := a.relay(c, w)
		if c.idempotency() == "" { // With an idempotency key, a repeated request may still ask for the output.
			a.discard(c, w.ID, err)
		}
		return err
	})
}

// answerOnceStarted answers with the receipt of a background command: 202 while it runs, and 200 if it has ended.
func (a *API) answerOnceStarted(c *call, w work.Work) error {
	w, err := a.Broker.AwaitAccepted(c.ctx, w.ID)
	if err = cmp.Or(err, failureOf(w)); err != nil {
		return err
	}
	return replyWithReceipt(c, w)
}

// relay sends a command's output as lines of JSON. It decodes and encodes each frame, so that a provider cannot forge
// the receipt in the last line.
func (a *API) relay(c *call, w work.Work) error {
	defer c.sending.interruptOn(c.ctx)()
	open := func(ctx context.Context) (*broker.OutputReader, error) { return a.Broker.ReadOutput(ctx, w, "", 0) }
	r, err := blob.WithHeartbeat(c.ctx, heartbeat, c.beat, open)
	if err == nil {
		defer r.Close()
		stdout, stderr, flush := wire.OutputStreams(func(out wire.Output) error { return writeLine(c, out) })
		err = streams.Unframe(follow(c, r), stdout, stderr)
		if flushErr := flush(); err == nil {
			err = flushErr
		}
	}
	now, loadErr := a.Broker.Reload(c.ctx, w.ID)
	switch failed := failureOf(now); {
	case loadErr != nil:
		return loadErr
	case failed != nil && c.status == 0:
		return failed
	case failed == nil && err != nil:
		return a.Broker.Explain(c.ctx, w.ID, err)
	}
	return writeLine(c, now.CurrentReceipt())
}

func follow(c *call, r *broker.OutputReader) readerFunc {
	var pending bytes.Reader
	return func(p []byte) (int, error) {
		if pending.Len() == 0 {
			data, err := blob.WithHeartbeat(c.ctx, heartbeat, c.beat, r.Next)
			if err != nil {
				return 0, err
			}
			pending.Reset(data)
		}
		return pending.Read(p)
	}
}

// heartbeat is shorter than the usual idle timeouts of proxies.
const heartbeat = 15 * time.Second

func (c *call) beat() error { return writeLine(c, wire.Output{}) }

func writeLine[T any](c *call, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if c.status == 0 {
		c.startStream(wire.JSONLines)
	}
	return c.writeAndFlush(append(data, '\n'))
}
