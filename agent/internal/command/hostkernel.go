package command

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/internal/transient"
)

// hostKernel finds a container's processes in the host's /proc.
type hostKernel struct {
	containerID string
	initPid     int
	record      Record
}

// survey holds no process open, since a container may have very many.
func (k hostKernel) survey(enginePid int) (survey, error) {
	found := survey{candidates: map[int]candidate{}, initPid: k.initPid, commandPid: enginePid}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, parseErr := strconv.Atoi(entry.Name())
		if parseErr != nil || pid == k.initPid {
			continue
		}
		c, isCandidate, examineErr := k.examine(pid)
		if isCandidate {
			found.candidates[pid] = c
		}
		// Any other error comes from a process that has ended, or that the agent may not inspect.
		if transient.Is(examineErr) {
			err = examineErr
		}
	}
	return found, err
}

func (k hostKernel) examine(pid int) (c candidate, isCandidate bool, err error) {
	p, err := proc.Open(pid)
	if err != nil {
		return c, false, err
	}
	defer p.Close()
	c.Status, err = p.Status()
	if err != nil || c.StartTime < k.record.Ticks {
		return c, false, err
	}
	if belongs, err := p.BelongsTo(k.containerID); !belongs {
		return c, false, err
	}
	environ, err := p.Read("environ")
	c.hasMarker = strings.Contains("\x00"+environ, "\x00"+k.record.Marker+"\x00")
	return c, true, err
}

// signal sends sig to the process that seen describes. It does nothing if that process has ended, even if another
// has its pid by now.
func (hostKernel) signal(pid int, seen proc.Status, sig syscall.Signal) error {
	err := signalIfSame(pid, seen, sig)
	switch {
	case err == nil || errors.Is(err, proc.ErrNoProcess) || errors.Is(err, syscall.ESRCH):
		return nil
	case errors.Is(err, syscall.EPERM):
		return errors.New("it may not signal the container's processes, for which it needs CAP_KILL")
	}
	return fmt.Errorf("cannot signal process %d: %w", pid, err)
}

func signalIfSame(pid int, seen proc.Status, sig syscall.Signal) error {
	p, err := proc.Open(pid)
	if err != nil {
		return err
	}
	defer p.Close()
	now, err := p.Status()
	if err != nil || now.StartTime != seen.StartTime {
		return err
	}
	return p.Signal(sig)
}
