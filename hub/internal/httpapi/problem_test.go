package httpapi

import (
	"io/fs"
	"net/http"
	"strings"
	"syscall"
	"testing"
)

func TestAnErrorOfTheHubsSystemDoesNotBlameTheCaller(t *testing.T) {
	for errno, want := range map[syscall.Errno]int{
		syscall.ENOENT:  http.StatusInternalServerError,
		syscall.EACCES:  http.StatusInternalServerError,
		syscall.EEXIST:  http.StatusInternalServerError,
		syscall.ENOTDIR: http.StatusInternalServerError,
		syscall.EMFILE:  http.StatusTooManyRequests,
		syscall.ENOSPC:  http.StatusInsufficientStorage,
	} {
		p := problemOf(new(call).classify(&fs.PathError{Op: "open", Path: "hub.db", Err: errno}))
		if p.Status != want || !strings.Contains(p.Detail, errno.Error()) {
			t.Errorf("%q gives %d with %q, want %d", errno, p.Status, p.Detail, want)
		}
	}
}
