// Package inject makes chosen file system calls of a child process fail. The child runs under a seccomp filter
// that hands each such call to the test, so the shipped code, SQLite and bbolt all meet the error where the kernel
// would give it. It needs no privilege.
package inject

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

// Call is a system call that the child is about to make.
type Call struct {
	// Name is the system call's name, such as "openat2" or "fsync".
	Name string
	// Path is the file that the call is about. For a rename or link, that is the old name.
	Path string
}

// Opens reports whether the call makes a descriptor, and so can fail with EMFILE.
func (c Call) Opens() bool { return c.Name == "openat" || c.Name == "openat2" }

// Writes reports whether the call may need room on the disk, and so can fail with ENOSPC.
func (c Call) Writes() bool {
	switch c.Name {
	case "mkdirat",
		"renameat",
		"renameat2",
		"linkat",
		"symlinkat",
		"pwrite64",
		"ftruncate",
		"fsync",
		"fdatasync",
		"syncfs":
		return true
	}
	return false
}

// Rule returns the error with which a call fails, or 0 to let the call run. Calls are shown to it one at a time.
type Rule func(Call) syscall.Errno

// Injector applies one rule to the processes that it has started. The zero Injector lets every call run.
type Injector struct {
	mu   sync.Mutex
	rule Rule

	installOnce sync.Once
	launcher    *launcher
	installErr  error
}

// Set replaces the rule. With nil, every call runs. The old rule is not called after Set has returned.
func (in *Injector) Set(rule Rule) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.rule = rule
}

// Start is cmd.Start under the filter.
func (in *Injector) Start(cmd *exec.Cmd) error {
	in.installOnce.Do(func() { in.launcher, in.installErr = newLauncher(in.judge) })
	if in.installErr != nil {
		return in.installErr
	}
	return in.launcher.start(cmd)
}

func (in *Injector) judge(n *notification) syscall.Errno {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.rule == nil {
		return 0
	}
	return in.rule(describe(n))
}

func describe(n *notification) Call {
	kind := syscalls[n.Number]
	dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.Thread, int32(n.Args[kind.fdArg]))) // "" for AT_FDCWD
	if !kind.named {
		return Call{kind.name, dir}
	}
	name := readString(n.Thread, n.Args[kind.fdArg+1])
	if filepath.IsAbs(name) {
		return Call{kind.name, name}
	}
	return Call{kind.name, filepath.Join(dir, name)}
}

// readString returns "" if the thread has gone.
func readString(thread uint32, address uint64) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", thread))
	if err != nil {
		return ""
	}
	defer memory.Close()
	buf := make([]byte, syscall.PathMax)
	n, _ := memory.ReadAt(buf, int64(address)) // a short read at the end of a mapping still holds the string
	text, _, _ := bytes.Cut(buf[:n], []byte{0})
	return string(text)
}
