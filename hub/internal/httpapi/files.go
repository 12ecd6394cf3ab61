package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// These routes each do a whole work in one request.

// run submits a work for the sandbox in the URL, and counts as the work's caller while use runs.
func (a *API) run(c *call, s broker.Submission, use func(work.Work) error) error {
	s.Sandbox = c.r.PathValue(paramSandbox)
	s.Wait = c.wait(defaultWait)
	s.Detach = s.Detach || c.flag(paramDetach)
	s.Request.FollowLinks = c.flag(paramFollowLinks)
	if s.Request.Kind.Writes() || s.Bundle != nil {
		s.Idempotency = c.idempotency()
	}
	if c.invalid != nil {
		return c.invalid
	}
	w, _, err := a.Broker.Submit(c.ctx, c.key, s)
	if err == nil {
		c.w.Header().Set(wire.HeaderWork, w.ID)
		defer a.Broker.Attend(w.ID)()
		if w.Blob == nil { // a command that failed may still have output
			err = failureOf(w)
		}
	}
	if err == nil {
		err = use(w)
	}
	return a.callerLeft(c, w, s.Idempotency != "", err)
}

func (c *call) placement() (copywork.Path, copywork.Placement) {
	path, directory := c.path(paramPath)
	return path, copywork.Placement{
		Directory: directory,
		Replace:   c.flag(paramReplace),
		Owner:     c.owner(),
		Strict:    c.flag(paramStrict),
		NoFsync:   c.flag(paramNoFsync),
	}
}

func (a *API) putFile(c *call, _ putFileRoute) error {
	return a.put(c, c.fileShape())
}

// fileShape describes a body that is one file.
func (c *call) fileShape() copywork.Shape {
	return copywork.Shape{
		Format:  copywork.FormatFile,
		Mode:    c.mode(),
		ModTime: c.time(paramMtime),
		Size:    max(c.r.ContentLength, 0),
	}
}

func (a *API) putArchive(c *call, _ putArchiveRoute) error {
	return a.put(c, copywork.Shape{Format: copywork.FormatTar})
}

func (a *API) put(c *call, shape copywork.Shape) error {
	s := broker.Submission{Request: copywork.Request{Kind: copywork.KindIn, Shape: shape}}
	s.Request.Path, s.Request.Placement = c.placement()
	s.Request.Condition = c.condition()
	return a.submitBody(c, s, a.answerWithReceipt)
}

// submitBody submits a work whose whole input is the request's body. It calls answer once the hub has that input.
func (a *API) submitBody(c *call, s broker.Submission, answer answerFunc) error {
	shape := s.Request.Shape
	up, err := c.parseUpload(shape, c.idempotency())
	if err = cmp.Or(c.invalid, err); err != nil {
		return err
	}
	if up.more || !up.Restart || up.Length != max(c.r.ContentLength, 0) {
		return invalid("this route takes the whole body in one request; a ticket can take it in several")
	}
	if up.empty && c.r.ContentLength > 0 {
		return invalid("the body has %d bytes, but Upload-Length is 0", c.r.ContentLength)
	}
	s.SHA256 = up.SHA256
	if c.r.ContentLength >= 0 && c.r.ContentLength < blob.InlineSize {
		content, err := c.readAll(blob.InlineSize)
		if err != nil {
			return err
		}
		if err := c.digests.verifyWhole(content); err != nil {
			return err
		}
		if s.Inline, err = inline(shape, content, up.SHA256); err != nil {
			return err
		}
	}
	return a.run(c, s, func(w work.Work) error {
		err := a.receive(c, w, up, answer)
		if errors.Is(err, blob.ErrStale) && up.resumable {
			return a.answerOvertaken(c, w, answer)
		}
		return err
	})
}

// answerOvertaken waits a while for the receipt of an upload that a repeated request has taken over. The wait needs a
// timeout of its own, because interrupting the body has already ended the request's context.
func (a *API) answerOvertaken(c *call, w work.Work, answer answerFunc) error {
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeoutCause(context.WithoutCancel(c.ctx), a.Broker.Limits().NoProgress, blob.ErrStale)
	defer cancel()
	return answer(c, w, true)
}

// inline makes a small blob, and checks it against its sender's digest, if there is one.
func inline(shape copywork.Shape, content []byte, sha256 string) (*blob.Sealed, error) {
	if len(content) >= blob.InlineSize {
		return nil, copywork.Errorf(copywork.LimitExceeded, "inline content must be under %d bytes", blob.InlineSize)
	}
	b := blob.Inline(shape, content)
	return b, checkDeclared(b.SHA256, sha256)
}

func (a *API) getArchive(c *call, _ getArchiveRoute) error {
	path, _ := c.path(paramPath)
	sel := c.selection()
	sel.Format = copywork.FormatTar
	sel.Directory = true
	return a.get(c, path, sel)
}

func (a *API) get(c *call, path copywork.Path, sel copywork.Selection) error {
	return a.run(
		c,
		broker.Submission{Request: copywork.Request{Kind: copywork.KindOut, Path: path, Selection: sel}},
		func(w work.Work) error {
			err := a.download(c, w, false)
			a.discard(c, w.ID, err)
			return err
		},
	)
}

// discard frees an output that nobody can ask for again. If its work is still open, it is
// canceled. failed is why the output did not reach the caller, if it did not.
func (a *API) discard(c *call, id string, failed error) {
	why := broker.ErrCallerGone
	if _, cut := errors.AsType[*net.OpError](failed); failed != nil && !cut && c.ctx.Err() == nil {
		why = hubError(failed)
	}
	a.Broker.Discard(c.ctx, id, why)
}

func (a *API) edit(c *call, req copywork.Request) error {
	return a.run(
		c,
		broker.Submission{Request: req},
		func(w work.Work) error { return a.answerWithReceipt(c, w, c.idempotency() != "") },
	)
}

func (a *API) remove(c *call, _ removeRoute) error {
	req := copywork.Request{Kind: copywork.KindRemove, Recursive: c.flag(paramRecursive), Condition: c.condition()}
	req.Path, req.Selection.Directory = c.subject()
	return a.edit(c, req)
}

func (a *API) mkdir(c *call, _ mkdirRoute) error {
	req := copywork.Request{Kind: copywork.KindMkdir}
	req.Path, req.Placement = c.placement()
	return a.edit(c, req)
}

func (a *API) move(c *call, _ moveRoute) error {
	req := copywork.Request{Kind: copywork.KindMove}
	req.Path, req.Selection.Directory = c.subject()
	req.To, req.Placement.Directory = c.path(paramTo)
	return a.edit(c, req)
}
