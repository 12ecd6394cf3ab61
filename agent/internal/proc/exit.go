package proc

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ExitWatch follows a process that is not the agent's child to its end.
type ExitWatch struct {
	pidfd *os.File
	raw   syscall.RawConn
}

// WatchExit fails with a transient error, or with [ErrNoProcess] if the process has ended already.
func (p *Process) WatchExit() (*ExitWatch, error) {
	fd, err := unix.PidfdOpen(p.pid, 0)
	if isGone(err) {
		return nil, ErrNoProcess
	}
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	_ = unix.SetNonblock(fd, true) // This lets Go's poller wait for it, and cannot fail on a new descriptor.
	w := &ExitWatch{pidfd: os.NewFile(uintptr(fd), "pidfd")}
	w.raw, _ = w.pidfd.SyscallConn() // This fails only for a nil file.
	// While p can be read, its pid has not passed to another process, so the pidfd is p's.
	if _, err := p.Status(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close releases the watch.
func (w *ExitWatch) Close() { _ = w.pidfd.Close() }

func hasExited(pidfd uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// Exited reports whether the process has ended.
func (w *ExitWatch) Exited() (exited bool) {
	_ = w.raw.Control(func(fd uintptr) { exited = hasExited(fd) })
	return exited
}

// Wait returns when the process has ended, or ctx has. After ctx has ended, it no longer waits at all.
func (w *ExitWatch) Wait(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = w.pidfd.SetReadDeadline(time.Unix(1, 0)) })()
	_ = w.raw.Read(hasExited)
}

// ExitCode returns the exit code as a shell gives it. Linux 6.15 and later know it once the parent has reaped the
// process.
func (w *ExitWatch) ExitCode() (code int, known bool) {
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	_ = w.raw.Control(func(fd uintptr) {
		known = unix.IoctlPidfdInfo(int(fd), &info) == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0
	})
	status := syscall.WaitStatus(info.Exit_code)
	if status.Signaled() {
		return SignalExitBase + int(status.Signal()), known
	}
	return status.ExitStatus(), known
}

// SignalExitBase plus the number of a signal is the exit code of a process that the signal ended.
const SignalExitBase = 128
