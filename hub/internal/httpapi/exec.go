package httpapi

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// addEnv gives a command its environment, and the digest by which a repeated request is recognised. The digest is an
// HMAC under the caller's key, so that someone who reads the store cannot test guesses of the environment.
func (c *call) addEnv(s *broker.Submission, env []string) error {
	if len(env) == 0 {
		return nil
	}
	if s.Request.Command == nil {
		return invalid("only a command takes env")
	}
	digest := hmac.New(sha256.New, []byte(c.bearer().Reveal()))
	digest.Write([]byte(strings.Join(env, "\x00")))
	s.Request.Command.Env = env
	s.SHA256 = hex.EncodeToString(digest.Sum(nil))
	return nil
}

// exec runs a command in one request. Its output comes as lines of JSON, and the
// last line is the receipt.
func (a *API) exec(c *call, _ execRoute) error {
	in, err := decode[wire.ExecRequest](c)
	if err != nil {
		return err
	}
	c.guestPath = in.Workdir
	command := &copywork.Command{Args: in.Args, Timeout: time.Duration(in.Timeout)}
	s := broker.Submission{Request: copywork.Request{Kind: copywork.KindExec, Command: command}}
	if s.Request.Path, err = copywork.ParsePath(in.Workdir); err != nil {
		return err
	}
	if err := c.addEnv(&s, in.Env); err != nil {
		return err
	}
	return a.run(c, s, func(w work.Work) error {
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

// relay sends a command's output as lines of JSON. It decodes and encodes each frame, so that a provider cannot forge
// the receipt in the last line.
func (a *API) relay(c *call, w work.Work) error {
	defer c.sending.interruptOn(c.ctx)()
	open := func(ctx context.Context) (*broker.OutputReader, error) { return a.Broker.ReadOutput(ctx, w, "", 0) }
	r, err := blob.WithHeartbeat(c.ctx, heartbeat, c.beat, open)
	if err == nil {
		defer r.Close()
		stdout, stderr, flush := wire.OutputStreams(func(out wire.Output) error { return writeLine(c, out) })
		err = blob.Unframe(follow(c, r), stdout, stderr)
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
		c.w.Header().Set("Content-Type", wire.JSONLines)
		c.w.Header().Set("X-Accel-Buffering", "no")
		c.start(http.StatusOK)
	}
	return c.writeAndFlush(append(data, '\n'))
}
