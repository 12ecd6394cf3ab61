package copywork_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
)

func TestAnErrorKeepsItsCause(t *testing.T) {
	for cause, code := range map[error]copywork.Code{
		context.Canceled:         copywork.Canceled,
		context.DeadlineExceeded: copywork.Timeout,
		syscall.EMFILE:           copywork.Busy,
		syscall.ENFILE:           copywork.Busy,
		syscall.ENOMEM:           copywork.Busy,
		syscall.EIO:              copywork.Internal,
		syscall.ENOSPC:           copywork.NoSpace,
	} {
		err := copywork.AsError(fmt.Errorf("open x: %w", cause)).Within("cannot copy").WithRemedy("Wait.")
		if !errors.Is(err, cause) || !errors.Is(err, code) || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%q has the code %s, and matches its cause: %t", err, err.Code, errors.Is(err, cause))
		}
	}
}

func TestACodeMatchesItsStandardError(t *testing.T) {
	for _, code := range copywork.Codes() {
		err := copywork.Errorf(code, "from another process")
		if got := errors.Is(err, fs.ErrNotExist); got != (code == copywork.NotFound) {
			t.Errorf("%s matches fs.ErrNotExist: %t", code, got)
		}
		if got := errors.Is(err, fs.ErrPermission); got != (code == copywork.PermissionDenied) {
			t.Errorf("%s matches fs.ErrPermission: %t", code, got)
		}
	}
}
