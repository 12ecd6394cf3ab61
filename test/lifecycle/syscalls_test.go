package lifecycle

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

// These tests fail one file system call of a daemon after another, each in a trial of its own. So they cover every
// step between two crash points too.

var transientErrors = []syscall.Errno{syscall.EMFILE, syscall.EIO, syscall.ENOMEM, syscall.ENOSPC}

// canFailWith reports whether a kernel could answer the call with errno.
func canFailWith(c inject.Call, errno syscall.Errno) bool {
	switch errno {
	case syscall.EMFILE:
		return c.Opens()
	case syscall.ENOSPC:
		return c.Writes() || c.Opens() && strings.Contains(c.Path, copywork.StagingPrefix)
	}
	return true
}

// failingCall fails the call that comes after skip others that could fail in the same way.
type failingCall struct {
	errno syscall.Errno
	skip  int
	// spare, if set, names the calls that must not fail.
	spare func(inject.Call) bool
	// hit is the call that failed, or nil if the work made too few.
	hit *inject.Call
}

func (f *failingCall) rule() inject.Rule {
	left := f.skip
	return func(c inject.Call) syscall.Errno {
		if f.hit != nil || !canFailWith(c, f.errno) || f.spare != nil && f.spare(c) {
			return 0
		}
		left--
		if left >= 0 {
			return 0
		}
		f.hit = &c
		return f.errno
	}
}

// isNamedIn reports whether a message gives the real error.
func (f *failingCall) isNamedIn(message string) bool {
	if f.hit != nil && strings.Contains(f.hit.Path, "hub.db") {
		return namesSQLiteError(message, f.errno)
	}
	return strings.Contains(message, f.errno.Error())
}

// namesSQLiteError reports whether a message has the words that SQLite uses in place of errno.
func namesSQLiteError(message string, errno syscall.Errno) bool {
	return strings.Contains(message, "I/O error") || errno == syscall.ENOSPC && strings.Contains(message, "is full")
}

func syncScenario() scenario {
	source := files{"a": "new a", "sub/b": "new b", "dir-no-more": "file"}
	return scenario{
		name: "sync", local: source,
		guest: files{"a": "old", "gone/x": "old", "sub/gone": "old", "dir-no-more/x": "old"}.under("d"),
		args:  func(box string) []string { return []string{"sync", "--delete", ".", box + ":/d"} },
		after: source.under("d"), counts: 3,
	}
}

// failEachCall tries every stride'th call with each error. The errors start at different calls.
func failEachCall(t *testing.T, stride int) {
	t.Parallel()
	for _, sc := range append(scenarios(), syncScenario()) {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			s := &fixture{Rig: rig.Start(t, rig.Options{Faults: true})}
			s.client = s.Client(s.Config)
			for daemon, injector := range map[string]*inject.Injector{"hub": s.HubFaults, "agent": s.AgentFaults} {
				hits := 0
				for i, errno := range transientErrors {
					for skip := i % stride; s.tryFault(t, sc, injector, &failingCall{errno: errno, skip: skip}); skip += stride {
						hits++
					}
				}
				if hits == 0 {
					t.Errorf("no call of the %s was failed", daemon)
				}
				t.Logf("%d calls of the %s were failed", hits, daemon)
			}
			testkit.Eventually(t, "the spool is empty", func() bool {
				return len(readFiles(t, filepath.Join(s.HubDir, "spool"))) == 0
			})
		})
	}
}

func TestATransientErrorLosesNoAcknowledgedWork(t *testing.T) { failEachCall(t, 11) }

// tryFault runs a scenario in a new sandbox, and reports whether it came as far as the fault.
func (s *fixture) tryFault(t *testing.T, sc scenario, injector *inject.Injector, f *failingCall) bool {
	box := s.newBox()
	cmd := s.Command(append(sc.args(box.name), "--json")...)
	disk, before := sc.guest.write(t, box.dir), sc.guest
	cmd.Dir = sc.local.write(t, testkit.TempDir(t))
	if sc.out {
		disk, before = cmd.Dir, sc.local
	}
	detached := !sc.out && sc.local != nil // rm and mv cannot be detached
	if detached {
		cmd.Args = append(cmd.Args, "--detach")
	}

	injector.Set(f.rule())
	result := rig.Run(t, cmd)
	// The agent must outlast one fault of its own, even under a caller who waits.
	acknowledged := result.Exit == 0 || injector == s.AgentFaults
	failure := ""
	if result.Exit != 0 {
		failure = result.Stderr
	} else if detached {
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		if _, err := s.client.Wait(ctx, result.Receipt().ID); err != nil {
			failure = err.Error()
		}
	}
	injector.Set(nil)

	what := fmt.Sprintf("with %v at %+v", f.errno, f.hit)
	defer func() {
		if t.Failed() {
			t.Fatalf("%s, the command ended with %q", what, failure)
		}
	}()
	switch {
	case failure == "":
		requireFiles(t, disk, sc.after)
	case !f.isNamedIn(failure):
		t.Error("the message does not name the real error")
	case !acknowledged:
		testkit.Eventually(t, "the sandbox is as it was", func() bool { return maps.Equal(readFiles(t, disk), before) })
	case f.hit.Name == "fsync" && strings.HasPrefix(f.hit.Path, box.dir):
		// Once a change is being published, a failed fsync cannot be made good by another.
		if got := readFiles(t, disk); !maps.Equal(got, got.visible()) {
			t.Errorf("litter is left:%v", got)
		}
	default:
		t.Error("acknowledged work has failed")
	}
	return f.hit != nil
}
