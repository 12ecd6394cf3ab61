package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// upload is what a request's headers say about its body.
type upload struct {
	broker.UploadPart
	// more says that a later request will add bytes or the seal.
	more bool
	// resumable says that the sender can resume after its connection breaks.
	resumable bool
	// empty says that Upload-Length is 0. In UploadPart, a Length of 0 means that the length is unknown.
	empty bool
	// computed, if set, hashes the body. A bundle needs a digest even if its sender gives none, and no agent is there to
	// tell the sender of a wrong one.
	computed hash.Hash
}

// parseUpload reads the headers of a PUT or POST, which starts a blob, or of a PATCH, which continues one.
// claim identifies the sender. A sender without a claim cannot resume.
func (c *call) parseUpload(shape copywork.Shape, claim string) (up upload, err error) {
	h := c.r.Header
	if err := checkEnvelope(h, shape.Format); err != nil {
		return up, err
	}
	var offset int64
	var errs [4]error
	offset, errs[0] = headerCount(h, wire.HeaderOffset)
	up.Length, errs[1] = headerCount(h, wire.HeaderLength)
	up.SHA256, errs[2] = uploadDigest(h)
	up.Shape, errs[3] = parseShape(h.Get(wire.HeaderShape), shape)
	switch complete := h.Get(wire.HeaderComplete); {
	case c.r.Method == http.MethodPatch && h.Get(wire.HeaderOffset) == "":
		return up, invalid("a PATCH needs an Upload-Offset; a HEAD tells which")
	case complete != "" && complete != "?0" && complete != "?1":
		return up, invalid("Upload-Complete is ?0 or ?1")
	default:
		up.more = complete == "?0"
	}
	up.empty = up.Length == 0 && h.Get(wire.HeaderLength) != ""
	up.Offset = &offset
	up.Restart = c.r.Method != http.MethodPatch && offset == 0
	if up.Restart && !up.more && up.Length == 0 {
		up.Length = max(c.r.ContentLength, 0)
	}
	up.resumable = claim != ""
	up.Assign = h.Get(wire.HeaderAttempt) == ""
	up.Hold.Writer = wire.Writer(cmp.Or(claim, c.r.RemoteAddr))
	if _, err := fmt.Sscanf(h.Get(wire.HeaderAttempt), "%d.%d", &up.Hold.Attempt, &up.Hold.Try); err != nil && !up.Assign {
		return up, invalid("Sluice-Attempt is two numbers with a dot between")
	}
	if !up.resumable && (up.more || offset > 0) {
		return up, invalid("an upload in several requests needs a Sluice-Claim header")
	}
	return up, errors.Join(errs[:]...)
}

// parseResumableUpload is parseUpload for the routes on which a Sluice-Claim lets a PATCH resume an upload.
func (c *call) parseResumableUpload(shape copywork.Shape) (upload, error) {
	up, err := c.parseUpload(shape, c.r.Header.Get(wire.HeaderClaim))
	if err == nil && up.resumable && len(c.digests.hashes) > 0 {
		// The hub keeps the bytes of a request that is cut, and could never check those.
		return up, copywork.Errorf(copywork.InvalidRequest,
			"an upload with a Sluice-Claim cannot have a Content-Digest, Digest or Content-MD5").
			WithRemedy("Give the SHA-256 of the whole upload in Repr-Digest.")
	}
	return up, err
}

// checkEnvelope refuses a body that wraps the file, such as a form, because the wrapping would be stored in the file.
func checkEnvelope(h http.Header, format copywork.Format) error {
	refuse := func(what, remedy string) error {
		return withStatus(
			http.StatusUnsupportedMediaType,
			copywork.Errorf(copywork.InvalidRequest, "the body must be the bytes themselves, not %s", what).WithRemedy(remedy),
		)
	}
	switch codings := strings.Join(contentCodings(h), ","); {
	case strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "multipart/form-data"):
		return refuse("a form", "Use curl -T FILE, or pass the File itself as fetch's body.")
	case codings != "" && (format != copywork.FormatTar || !slices.Contains(tarCodings, codings)):
		return refuse(
			"a Content-Encoding of them",
			"Send the file as it is, or send a gzip or zstd tar to the archive route.",
		)
	}
	return nil
}

// tarCodings are the compressions that the agent finds in a tar by its first bytes, and undoes.
var tarCodings = []string{"gzip", "x-gzip", "zstd"}

func headerCount(h http.Header, name string) (int64, error) {
	n, err := parseCount(cmp.Or(h.Get(name), "0"))
	if err != nil {
		return 0, invalid("%s takes a whole number", name)
	}
	return n, nil
}

// parseShape lets each generation have its own size, time and compression, since
// its source may have changed. The format is the work's.
func parseShape(header string, submitted copywork.Shape) (shape copywork.Shape, err error) {
	if header == "" {
		return submitted, nil
	}
	if json.Unmarshal([]byte(header), &shape) != nil || shape.Format != submitted.Format {
		return shape, invalid("Sluice-Shape is not a shape of the work's format")
	}
	return shape, copywork.Request{Kind: copywork.KindIn, Shape: shape}.Check()
}

// answerFunc answers a request whose work has all its input. resumable says that the caller can come back for the
// answer if its connection breaks.
type answerFunc func(c *call, w work.Work, resumable bool) error

// receive appends a request's body to a work's blob. If that was the last of it, it seals the blob and calls answer.
func (a *API) receive(c *call, w work.Work, up upload, answer answerFunc) error {
	if !w.AwaitsInput() {
		c.w.Header().Set(wire.HeaderComplete, "?1")
		return answer(c, w, up.resumable)
	}
	if w.Bundle != nil && up.Restart && !up.more {
		up.computed = sha256.New()
	}
	status, err := a.uploadBody(c, w, up)
	if err != nil {
		return a.uploadFailed(c, w, up, err)
	}
	c.w.Header().Set(wire.HeaderOffset, strconv.FormatInt(status.Size, 10))
	length := cmp.Or(up.Length, status.Length)
	incomplete := status.Size < length || up.more
	digest, err := c.declaredDigest(up, status, incomplete)
	if err == nil {
		err = checkLength(status, length, up.resumable)
	}
	if err == nil && up.empty && status.Size > 0 {
		err = invalid("the upload has %d bytes, but Upload-Length is 0", status.Size)
	}
	if err != nil {
		return a.uploadFailed(c, w, up, err)
	}
	if incomplete {
		c.w.Header().Set(wire.HeaderComplete, "?0")
		c.start(http.StatusNoContent)
		return nil
	}
	sealed, err := a.Broker.Seal(
		c.ctx,
		w,
		blob.Seal{Generation: status.Generation, Size: status.Size, SHA256: digest},
		wire.Skips{},
	)
	if err != nil {
		return a.uploadFailed(c, w, up, err)
	}
	c.w.Header().Set(wire.HeaderComplete, "?1")
	return answer(c, sealed, up.resumable)
}

// declaredDigest checks the digests of a request whose body has ended, and returns the SHA-256 that
// has been declared for the whole upload, if any.
func (c *call) declaredDigest(up upload, status broker.UploadStatus, incomplete bool) (string, error) {
	if err := c.digests.verify(); err != nil {
		return "", err
	}
	trailed, err := uploadDigest(c.r.Trailer)
	if err != nil {
		return "", err
	}
	// The spool keeps the digest of a header for the later requests, but a trailer comes too late for that.
	if incomplete && trailed != "" && status.SHA256 == "" {
		return "", invalid("only the last request of an upload can have a Repr-Digest trailer")
	}
	declared, err := oneDigest(status.SHA256, up.SHA256, trailed)
	if err != nil || incomplete || up.computed == nil {
		return declared, err
	}
	computed := hex.EncodeToString(up.computed.Sum(nil))
	return computed, checkDeclared(computed, declared)
}

// checkDeclared compares the digest of some bytes with the one that their sender declared, if any.
func checkDeclared(computed, declared string) error {
	if declared == "" || declared == computed {
		return nil
	}
	const message = "the bytes have SHA-256 %s, but the sender declared %.64s"
	return copywork.Errorf(copywork.DigestMismatch, message, computed, declared).
		WithRemedy("Nothing was changed. Check the digest, then send it again.")
}

// checkLength checks an upload against the length that this request, or the upload's first request, declared.
func checkLength(status broker.UploadStatus, length int64, resumable bool) error {
	switch {
	case status.Length > 0 && length != status.Length:
		return invalid("Upload-Length is %d, but the upload began with %d", length, status.Length)
	case length > 0 && status.Size > length, status.Size < length && !resumable:
		return invalid("the upload has %d bytes, but Upload-Length is %d", status.Size, length)
	}
	return nil
}

// oneDigest returns the digest that an upload declared, wherever it did. Only one
// can be checked, so those that were given must agree.
func oneDigest(declared ...string) (string, error) {
	digest := cmp.Or(declared...)
	for _, other := range declared {
		if other != "" && other != digest {
			return "", copywork.Errorf(copywork.DigestMismatch, "the upload declared two digests, %s and %s", digest, other).
				WithRemedy("Nothing was changed. A digest is that of the whole upload, not of one request.")
		}
	}
	return digest, nil
}

// uploadBody adds the request's body to a work's upload.
func (a *API) uploadBody(c *call, w work.Work, up upload) (broker.UploadStatus, error) {
	return a.Broker.Upload(c.ctx, w, up.UploadPart, func(ctx context.Context) (io.Reader, func()) {
		body, stop := c.body.reader(ctx)
		if up.computed != nil {
			body = io.TeeReader(body, up.computed)
		}
		return io.TeeReader(body, c.digests), stop
	})
}

// uploadFailed tells the broker that a request has failed an upload, and returns the error for the caller.
func (a *API) uploadFailed(c *call, w work.Work, up upload, err error) error {
	failed, err := a.Broker.UploadFailed(c.ctx, w.ID, broker.UploadFailure{
		Err:             err,
		Reason:          hubError(err),
		ConnectionBroke: c.body.broken != nil,
		Resumable:       up.resumable,
	})
	if err != nil {
		return err
	}
	return failureOf(failed)
}

// answerWithReceipt answers with a work's receipt once the work has ended or, if it is detached, once it is staged.
func (a *API) answerWithReceipt(c *call, w work.Work, resumable bool) error {
	latest, err := a.Broker.AwaitStaged(c.ctx, w.ID)
	if err != nil {
		return a.callerLeft(c, w, resumable, err)
	}
	if err := failureOf(latest); err != nil {
		return err
	}
	return replyWithReceipt(c, latest)
}

// callerLeft cancels a work whose caller has gone and cannot come back.
func (a *API) callerLeft(c *call, w work.Work, resumable bool, err error) error {
	a.Broker.CallerFailed(c.ctx, w, resumable, err)
	return err
}

// describeUpload answers a HEAD with how far an upload has come.
func (a *API) describeUpload(c *call, w work.Work) error {
	if err := failureOf(w); err != nil {
		return err
	}
	status, err := a.Broker.UploadStatus(c.ctx, w)
	if err != nil {
		return err
	}
	h := c.w.Header()
	h.Set(wire.HeaderOffset, strconv.FormatInt(status.Size, 10))
	h.Set(wire.HeaderComplete, "?1")
	if w.AwaitsInput() {
		h.Set(wire.HeaderComplete, "?0")
		h.Set(wire.HeaderGeneration, status.Generation)
	}
	c.start(http.StatusOK)
	return nil
}
