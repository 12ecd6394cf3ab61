package command

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"example.com/sluice/agent/internal/gvisor"
	"example.com/sluice/agent/internal/proc"
)

// gVisorKernel asks gVisor for a container's processes.
type gVisorKernel struct {
	container *gvisor.Container
	record    Record
	// commandPid is the command's own process, once a survey has found it. The engine's helper outlives that process by a
	// moment, in which another must not be taken for it.
	commandPid atomic.Int64
}

const (
	// clockSlack allows for the difference between gVisor's clock and the host's.
	clockSlack = 50 * time.Millisecond
	// longestStart is how long after its creation a command's process may begin.
	longestStart = 10 * time.Second
)

// survey has to work out which process is the command's, because the pid that an engine names is that of a helper on
// the host. Like the container's first process and every other command, it has no parent.
func (k *gVisorKernel) survey(enginePid int) (survey, error) {
	processes, err := k.container.Processes(context.Background())
	found := survey{candidates: map[int]candidate{}}
	if len(processes) == 0 {
		return found, err
	}
	first := slices.MinFunc(processes, func(a, b gvisor.Process) int { return cmp.Compare(a.StartedAt, b.StartedAt) })
	found.initPid = first.Status.PID
	var unmarked []int
	for _, p := range processes {
		pid := p.Status.PID
		hasMarker := slices.Contains(p.Env, k.record.Marker)
		if pid == found.initPid || !hasMarker && p.StartedAt < k.record.Created.Add(-clockSlack).UnixNano() {
			continue
		}
		status := proc.Status{
			Parent:    p.Status.Parent,
			Group:     p.Stat.Group,
			Session:   p.Stat.Session,
			StartTime: uint64(p.StartedAt),
		}
		found.candidates[pid] = candidate{Status: status, hasMarker: hasMarker}
		switch {
		case status.Parent != 0:
		case hasMarker && (found.commandPid == 0 || status.StartTime < found.candidates[found.commandPid].StartTime):
			found.commandPid = pid
		case !slices.ContainsFunc(p.Env, isMarker) && p.StartedAt < k.record.Created.Add(longestStart).UnixNano():
			unmarked = append(unmarked, pid)
		}
	}
	if known := int(k.commandPid.Load()); known != 0 {
		found.commandPid = known
		return found, nil
	}
	defer func() { k.commandPid.Store(int64(found.commandPid)) }()
	if enginePid == 0 || found.commandPid != 0 || len(unmarked) == 0 {
		return found, nil
	}
	// The command is running, and has replaced its environment.
	if len(unmarked) > 1 {
		return found, errors.New("it has cleared its environment, and cannot be told from other commands in gVisor")
	}
	found.commandPid = unmarked[0]
	return found, nil
}

func isMarker(variable string) bool { return strings.HasPrefix(variable, markerPrefix) }

// signal relies on gVisor, which uses a pid again only after it has used all others.
func (k *gVisorKernel) signal(pid int, _ proc.Status, sig syscall.Signal) error {
	return k.container.Signal(context.Background(), pid, sig)
}
