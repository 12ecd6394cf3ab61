package source

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/transient"
)

// family is the processes of one command. An engine has no call to end them, and
// gives them no cgroup of their own. They are known by descent, by session, and by
// a marker in their environment, which outlasts a daemon's double fork.
type family struct {
	container *container
	marker    string
	// since is when the command began, in clock ticks from boot.
	since uint64
	// sessions has when the leader of each of its sessions began, since a pid may
	// come round again.
	sessions map[int]uint64
	// strays counts the orphans that began since, and that have none of the three signs.
	strays int
}

func (c *container) newFamily(marker string) *family {
	const ticksPerSecond = 100
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // at worst, older processes count as strays
	return &family{container: c, marker: marker, since: uint64(now.Nano() / (1e9 / ticksPerSecond)), sessions: map[int]uint64{}}
}

// status is a part of /proc/PID/stat.
type status struct {
	parent, session int
	began           uint64
	dead            bool
}

func (p *process) status() (s status, err error) {
	text, err := p.read("stat")
	if transient.Is(err) {
		return s, err
	}
	// The name, in parentheses, is the guest's to choose.
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if err != nil || len(fields) < 20 {
		return s, errNoProcess
	}
	s.dead = fields[0] == "Z" && fields[17] == "1" // with more threads, the others run on
	s.parent, _ = strconv.Atoi(fields[1])
	s.session, _ = strconv.Atoi(fields[3])
	s.began, _ = strconv.ParseUint(fields[19], 10, 64)
	return s, nil
}

// candidate is a process of the container that began no earlier than the command.
type candidate struct {
	status
	marked bool
}

// candidates holds no process open, since a container may have very many. If it fails, some may be missing.
func (f *family) candidates() (map[int]candidate, error) {
	entries, err := os.ReadDir("/proc")
	found := map[int]candidate{}
	for _, entry := range entries {
		pid, notPid := strconv.Atoi(entry.Name())
		if notPid != nil || pid == f.container.process.pid {
			continue
		}
		c, isCandidate, examineErr := f.examine(pid)
		if isCandidate {
			found[pid] = c
		}
		// Any other error comes from a process that has ended, or that is not the agent's to see.
		if transient.Is(examineErr) {
			err = examineErr
		}
	}
	return found, err
}

func (f *family) examine(pid int) (c candidate, isCandidate bool, err error) {
	p, err := pinProcess(pid)
	if err != nil {
		return c, false, err
	}
	defer p.close()
	if c.status, err = p.status(); err != nil || c.began < f.since {
		return c, false, err
	}
	if belongs, err := p.belongsTo(f.container.Incarnation); !belongs {
		return c, false, err
	}
	environ, err := p.read("environ")
	c.marked = strings.Contains("\x00"+environ, "\x00"+f.marker+"\x00")
	return c, true, err
}

// members picks the family from all. leader is the command's own pid, or 0.
func (f *family) members(all map[int]candidate, leader int) map[int]bool {
	in := map[int]bool{}
	for grew := true; grew; {
		grew = false
		for pid, c := range all {
			began, known := f.sessions[c.session]
			head, led := all[c.session]
			if in[pid] || pid != leader && !c.marked && !in[c.parent] && (!known || led && head.began != began) {
				continue
			}
			in[pid], grew = true, true
			// Until the runtime has given the command a session, it is in the runtime's.
			if pid == c.session {
				f.sessions[pid] = c.began
			}
		}
	}
	return in
}

// kill stops the family until it no longer grows, so that no child slips away from
// a dying parent, and then kills it. It returns how many were alive.
func (f *family) kill(leader int) (alive int, err error) {
	const maxRounds = 20
	stopped := map[int]status{}
	for round, grew := 0, true; grew && round < maxRounds && err == nil; round++ {
		var all map[int]candidate
		all, err = f.candidates()
		in := f.members(all, leader)
		grew, f.strays = false, 0
		for pid, c := range all {
			switch _, known := stopped[pid]; {
			case c.dead || known:
			case in[pid]:
				stopped[pid], grew = c.status, true
				err = errors.Join(err, signal(pid, c.status, syscall.SIGSTOP))
			case c.parent == f.container.process.pid && c.session != c.parent:
				f.strays++
			}
		}
	}
	for pid, s := range stopped {
		if failed := signal(pid, s, syscall.SIGKILL); failed != nil {
			err = failed
		}
	}
	return len(stopped), err
}

// signal reaches the process that was seen, or none.
func signal(pid int, seen status, sig syscall.Signal) error {
	p, err := pinProcess(pid)
	if err == nil {
		defer p.close()
		var now status
		if now, err = p.status(); err == nil && now.began == seen.began {
			err = unix.PidfdSendSignal(int(p.dir.Fd()), sig, nil, 0)
		}
	}
	switch {
	case err == nil || errors.Is(err, errNoProcess) || errors.Is(err, syscall.ESRCH):
		return nil
	case errors.Is(err, syscall.EPERM):
		return errors.New("it may not signal the container's processes, for which it needs CAP_KILL")
	}
	return fmt.Errorf("cannot signal process %d: %w", pid, err)
}
