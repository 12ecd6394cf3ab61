//go:build containers

package containers

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

func serveWithFaults(t *testing.T, config string) fixture {
	s := newFixture(t, rig.Options{Faults: true}, config)
	s.Agent.Start()
	return s
}

// Each file that the agent opens on its way into a container fails once, in turn. The work must then
// have the right result, or name the real error.
func TestAFailedOpenIsNotTakenForAFact(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serveWithFaults(t, e.source(false, "/var/run/data"))
		b, c := e.create(t, "--user 1234 -v /var/run/data"), s.Client(s.Config)
		made := 0
		// mkdir reports whether the work opened as many as n files.
		mkdir := func(n int, errno syscall.Errno) bool {
			opens := 0
			s.AgentFaults.Set(func(call inject.Call) syscall.Errno {
				if !call.Opens() {
					return 0
				}
				opens++
				if opens == n {
					return errno
				}
				return 0
			})
			made++
			at := client.Remote{Sandbox: b.name, Path: fmt.Sprint("/run/data/", made)}
			_, err := c.Mkdir(t.Context(), at, client.Options{})
			s.AgentFaults.Set(nil)
			if err == nil {
				entry, err := c.Stat(t.Context(), at)
				if err != nil || entry.UID != 1234 || entry.GID != 2345 {
					t.Errorf("after %v at open %d, the folder is %+v: %v", errno, n, entry, err)
				}
			} else if !strings.Contains(err.Error(), errno.Error()) {
				t.Errorf("%v at open %d is reported as: %v", errno, n, err)
			}
			return opens >= n
		}
		errnos := []syscall.Errno{syscall.EMFILE, syscall.EIO, syscall.ENOMEM}
		b.inBothStates(func() {
			n := 1
			for mkdir(n, errnos[n%len(errnos)]) {
				n++
			}
			rig.Equal(t, "whether any open was made to fail", n > 1, true)
		})
	}, remapped)
}

func TestACommandIsNotReportedKilledWhileItRuns(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serveWithFaults(t, e.source(true)), e.run(t, "")
		// The agent's first searches for the command's processes can read about none of them.
		searches := 0
		s.AgentFaults.Set(func(call inject.Call) syscall.Errno {
			if call.Opens() && call.Path == "/proc" {
				searches++
			}
			if call.Opens() && strings.HasSuffix(call.Path, "/stat") && searches <= 2 {
				return syscall.EMFILE
			}
			return 0
		})
		rig.Equal(t, "the cause", s.exitOf(b, "exec sleep 921 >/dev/null 2>&1", "--timeout", "1s").Cause,
			copywork.CauseTimeout)
		rig.Equal(t, "what is left", b.sleepers(), "")
	}, docker)
}
