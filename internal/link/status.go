package link

import (
	"context"
	"errors"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link/linkpb"
)

var statusCodes = map[copywork.Code]codes.Code{
	copywork.Unauthenticated: codes.Unauthenticated,
	copywork.Forbidden:       codes.PermissionDenied,
	copywork.NotFound:        codes.NotFound,
	copywork.InvalidRequest:  codes.InvalidArgument,
	copywork.HubUnreachable:  codes.Unavailable,
	copywork.Internal:        codes.Internal,
}

// ToStatus turns the hub's error into a gRPC status.
func ToStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	switch {
	case errors.Is(err, context.Canceled):
		return status.Error(codes.Unavailable, "the stream was ended")
	case errors.Is(err, blob.ErrHeld):
		return status.Error(codes.AlreadyExists, err.Error())
	case errors.Is(err, blob.ErrStale):
		return status.Error(codes.Aborted, err.Error())
	}
	e := copywork.AsError(err)
	code, ok := statusCodes[e.Code]
	if !ok {
		code = codes.FailedPrecondition
	}
	st, err := status.New(code, e.Message).WithDetails(EncodeError(e))
	if err != nil {
		return status.Error(code, e.Message)
	}
	return st.Err()
}

// FromStatus undoes ToStatus. A status without the hub's error in its details comes from gRPC itself, and counts as
// a failure of the connection.
func FromStatus(err error) error {
	if err == nil {
		return nil
	}
	st := status.Convert(err)
	switch st.Code() {
	case codes.AlreadyExists:
		return blob.ErrHeld
	case codes.Aborted:
		return blob.ErrStale
	}
	for _, detail := range st.Details() {
		if e, ok := detail.(*linkpb.Error); ok {
			return DecodeError(e)
		}
	}
	return copywork.Errorf(copywork.HubUnreachable, "cannot reach the hub: %s", st.Message()).
		WithRemedy("Check that the hub is running, and that this host can reach its link port.")
}

// EncodeError returns an error's wire form, or nil for nil.
func EncodeError(e *copywork.Error) *linkpb.Error {
	if e == nil {
		return nil
	}
	return &linkpb.Error{Code: string(e.Code), Message: sanitize(e.Message), Remedy: sanitize(e.Remedy)}
}

// DecodeError undoes EncodeError, and makes the peer's text safe to print.
func DecodeError(e *linkpb.Error) *copywork.Error {
	if e == nil {
		return nil
	}
	return &copywork.Error{
		Code:    decodeCode(e.GetCode()),
		Message: sanitize(e.GetMessage()),
		Remedy:  sanitize(e.GetRemedy()),
	}
}

var codePattern = regexp.MustCompile(`^[a-z_]{1,40}$`)

// decodeCode accepts any well-formed code, because a later version may have codes that this build does not know.
func decodeCode(code string) copywork.Code {
	if !codePattern.MatchString(code) {
		return copywork.Internal
	}
	return copywork.Code(code)
}

// sanitize shortens a peer's text and makes it safe to print. It cuts out the middle of a long text, because an error
// message ends with its cause.
func sanitize(text string) string {
	const half = 8 << 10
	if len(text) > 2*half {
		text = text[:half] + "..." + text[len(text)-half:]
	}
	return copywork.Printable(text)
}
