package httpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// These routes take a work step by step, so that each step can be repeated.

// submit answers once the agent has accepted the work. A change that already has all its bytes is given a moment to
// end first, which saves the caller a round trip.
func (a *API) submit(c *call, _ submitRoute) error {
	in, err := decode[wire.Submission](c)
	if err != nil {
		return err
	}
	c.sandbox = in.Sandbox
	c.guestPath = in.Request.Path.String()
	if !in.Request.To.IsRoot() {
		c.guestTo = in.Request.To.String()
	}
	s := broker.Submission{
		Sandbox:     in.Sandbox,
		Request:     in.Request,
		Bundle:      in.Bundle,
		Detach:      in.Detach,
		Keep:        time.Duration(in.Keep),
		Wait:        waitOrDefault(in.Wait),
		Idempotency: c.idempotency(),
		Source:      c.r.Header.Get(wire.HeaderSource),
	}
	if in.Inline != nil {
		if s.Inline, err = inline(in.Request.Shape, in.Inline.Content, in.Inline.SHA256); err != nil {
			return err
		}
		s.Skips = in.Inline.Skips
	}
	if in.FromBundle != "" {
		if err := a.Broker.UseBundle(c.ctx, c.key, &s, in.FromBundle); err != nil {
			return err
		}
	}
	if err := checkRequest(s.Request); err != nil {
		return err
	}
	if err := applyPathEndings(&s.Request, c.json); err != nil {
		return err
	}
	if err := c.addSecrets(&s, in.Env, nil); err != nil {
		return err
	}
	w, repeated, err := a.Broker.Submit(c.ctx, c.key, s)
	if err != nil {
		return a.callerLeft(c, w, s.Idempotency != "", err)
	}
	c.w.Header().Set(wire.HeaderWork, w.ID)
	if w, err = a.Broker.AwaitSmallChange(c.ctx, w); err != nil {
		return err
	}
	answer := wire.Submitted{Receipt: w.CurrentReceipt()}
	if b := w.Blob; !w.Open() && !w.Detached && w.Bundle == nil && b.IsInline() {
		answer.Output = &wire.SmallOutput{Shape: b.Shape, Content: b.Content, SHA256: b.SHA256}
	}
	if repeated {
		return reply(c, http.StatusOK, answer)
	}
	return reply(c, http.StatusCreated, answer)
}

// withWork finds the work in the URL, if the key may see it, and counts as the work's caller while serve runs.
func (a *API) withWork(serve func(*call, work.Work) error) func(*call) error {
	return func(c *call) error {
		find := a.Broker.Work
		if c.r.Method == http.MethodGet && c.r.Pattern == workPath { // An observer gets the receipt, and nothing else.
			find = a.Broker.Observe
		}
		w, err := find(c.ctx, c.key, c.r.PathValue(paramID))
		if err != nil {
			return err
		}
		c.w.Header().Set(wire.HeaderWork, w.ID)
		defer a.Broker.AttendAs(c.key, w)()
		return serve(c, w)
	}
}

func (a *API) listWork(c *call, _ listWorkRoute) error {
	filter := wire.WorkFilter{
		Open:      c.flag(paramOpen),
		State:     copywork.State(c.filter(paramState)),
		Kind:      copywork.Kind(c.filter(paramKind)),
		Sandbox:   c.filter(paramSandbox),
		Provider:  c.filter(paramProvider),
		Key:       c.filter(paramKey),
		RequestID: c.filter(paramRequestID),
	}
	return servePage(
		c,
		func(r copywork.Receipt) string { return r.ID },
		func(cursor string, limit int) ([]copywork.Receipt, error) {
			return a.Broker.Receipts(c.ctx, c.key, filter, cursor, limit)
		},
	)
}

func (a *API) showWork(c *call, w work.Work, _ showWorkRoute) error {
	wait := c.wait(0)
	if c.invalid != nil {
		return c.invalid
	}
	w, err := a.Broker.AwaitFor(c.ctx, w, wait)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, a.Broker.Describe(c.ctx, w)[0])
}

// cancelWork answers 202 if the agent has not decided yet.
func (a *API) cancelWork(c *call, w work.Work, _ cancelWorkRoute) error {
	wait := c.wait(5 * time.Second)
	if c.invalid != nil {
		return c.invalid
	}
	retry := c.r.Header.Get(wire.HeaderRetry)
	if retry != "" && retry != "?0" && retry != "?1" {
		return invalid("Sluice-Retry is ?0 or ?1")
	}
	w, err := a.Broker.Withdraw(c.ctx, c.key, w.ID, retry == "?1", wait)
	if err != nil {
		return err
	}
	return replyWithReceipt(c, w)
}

// replyWithReceipt answers 202 while a work is open, and 200 once it has ended.
func replyWithReceipt(c *call, w work.Work) error {
	if w.Open() {
		return reply(c, http.StatusAccepted, w.CurrentReceipt())
	}
	return reply(c, http.StatusOK, w.CurrentReceipt())
}

func (a *API) uploadContent(c *call, w work.Work, _ uploadContentRoute) error {
	if err := broker.CheckUploader(c.key, w); err != nil {
		return err
	}
	up, err := c.parseResumableUpload(w.Request.Shape)
	if err != nil {
		return err
	}
	if up.more && !w.AwaitsInput() {
		return cmp.Or(failureOf(w), blob.ErrHeld)
	}
	return a.receive(c, w, up, a.answerWithReceipt)
}

func (a *API) resumeContent(c *call, w work.Work, _ resumeContentRoute) error {
	return a.uploadContent(c, w, uploadContentRoute{})
}

func (a *API) describeContent(c *call, w work.Work, _ describeContentRoute) error {
	if w.HasBundle() {
		c.w.Header().Set(wire.HeaderComplete, "?1") // The sender of an upload asks with the same request.
	} else if w.Request.Kind.Uploads() {
		if err := c.checkIfMatch(nil); err != nil {
			return err
		}
		return a.describeUpload(c, w)
	}
	return describeDownload(c, w)
}

func (a *API) seal(c *call, w work.Work, _ sealRoute) error {
	in, err := decode[wire.Seal](c)
	if err := broker.CheckUploader(c.key, w); err != nil {
		return err
	}
	if err != nil {
		return err
	}
	if !blob.ValidDigest(in.SHA256) {
		return invalid("sha256 takes 64 hex digits in lower case")
	}
	status, err := a.Broker.UploadStatus(c.ctx, w)
	if err != nil {
		return err
	}
	if status.Generation == in.Generation && status.Size == in.Size { // Any other seal is stale, and is refused below.
		err = checkLength(status, status.Length, false)
	}
	if err == nil {
		in.SHA256, err = oneDigest(status.SHA256, in.SHA256)
	}
	if err != nil {
		return a.uploadFailed(c, w, upload{}, err)
	}
	sealed, err := a.Broker.SealOrAwait(
		c.ctx,
		w,
		blob.Seal{Generation: in.Generation, Size: in.Size, SHA256: in.SHA256},
		in.Skips,
	)
	if err != nil {
		return a.uploadFailed(c, w, upload{resumable: true}, err)
	}
	return reply(c, http.StatusOK, sealed.CurrentReceipt())
}

// downloadContent with an offset follows the output as it is written. If there is
// nothing yet after wait, it answers 204.
func (a *API) downloadContent(c *call, w work.Work, _ downloadContentRoute) error {
	offset := c.count(paramOffset, -1)
	wait := c.wait(20 * time.Second)
	generation := c.query.Get(paramGeneration)
	if c.invalid != nil {
		return c.invalid
	}
	// This route also lets in a key that may only run commands, for the output of those commands.
	if err := allowRead(c.key); err != nil && w.Bundle != nil {
		return err
	}
	if offset >= 0 {
		if hasHeader(c.r.Header, "Range") {
			return invalid("give either the parameter offset or a Range")
		}
		if err := c.checkIfMatch(w.Blob); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, wait, blob.ErrNotYet)
	defer cancel()
	r, err := a.Broker.ReadOutput(ctx, w, generation, max(offset, 0))
	if err == nil {
		r.Close()
	}
	if err == nil || errors.Is(err, blob.ErrNotYet) && offset < 0 {
		a.auditFetch(c, w)
	}
	switch {
	case err != nil && !errors.Is(err, blob.ErrNotYet):
		return a.withReceipt(c, w, err)
	case offset < 0:
		return a.download(c, w, false)
	case err != nil:
		c.start(http.StatusNoContent)
		return nil
	}
	if w.Blob != nil && offset <= w.Blob.Size {
		return a.stream(c, w, generation, offset, w.Blob.Size-offset, http.StatusOK)
	}
	return a.stream(c, w, generation, offset, math.MaxInt64, http.StatusOK)
}

func (a *API) releaseContent(c *call, w work.Work, _ releaseContentRoute) error {
	if err := a.Broker.Release(c.ctx, w.ID); err != nil {
		return err
	}
	c.start(http.StatusNoContent)
	return nil
}
