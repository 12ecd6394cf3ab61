package httpapi

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

var statuses = map[int][]copywork.Code{
	http.StatusBadRequest: {
		copywork.InvalidPath,
		copywork.InvalidRequest,
		copywork.SandboxAmbiguous,
		copywork.BadArchive,
		copywork.DigestMismatch,
	},
	http.StatusUnauthorized: {copywork.Unauthenticated},
	http.StatusForbidden:    {copywork.Forbidden, copywork.PermissionDenied},
	http.StatusNotFound:     {copywork.NotFound, copywork.SandboxNotFound},
	http.StatusConflict: {
		copywork.Conflict,
		copywork.NameTaken,
		copywork.Canceled,
		copywork.NotRunning,
		copywork.ReadOnly,
		copywork.SourceChanged,
		copywork.Symlink,
		copywork.NotRegular,
		copywork.NotADirectory,
		copywork.IsADirectory,
		copywork.MountBoundary,
	},
	http.StatusPreconditionFailed:    {copywork.PreconditionFailed},
	http.StatusGone:                  {copywork.Expired},
	http.StatusRequestEntityTooLarge: {copywork.LimitExceeded},
	http.StatusUnprocessableEntity:   {copywork.Unsupported},
	http.StatusTooManyRequests:       {copywork.Busy},
	http.StatusServiceUnavailable:    {copywork.ProviderOffline, copywork.HubUnreachable},
	http.StatusGatewayTimeout:        {copywork.Timeout},
	http.StatusInsufficientStorage:   {copywork.NoSpace},
}

func statusOf(code copywork.Code) int {
	for status, codes := range statuses {
		if slices.Contains(codes, code) {
			return status
		}
	}
	return http.StatusInternalServerError
}

// failure is an error that has an HTTP status of its own, or a receipt, for its problem document.
type failure struct {
	cause   *copywork.Error
	status  int
	receipt *copywork.Receipt
	// retryAfter, in seconds, is set if a rate limit has refused the request.
	retryAfter int
}

func (f failure) Error() string { return f.cause.Error() }
func (f failure) Unwrap() error { return f.cause }

func withStatus(status int, cause *copywork.Error) error {
	return failure{cause: cause, status: status}
}

// failureOf returns the error of a work that failed, or nil.
func failureOf(w work.Work) error {
	if w.Receipt.Error == nil {
		return nil
	}
	return failure{cause: w.Receipt.Error, receipt: new(w.CurrentReceipt())}
}

func (c *call) classify(err error) failure {
	if f, ok := errors.AsType[failure](err); ok {
		return f
	}
	if wrong, ok := errors.AsType[broker.OffsetError](err); ok {
		c.w.Header().Set(wire.HeaderOffset, strconv.FormatInt(wrong.Have, 10))
		return failure{
			cause: copywork.Errorf(copywork.Conflict, "%v", wrong).WithRemedy("Go on from there, with that Upload-Offset."),
		}
	}
	if limited, ok := errors.AsType[*auth.RateLimited](err); ok {
		status := http.StatusTooManyRequests
		if c.asksForOffset() { // The first release's client gives its upload up at any other refusal of a HEAD.
			status = http.StatusServiceUnavailable
		}
		return failure{
			cause:      copywork.AsError(c.overBudget(limited.Cause)),
			status:     status,
			retryAfter: max(int(math.Ceil(limited.RetryAfter.Seconds())), 1),
		}
	}
	switch {
	case errors.Is(err, blob.ErrHeld):
		return failure{
			cause:  copywork.Errorf(copywork.Busy, "%v", err).WithRemedy("Wait for the work's receipt."),
			status: http.StatusLocked,
		}
	case errors.Is(err, blob.ErrStale):
		return failure{
			cause:  copywork.Errorf(copywork.Conflict, "%v", err).WithRemedy("Start the transfer over."),
			status: http.StatusPreconditionFailed,
		}
	}
	return failure{cause: hubError(err)}
}

// hubError is [copywork.AsError] for an error that arose on the hub. There, an error of the system
// is about the hub's own files. A code such as not_found would blame the caller's path or key.
func hubError(err error) *copywork.Error {
	if explained, ok := errors.AsType[*copywork.Error](err); ok {
		return explained
	}
	e := copywork.AsError(err)
	blameless := []copywork.Code{copywork.Canceled, copywork.NoSpace, copywork.Internal}
	if e.Code.Retryable() || slices.Contains(blameless, e.Code) {
		return e
	}
	return copywork.Errorf(copywork.Internal, "the hub cannot use its own files: %v", err).
		WithRemedy("Check the hub's state directory, and its log.")
}

func problemOf(f failure) wire.Problem {
	if f.status == 0 {
		f.status = statusOf(f.cause.Code)
	}
	return wire.Problem{
		Type:       "about:blank",
		Title:      http.StatusText(f.status),
		Status:     f.status,
		Detail:     f.cause.Message,
		Code:       f.cause.Code,
		Retryable:  f.cause.Code.Retryable(),
		Remedy:     f.cause.Remedy,
		RetryAfter: f.retryAfter,
		Receipt:    f.receipt,
	}
}

const problemType = "application/problem+json"

func (c *call) problem(err error) {
	p := problemOf(c.classify(err))
	if p.Status == http.StatusUnauthorized {
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if p.Retryable {
		c.w.Header().Set("Retry-After", strconv.Itoa(max(p.RetryAfter, 1)))
	}
	_ = replyAs(c, p.Status, problemType, p) // If this fails, the caller has gone.
}
