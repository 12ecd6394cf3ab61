package command

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/internal/transient"
)

// processTree finds and kills the processes of one command. An engine has no call to end them, and gives them no
// cgroup of their own. So they are recognised by three signs: their parent, their session, and a marker in their
// environment, which survives even a daemon's double fork.
type processTree struct {
	containerID string
	// initPid is the container's first process, which adopts orphans.
	initPid int
	// marker is the command's own variable, as "NAME=value".
	marker string
	// startTime is when the command was created, in clock ticks since boot.
	startTime uint64

	// mu guards sessions.
	mu sync.Mutex
	// sessions maps each of the command's sessions to the start time of its leader. A session is named by its leader's
	// pid, which may be reused.
	sessions map[int]uint64
	// unknownOrphans counts the orphans that began after the command, but have none of the three signs.
	unknownOrphans atomic.Int64
}

func newProcessTree(target Target, record Record) *processTree {
	return &processTree{
		containerID: target.Info.ID,
		initPid:     target.Init.Pid(),
		marker:      record.Marker,
		startTime:   record.Ticks, // if this is 0, older orphans are counted too
		sessions:    map[int]uint64{},
	}
}

// candidate is a process of the container that began no earlier than the command.
type candidate struct {
	proc.Status
	hasMarker bool
}

// candidates returns the candidates by pid. It holds no process open, since a container may have very many. With an
// error, it returns the candidates that it could find.
func (t *processTree) candidates() (map[int]candidate, error) {
	entries, err := os.ReadDir("/proc")
	found := map[int]candidate{}
	for _, entry := range entries {
		pid, parseErr := strconv.Atoi(entry.Name())
		if parseErr != nil || pid == t.initPid {
			continue
		}
		c, isCandidate, examineErr := t.examine(pid)
		if isCandidate {
			found[pid] = c
		}
		// Any other error comes from a process that has ended, or that the agent may not inspect.
		if transient.Is(examineErr) {
			err = examineErr
		}
	}
	return found, err
}

func (t *processTree) examine(pid int) (c candidate, isCandidate bool, err error) {
	p, err := proc.Open(pid)
	if err != nil {
		return c, false, err
	}
	defer p.Close()
	c.Status, err = p.Status()
	if err != nil || c.StartTime < t.startTime {
		return c, false, err
	}
	if belongs, err := p.BelongsTo(t.containerID); !belongs {
		return c, false, err
	}
	environ, err := p.Read("environ")
	c.hasMarker = strings.Contains("\x00"+environ, "\x00"+t.marker+"\x00")
	return c, true, err
}

// members picks the command's processes from all the candidates, and records their sessions. commandPid is the
// command's own process, or 0.
func (t *processTree) members(all map[int]candidate, commandPid int) map[int]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	members := map[int]bool{}
	for grew := true; grew; {
		grew = false
		for pid, c := range all {
			if members[pid] {
				continue
			}
			belongs := pid == commandPid || c.hasMarker || members[c.Parent] || t.ownsSession(all, c.Session)
			if !belongs {
				continue
			}
			members[pid] = true
			grew = true
			// Only a session that a member leads is the command's. Until the runtime has given the command a session,
			// the command is in the runtime's own.
			if pid == c.Session {
				t.sessions[pid] = c.StartTime
			}
		}
	}
	return members
}

// ownsSession reports whether session is one of the command's, and not a later session with the same number.
func (t *processTree) ownsSession(all map[int]candidate, session int) bool {
	leaderStartTime, recorded := t.sessions[session]
	if !recorded {
		return false
	}
	leader, hasLeader := all[session]
	return !hasLeader || leader.StartTime == leaderStartTime
}

// kill kills the command's processes, and returns how many were alive. It first stops them with SIGSTOP until no new
// process appears, so that no child escapes by being orphaned while its parent dies.
func (t *processTree) kill(commandPid int) (alive int, err error) {
	const maxRounds = 20
	stopped := map[int]proc.Status{}
	for range maxRounds {
		before := len(stopped)
		err = t.stopNewMembers(commandPid, stopped)
		if err != nil || len(stopped) == before {
			break
		}
	}
	for pid, status := range stopped {
		if killErr := signalProcess(pid, status, syscall.SIGKILL); killErr != nil {
			err = killErr
		}
	}
	return len(stopped), err
}

// stopNewMembers sends SIGSTOP to the members that are not in stopped, and adds them to it. It also counts the
// unknown orphans anew.
func (t *processTree) stopNewMembers(commandPid int, stopped map[int]proc.Status) error {
	all, err := t.candidates()
	members := t.members(all, commandPid)
	var orphans int64
	for pid, c := range all {
		if _, isStopped := stopped[pid]; isStopped || c.Dead {
			continue
		}
		// A child of the first process that is in that process's session is taken to be its own, and not adopted.
		isOrphan := c.Parent == t.initPid && c.Session != t.initPid
		switch {
		case members[pid]:
			stopped[pid] = c.Status
			err = errors.Join(err, signalProcess(pid, c.Status, syscall.SIGSTOP))
		case isOrphan:
			orphans++
		}
	}
	t.unknownOrphans.Store(orphans)
	return err
}

// groupSignals are those that a terminal, or a shell's job control, sends to a whole process group.
var groupSignals = []syscall.Signal{
	syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGSTOP, syscall.SIGCONT,
}

// signal sends a caller's signal. SIGKILL goes to all of the command's processes. One of groupSignals goes to the
// command's process group, so that it also reaches the programs that a script is waiting for. Any other signal goes to
// the command's own process alone, because a server's workers often take SIGHUP or SIGUSR1 for something else.
func (t *processTree) signal(commandPid int, sig syscall.Signal) error {
	if sig == syscall.SIGKILL {
		_, err := t.kill(commandPid)
		return err
	}
	toGroup := slices.Contains(groupSignals, sig)
	_, err := t.signalWhere(commandPid, sig, func(pid int, c candidate) bool {
		return pid == commandPid || toGroup && c.Group == commandPid
	})
	return err
}

// signalAll sends sig to each of the command's processes, and returns how many are alive. Signal 0 only counts them.
func (t *processTree) signalAll(commandPid int, sig syscall.Signal) (alive int, err error) {
	return t.signalWhere(commandPid, sig, func(int, candidate) bool { return true })
}

func (t *processTree) signalWhere(
	commandPid int, sig syscall.Signal, chosen func(pid int, c candidate) bool,
) (count int, err error) {
	all, err := t.candidates()
	members := t.members(all, commandPid)
	// A parent goes before its children. Otherwise a script that waits for a child could end, with success, before its
	// own signal has arrived.
	depth := func(pid int) (n int) {
		for ; members[pid] && n <= len(members); n++ {
			pid = all[pid].Parent
		}
		return n
	}
	for _, pid := range slices.SortedFunc(maps.Keys(members), func(a, b int) int { return depth(a) - depth(b) }) {
		if c := all[pid]; !c.Dead && chosen(pid, c) {
			count++
			err = cmp.Or(err, signalProcess(pid, c.Status, sig))
		}
	}
	return count, err
}

// signalProcess sends sig to the process that seen describes. It does nothing if that process has ended, even if another
// has its pid by now.
func signalProcess(pid int, seen proc.Status, sig syscall.Signal) error {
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
