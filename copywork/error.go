package copywork

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// Code names a kind of failure. Programs branch on it; people read the message.
// A Code is also an error, so errors.Is(err, copywork.NotFound) works.
type Code string

// These codes are for failures that would happen again if the request were repeated.
const (
	InvalidPath      Code = "invalid_path"
	InvalidRequest   Code = "invalid_request"
	Symlink          Code = "symlink"
	NotRegular       Code = "not_regular"
	NotADirectory    Code = "not_a_directory"
	IsADirectory     Code = "is_a_directory"
	MountBoundary    Code = "mount_boundary"
	NotFound         Code = "not_found"
	SandboxNotFound  Code = "sandbox_not_found"
	SandboxAmbiguous Code = "sandbox_ambiguous"
	NotRunning       Code = "not_running"
	BadArchive       Code = "bad_archive"
	DigestMismatch   Code = "digest_mismatch"
	LimitExceeded    Code = "limit_exceeded"
	NoSpace          Code = "no_space"
	ReadOnly         Code = "read_only"
	PermissionDenied Code = "permission_denied"
	Unauthenticated  Code = "unauthenticated"
	Forbidden        Code = "forbidden"
	Conflict         Code = "conflict"
	NameTaken        Code = "name_taken"
	Expired          Code = "expired"
	Unsupported      Code = "unsupported"
	Partial          Code = "partial"
	OutcomeUnknown   Code = "outcome_unknown"
	Canceled         Code = "canceled"
	Internal         Code = "internal"
	// PreconditionFailed says that a request's [Condition] was tested and is false. Nothing was changed.
	PreconditionFailed Code = "precondition_failed"
)

// These codes are for failures that are worth retrying.
const (
	ProviderOffline Code = "provider_offline"
	HubUnreachable  Code = "hub_unreachable"
	Busy            Code = "busy"
	Timeout         Code = "timeout"
	SourceChanged   Code = "source_changed"
)

// Codes returns every code that this version knows. A later peer may send others.
func Codes() []Code {
	return []Code{
		InvalidPath, InvalidRequest, Symlink, NotRegular, NotADirectory, IsADirectory, MountBoundary,
		NotFound, SandboxNotFound, SandboxAmbiguous, NotRunning, BadArchive, DigestMismatch,
		LimitExceeded, NoSpace, ReadOnly, PermissionDenied, Unauthenticated, Forbidden,
		Conflict, NameTaken, Expired, Unsupported, Partial, OutcomeUnknown, Canceled, Internal, PreconditionFailed,
		ProviderOffline, HubUnreachable, Busy, Timeout, SourceChanged,
	}
}

func (c Code) Error() string { return string(c) }

// Retryable reports whether the same request may succeed later.
func (c Code) Retryable() bool {
	return c == ProviderOffline || c == HubUnreachable || c == Busy || c == Timeout || c == SourceChanged
}

// Error is a failure as users see it: what happened, and what to do about it.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`

	// cause is the error of a context or a system call that led to this error. It is never sent to a peer.
	cause error
}

// Errorf returns an Error whose message is safe to print, whatever the
// arguments hold.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: Printable(fmt.Sprintf(format, args...))}
}

// WithRemedy returns a copy of e that says what to do.
func (e *Error) WithRemedy(remedy string) *Error {
	changed := *e
	changed.Remedy = remedy
	return &changed
}

// Within returns a copy of e whose message starts with what was being done.
func (e *Error) Within(doing string) *Error {
	changed := *e
	changed.Message = Printable(doing) + ": " + e.Message
	return &changed
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// Is lets [errors.Is] match [fs.ErrNotExist] for [NotFound], and [fs.ErrPermission] for [PermissionDenied].
// It also matches the error of a context or of a system call from which [AsError] made e.
func (e *Error) Is(target error) bool {
	switch {
	case e.Code == NotFound && target == fs.ErrNotExist:
		return true
	case e.Code == PermissionDenied && target == fs.ErrPermission:
		return true
	}
	return e.cause != nil && e.cause == target
}

// MarshalJSON adds "retryable", which follows from the code.
func (e *Error) MarshalJSON() ([]byte, error) {
	type fields Error
	return json.Marshal(struct {
		*fields
		Retryable bool `json:"retryable"`
	}{(*fields)(e), e.Code.Retryable()})
}

// AsError returns the Error in err's chain. For any other error it makes one,
// with the code that the cause calls for. err must not be nil.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	for _, known := range causes {
		if errors.Is(err, known.cause) {
			return &Error{Code: known.code, Message: Printable(err.Error()), Remedy: known.remedy, cause: known.cause}
		}
	}
	return Errorf(Internal, "%v", err)
}

var causes = []struct {
	cause  error
	code   Code
	remedy string
}{
	{context.Canceled, Canceled, ""},
	{context.DeadlineExceeded, Timeout, "Try again."},
	{syscall.EMFILE, Busy, "Try again. If it happens often, raise the process's limit on open files."},
	{syscall.ENFILE, Busy, "Try again. If it happens often, raise the machine's limit on open files."},
	{syscall.ENOMEM, Busy, "Try again. If it happens often, give the process more memory."},
	{syscall.EIO, Internal, "Check the disk, and the kernel's log."},
	{syscall.ENOSPC, NoSpace, "Free some space, then try again."},
	{syscall.EDQUOT, NoSpace, "Free some space or raise the disk quota, then try again."},
	{syscall.EROFS, ReadOnly, "Make the filesystem writable, or choose another."},
	{syscall.EFBIG, LimitExceeded, "The filesystem cannot hold a file of this size."},
	{syscall.ENAMETOOLONG, LimitExceeded, "Use a shorter name."},
	{syscall.ENOTDIR, NotADirectory, "Check the path."},
	{syscall.EISDIR, IsADirectory, "Check the path."},
	{fs.ErrPermission, PermissionDenied, "Check its owner and mode."},
	{fs.ErrNotExist, NotFound, "Check the path."},
	{fs.ErrExist, Conflict, "Remove what is in the way, or choose another name."},
}
