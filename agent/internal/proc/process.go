// Package proc inspects and signals the processes of containers through the host's /proc. A pid can pass to another
// process at any moment, so everything goes through an open [Process], which cannot. Start with [Open].
package proc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/transient"
)

// Process is a process whose directory in /proc is open. That directory is a pidfd: once the process has ended,
// every read through it fails, even if another process has the same pid by then.
type Process struct {
	pid int
	dir *os.File
}

// ErrNoProcess says that a process has ended, or is not the one that was expected.
var ErrNoProcess = errors.New("the container has no such process")

// Open opens the process that has this pid now, or returns [ErrNoProcess].
func Open(pid int) (*Process, error) {
	dir, err := os.Open("/proc/" + strconv.Itoa(pid))
	if isGone(err) {
		return nil, ErrNoProcess
	}
	if err != nil {
		return nil, err
	}
	return &Process{pid: pid, dir: dir}, nil
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) }

// Close releases the process's directory.
func (p *Process) Close() { _ = p.dir.Close() }

// Pid returns the number by which the process was opened.
func (p *Process) Pid() int { return p.pid }

// Path returns a path to an entry of the process's directory. The path is valid until Close.
func (p *Process) Path(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", p.dir.Fd(), name)
}

// maxFileSize limits how much a guest can make the agent read, for example by making very many mounts.
const maxFileSize = 4 << 20

// Read returns a file of the process's directory. With an error, it returns as much as it has read.
func (p *Process) Read(name string) (string, error) {
	file, err := os.Open(p.Path(name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize))
	if err == nil && len(data) == maxFileSize {
		err = fmt.Errorf("/proc/%d/%s is larger than the limit of %d bytes", p.pid, name, maxFileSize)
	}
	return string(data), err
}

// Alive reports whether the process still has a root directory. An exiting process releases its root before it
// becomes a zombie.
func (p *Process) Alive() bool {
	_, err := os.Readlink(p.Path("root"))
	return !isGone(err)
}

// BelongsTo reports whether the process is in the container that has this id. The pid that an engine reports may
// have been reused, or may be from another pid namespace. BelongsTo fails only with a transient error.
func (p *Process) BelongsTo(containerID string) (bool, error) {
	// Docker and Podman both name the cgroup after the container.
	cgroup, err := p.Read("cgroup")
	if transient.Is(err) {
		return false, err
	}
	if strings.Contains(cgroup, containerID) {
		return true, nil
	}
	// Rootless Podman may have no cgroups, but it mounts a file whose path on the host has the id in it.
	table, err := p.Mounts()
	if transient.Is(err) {
		return false, err
	}
	suffix := "/" + containerID + "/userdata/.containerenv"
	return slices.ContainsFunc(table, func(m *Mount) bool { return strings.HasSuffix(m.Root, suffix) }), nil
}

// ProgramMount returns the id of the mount from which the process runs its program.
func (p *Process) ProgramMount() (int, error) {
	var st unix.Statx_t
	// Without DONT_SYNC, this could wait for a guest's FUSE server.
	err := unix.Statx(int(p.dir.Fd()), "exe", unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &st)
	return int(st.Mnt_id), err
}

// Signal sends sig to this very process, and never to a later one that has its pid.
func (p *Process) Signal(sig syscall.Signal) error {
	return unix.PidfdSendSignal(int(p.dir.Fd()), sig, nil, 0)
}

// Status is a part of /proc/PID/stat.
type Status struct {
	Parent, Group, Session int
	// StartTime is in clock ticks since boot. It tells a process from a later one that has the same pid.
	StartTime uint64
	// Dead says that the process is a zombie, and that none of its threads runs.
	Dead bool
}

// Status fails with a transient error or with [ErrNoProcess].
func (p *Process) Status() (Status, error) {
	text, err := p.Read("stat")
	if transient.Is(err) {
		return Status{}, err
	}
	// The guest chooses the process's name, which may have spaces and parentheses in it. So the fields are counted
	// from the last parenthesis.
	const stateField, parentField, groupField, sessionField, threadsField, startTimeField = 0, 1, 2, 3, 17, 19
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	if err != nil || len(fields) <= startTimeField {
		return Status{}, ErrNoProcess
	}
	var s Status
	s.Dead = fields[stateField] == "Z" && fields[threadsField] == "1"
	s.Parent, _ = strconv.Atoi(fields[parentField])
	s.Group, _ = strconv.Atoi(fields[groupField])
	s.Session, _ = strconv.Atoi(fields[sessionField])
	s.StartTime, _ = strconv.ParseUint(fields[startTimeField], 10, 64)
	return s, nil
}

// Now returns the present time in the unit of [Status.StartTime], or 0 if the clock cannot be read.
func Now() uint64 {
	const ticksPerSecond = 100
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return uint64(now.Nano() / (1e9 / ticksPerSecond))
}
