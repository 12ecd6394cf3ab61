package inject

import (
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// syscalls lists the calls that the filter hands over.
var syscalls = map[int32]struct {
	name string
	// fdArg is the index of the descriptor among the arguments. If named is set, a name follows it.
	fdArg int
	named bool
}{
	unix.SYS_OPENAT:     {name: "openat", named: true},
	unix.SYS_OPENAT2:    {name: "openat2", named: true},
	unix.SYS_MKDIRAT:    {name: "mkdirat", named: true},
	unix.SYS_RENAMEAT:   {name: "renameat", named: true},
	unix.SYS_RENAMEAT2:  {name: "renameat2", named: true},
	unix.SYS_LINKAT:     {name: "linkat", named: true},
	unix.SYS_SYMLINKAT:  {name: "symlinkat", named: true, fdArg: 1},
	unix.SYS_UNLINKAT:   {name: "unlinkat", named: true},
	unix.SYS_READLINKAT: {name: "readlinkat", named: true},
	unix.SYS_STATX:      {name: "statx", named: true},
	unix.SYS_NEWFSTATAT: {name: "fstatat", named: true},
	unix.SYS_FCHOWNAT:   {name: "fchownat", named: true},
	unix.SYS_UTIMENSAT:  {name: "utimensat", named: true},
	unix.SYS_FSTAT:      {name: "fstat"},
	unix.SYS_FSTATFS:    {name: "fstatfs"},
	unix.SYS_FCHMOD:     {name: "fchmod"},
	unix.SYS_GETDENTS64: {name: "getdents64"},
	unix.SYS_PREAD64:    {name: "pread64"},
	unix.SYS_PWRITE64:   {name: "pwrite64"},
	unix.SYS_FTRUNCATE:  {name: "ftruncate"},
	unix.SYS_FSYNC:      {name: "fsync"},
	unix.SYS_FDATASYNC:  {name: "fdatasync"},
	unix.SYS_SYNCFS:     {name: "syncfs"},
}

// notification is the kernel's struct seccomp_notif.
type notification struct {
	ID     uint64
	Thread uint32
	_      uint32
	Number int32
	_      uint32
	_      uint64
	Args   [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	ID    uint64
	_     int64
	Error int32
	Flags uint32
}

// launcher starts processes from a thread that has the filter, which they inherit. That thread can never be used for
// anything else, and yet must not end, because its end would send each process that it has ever started its
// parent-death signal. So it stays until the test process exits.
type launcher struct{ tasks chan func() }

func newLauncher(judge func(*notification) syscall.Errno) (*launcher, error) {
	l := &launcher{tasks: make(chan func())}
	installed := make(chan error)
	go func() {
		runtime.LockOSThread()
		listener, err := installFilter()
		if err != nil {
			runtime.UnlockOSThread()
			installed <- fmt.Errorf("cannot install a seccomp filter: %w", err)
			return
		}
		go supervise(listener, uint32(unix.Gettid()), judge)
		installed <- nil
		for task := range l.tasks {
			task()
		}
	}()
	return l, <-installed
}

func (l *launcher) start(cmd *exec.Cmd) error {
	started := make(chan error)
	l.tasks <- func() { started <- cmd.Start() }
	return <-started
}

// installFilter filters the calling thread alone, and returns the descriptor on which its calls arrive.
func installFilter() (int, error) {
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // load the call's number
	for number := range syscalls {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	// Without WAIT_KILLABLE_RECV, a signal could restart a call that the rule has seen already.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return 0, errno
	}
	// Waking the supervisor on the caller's core makes each call much cheaper. Kernels before 6.6 refuse the flag.
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return int(fd), nil
}

// supervise answers calls until the test process exits. The launching thread's own calls all run.
func supervise(listener int, launcher uint32, judge func(*notification) syscall.Errno) {
	for {
		var n notification
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != 0 {
			continue // the caller was interrupted or killed
		}
		answer := response{ID: n.ID}
		if n.Thread != launcher {
			answer.Error = -int32(judge(&n))
		}
		if answer.Error == 0 {
			answer.Flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
		// A failure other than EINTR means that the caller was killed.
		for errno := unix.EINTR; errno == unix.EINTR; {
			errno = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
		}
	}
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) syscall.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	return errno
}
