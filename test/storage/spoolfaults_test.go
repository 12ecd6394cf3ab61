package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

var spooledContent = testkit.NoiseString(7, 200<<10)

func spoolFaultRig(t *testing.T, opts rig.Options) *rig.Rig {
	opts.Faults = true
	r := rig.Start(t, opts)
	testkit.WriteFile(t, r.Path("file"), spooledContent)
	testkit.WriteFile(t, filepath.Join(r.Box, "source"), spooledContent)
	return r
}

func isInSpool(r *rig.Rig, call inject.Call) bool {
	return strings.HasPrefix(call.Path, filepath.Join(r.HubDir, "spool"))
}

// failInSpool fails the hub's calls of that name in its spool, from the first to the last of the given numbers,
// which start at 1. It returns how many have failed so far.
func failInSpool(r *rig.Rig, name string, errno syscall.Errno, first, last int) (failed *atomic.Int64) {
	failed = new(atomic.Int64)
	seen := 0
	r.HubFaults.Set(func(call inject.Call) syscall.Errno {
		if call.Name != name || !isInSpool(r, call) {
			return 0
		}
		seen++
		if seen < first || seen > last {
			return 0
		}
		failed.Add(1)
		return errno
	})
	return failed
}

func wantSpooledContent(t *testing.T, path string) {
	t.Helper()
	if testkit.ReadFile(t, path) != spooledContent {
		t.Errorf("%s has other bytes than were sent", path)
	}
	testkit.Must(t, os.Remove(path))
}

func awaitEmptySpool(t *testing.T, r *rig.Rig) {
	t.Helper()
	testkit.Eventually(t, "the spool is empty", func() bool {
		entries, err := os.ReadDir(filepath.Join(r.HubDir, "spool"))
		testkit.Must(t, err)
		return len(entries) == 0
	})
}

func TestAPassingErrorInTheSpoolLosesNothing(t *testing.T) {
	t.Parallel()
	copies := map[string]func(*testing.T, *rig.Rig){
		"in": func(t *testing.T, r *rig.Rig) {
			r.Sluice("work", "wait", r.Sluice("cp", "--detach", "file", "box:/file").OK().Line()).OK()
			wantSpooledContent(t, filepath.Join(r.Box, "file"))
		},
		"out": func(t *testing.T, r *rig.Rig) {
			r.Sluice("work", "get", r.Sluice("cp", "--detach", "box:/source").OK().Line(), "got").OK()
			wantSpooledContent(t, r.Path("got"))
		},
	}
	for _, c := range []struct {
		way, call string
		errno     syscall.Errno
	}{
		{"in", "openat", syscall.EMFILE}, {"out", "openat", syscall.ENOMEM},
		{"in", "pread64", syscall.EIO}, {"out", "pread64", syscall.EIO},
		{"in", "pwrite64", syscall.EIO}, {"out", "pwrite64", syscall.ENOSPC},
		{"in", "fsync", syscall.EIO}, {"out", "fsync", syscall.ENOSPC},
	} {
		t.Run(fmt.Sprint(c.way, "-", c.call), func(t *testing.T) {
			t.Parallel()
			r := spoolFaultRig(t, rig.Options{})
			// Each round fails a later call, until a copy makes no more than that many.
			for n := 1; ; n++ {
				failed := failInSpool(r, c.call, c.errno, n, n)
				copies[c.way](t, r)
				if failed.Load() > 0 {
					continue
				}
				if n == 1 {
					t.Fatal("no call was failed")
				}
				return
			}
		})
	}
}

func TestBytesAreWrittenAgainAfterAFailedFsync(t *testing.T) {
	t.Parallel()
	r := spoolFaultRig(t, rig.Options{})
	var failed, writtenAgain, syncedAgain atomic.Bool
	r.HubFaults.Set(func(call inject.Call) syscall.Errno {
		switch {
		case !isInSpool(r, call):
		case call.Name == "fsync" && !failed.Swap(true):
			return syscall.EIO
		case call.Name == "pwrite64" && failed.Load():
			writtenAgain.Store(true)
		case call.Name == "fsync" && writtenAgain.Load():
			syncedAgain.Store(true)
		}
		return 0
	})
	id := r.Sluice("cp", "--detach", "file", "box:/file").OK().Line()
	if !syncedAgain.Load() {
		t.Error("the upload was acknowledged on the word of a second fsync alone")
	}
	r.Sluice("work", "wait", id).OK()
	wantSpooledContent(t, filepath.Join(r.Box, "file"))
	awaitEmptySpool(t, r)
}

func TestABlobThatCannotBeRemovedIsRemovedLater(t *testing.T) {
	t.Parallel()
	r := spoolFaultRig(t, rig.Options{})
	failed := failInSpool(r, "unlinkat", syscall.EIO, 1, 2)
	r.Sluice("cp", "file", "box:/file").OK()
	awaitEmptySpool(t, r)
	if failed.Load() != 2 {
		t.Errorf("%d removals failed", failed.Load())
	}
}

func TestAStagedUploadOutlastsErrorsAtTheHubsStart(t *testing.T) {
	t.Parallel()
	r := spoolFaultRig(t, rig.Options{Crashpoints: true})
	for _, call := range []string{"pread64", "openat"} {
		r.Arm(t, "agent.begun")
		id := r.Sluice("cp", "--detach", "file", "box:/file").OK().Line()
		r.AwaitStep(t, "agent.begun")
		r.Hub.Kill()
		r.HubFaults.Set(func(c inject.Call) syscall.Errno {
			if c.Name == call && filepath.Base(c.Path) == id {
				return syscall.EIO
			}
			return 0
		})
		r.StartHub()
		r.Release("agent.begun")
		r.Hub.AwaitLog("the hub's spool: input/output error")
		r.HubFaults.Set(nil)
		r.Sluice("work", "wait", id).OK()
		wantSpooledContent(t, filepath.Join(r.Box, "file"))
	}
}

func TestACallerWhoWaitsIsToldOfALastingErrorInTheSpool(t *testing.T) {
	t.Parallel()
	r := spoolFaultRig(t, rig.Options{HubConfig: "[limits]\nno_progress = \"4s\"\n"})
	failInSpool(r, "pread64", syscall.EIO, 1, 1<<30)
	r.Sluice("cp", "file", "box:/file").Fails(75, copywork.Busy, "the hub's spool: input/output error")
}
