package command

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"example.com/sluice/agent/internal/proc"
)

// processTree finds and kills the processes of one command. An engine has no call to end them, and gives them no
// cgroup of their own. So they are recognised by three signs: their parent, their session, and a marker in their
// environment, which survives even a daemon's double fork.
type processTree struct {
	kernel kernel

	// mu guards sessions.
	mu sync.Mutex
	// sessions maps each of the command's sessions to the start time of its leader. A session is named by its leader's
	// pid, which may be reused.
	sessions map[int]uint64
	// unknownOrphans counts the orphans that began after the command, but have none of the three signs.
	unknownOrphans atomic.Int64
}

// kernel is what runs a container's processes.
type kernel interface {
	// survey finds the candidates. enginePid is the process that the engine names for the command, or 0 if the command is
	// not running. With an error, survey returns what it could find.
	survey(enginePid int) (survey, error)
	// signal does nothing if the process that seen describes has ended.
	signal(pid int, seen proc.Status, sig syscall.Signal) error
}

// survey is a container's processes at one moment, by the pids of their kernel.
type survey struct {
	candidates map[int]candidate
	// initPid is the container's first process, which adopts orphans. commandPid is the command's own process, or 0.
	initPid, commandPid int
}

// candidate is a process of the container that began no earlier than the command.
type candidate struct {
	proc.Status
	hasMarker bool
}

func newProcessTree(target Target, record Record) *processTree {
	t := &processTree{sessions: map[int]uint64{}}
	if target.GVisor != nil {
		t.kernel = &gVisorKernel{container: target.GVisor, record: record}
	} else {
		t.kernel = hostKernel{containerID: target.Info.ID, initPid: target.Init.Pid(), record: record}
	}
	return t
}

// members picks the command's processes from the candidates, and records their sessions.
func (t *processTree) members(found survey) map[int]bool {
	all := found.candidates
	t.mu.Lock()
	defer t.mu.Unlock()
	members := map[int]bool{}
	for grew := true; grew; {
		grew = false
		for pid, c := range all {
			if members[pid] {
				continue
			}
			belongs := pid == found.commandPid || c.hasMarker || members[c.Parent] || t.ownsSession(all, c.Session)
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
func (t *processTree) kill(enginePid int) (alive int, err error) {
	const maxRounds = 20
	stopped := map[int]proc.Status{}
	for range maxRounds {
		before := len(stopped)
		err = t.stopNewMembers(enginePid, stopped)
		if err != nil || len(stopped) == before {
			break
		}
	}
	for pid, status := range stopped {
		if killErr := t.kernel.signal(pid, status, syscall.SIGKILL); killErr != nil {
			err = killErr
		}
	}
	return len(stopped), err
}

// stopNewMembers sends SIGSTOP to the members that are not in stopped, and adds them to it. It also counts the
// unknown orphans anew.
func (t *processTree) stopNewMembers(enginePid int, stopped map[int]proc.Status) error {
	found, err := t.kernel.survey(enginePid)
	all := found.candidates
	members := t.members(found)
	var orphans int64
	for pid, c := range all {
		if _, isStopped := stopped[pid]; isStopped || c.Dead {
			continue
		}
		// A child of the first process that is in that process's session is taken to be its own, and not adopted.
		isOrphan := c.Parent == found.initPid && c.Session != found.initPid
		switch {
		case members[pid]:
			stopped[pid] = c.Status
			err = errors.Join(err, t.kernel.signal(pid, c.Status, syscall.SIGSTOP))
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
func (t *processTree) signal(enginePid int, sig syscall.Signal) error {
	if sig == syscall.SIGKILL {
		_, err := t.kill(enginePid)
		return err
	}
	toGroup := slices.Contains(groupSignals, sig)
	_, err := t.signalWhere(enginePid, sig, func(pid int, c candidate, commandPid int) bool {
		return pid == commandPid || toGroup && c.Group == commandPid
	})
	return err
}

// signalAll sends sig to each of the command's processes, and returns how many are alive. Signal 0 only counts them.
func (t *processTree) signalAll(enginePid int, sig syscall.Signal) (alive int, err error) {
	return t.signalWhere(enginePid, sig, func(int, candidate, int) bool { return true })
}

func (t *processTree) signalWhere(
	enginePid int, sig syscall.Signal, chosen func(pid int, c candidate, commandPid int) bool,
) (count int, err error) {
	found, err := t.kernel.survey(enginePid)
	all := found.candidates
	members := t.members(found)
	// A parent goes before its children. Otherwise a script that waits for a child could end, with success, before its
	// own signal has arrived.
	depth := func(pid int) (n int) {
		for ; members[pid] && n <= len(members); n++ {
			pid = all[pid].Parent
		}
		return n
	}
	for _, pid := range slices.SortedFunc(maps.Keys(members), func(a, b int) int { return depth(a) - depth(b) }) {
		if c := all[pid]; !c.Dead && chosen(pid, c, found.commandPid) {
			count++
			signalErr := t.kernel.signal(pid, c.Status, sig)
			err = cmp.Or(err, signalErr)
		}
	}
	return count, err
}
