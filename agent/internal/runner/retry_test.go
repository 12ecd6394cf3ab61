package runner

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/copywork"
)

func TestHowLongEachErrorIsRetried(t *testing.T) {
	const life = time.Hour
	floor := copywork.Errorf(copywork.NoSpace, "the disk is at min_free_bytes")
	for _, c := range []struct {
		err         error
		unattended  bool
		least, most time.Duration
		code        copywork.Code
	}{
		{syscall.EMFILE, false, 10 * time.Second, 15 * time.Second, copywork.Busy},
		{syscall.ENOMEM, true, life, life, copywork.Busy},
		{syscall.EIO, true, time.Second, 5 * time.Second, copywork.Internal},
		{syscall.ENOSPC, false, time.Second, 5 * time.Second, copywork.NoSpace},
		{floor, true, 0, 0, copywork.NoSpace},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), life)
			defer cancel()
			began := time.Now()
			err := Retry(ctx, c.unattended, func() error { return copywork.AsError(c.err) })
			if took := time.Since(began); took < c.least || took > c.most || !errors.Is(err, c.code) {
				t.Errorf("%v, patient %v: %v after %s", c.err, c.unattended, err, took)
			}
		})
	}
}
