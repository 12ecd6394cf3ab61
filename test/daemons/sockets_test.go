package daemons

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// listeners counts the TCP sockets on which a process listens.
func listeners(t *testing.T, pid int) (n int) {
	const stateColumn, inodeColumn, listening = 3, 9, "0A"
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	testkit.Must(t, err)
	own := map[string]bool{}
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		own[target] = true
	}
	for _, table := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile("/proc/net/" + table) // a kernel may have no IPv6
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); f[stateColumn] == listening && own["socket:["+f[inodeColumn]+"]"] {
				n++
				delete(own, "socket:["+f[inodeColumn]+"]") // a table that changes can show a row twice
			}
		}
	}
	return n
}

func TestTheAgentListensOnNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	if hub, agent := listeners(t, r.Hub.PID()), listeners(t, r.Agent.PID()); hub != 2 || agent != 0 {
		t.Errorf("the hub listens on %d sockets and the agent on %d, want 2 and 0", hub, agent)
	}
}
