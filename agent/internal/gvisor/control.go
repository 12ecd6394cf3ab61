package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// No engine can signal the children of a command in gVisor, and the agent starts no program such as runsc. So this file
// makes the calls that runsc itself makes on the sandbox's control socket. Each call is one object of JSON each way.

// Process is a process of the guest. Its ids are those of gVisor's kernel.
type Process struct {
	Env    []string `json:"env"`
	Status struct {
		PID    int `json:"pid"`
		Parent int `json:"ppid"`
	} `json:"status"`
	Stat struct {
		Group   int `json:"pgid"`
		Session int `json:"sid"`
	} `json:"stat"`
	// StartedAt is in nanoseconds since 1970.
	StartedAt int64 `json:"clone_ts"`
}

// Processes lists the container's live processes.
func (c *Container) Processes(ctx context.Context) ([]Process, error) {
	var inSandbox []Process
	if err := c.call(ctx, "ProcfsDump", nil, &inSandbox); err != nil {
		return nil, err
	}
	type listed struct {
		PID int `json:"pid"`
	}
	var own []listed
	if err := c.call(ctx, "Processes", c.id, &own); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(inSandbox, func(p Process) bool { return !slices.Contains(own, listed{p.Status.PID}) }), nil
}

// Signal signals one of the container's processes. It does nothing if that process has ended.
func (c *Container) Signal(ctx context.Context, pid int, signal syscall.Signal) error {
	if signal == 0 {
		return nil
	}
	arguments := map[string]any{"CID": c.id, "PID": pid, "Signo": int(signal)}
	err := c.call(ctx, "Signal", arguments, nil)
	if err != nil && strings.Contains(err.Error(), "no such process") {
		return nil
	}
	return err
}

const (
	callTimeout = 5 * time.Second
	// maxReply bounds a list of processes, which has the memory maps and the descriptors of each.
	maxReply = 64 << 20
)

func (c *Container) call(ctx context.Context, method string, argument, result any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return fmt.Errorf("cannot reach gVisor's control socket: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	reply := struct {
		Success bool   `json:"success"`
		Err     string `json:"err"`
		Result  any    `json:"result"`
	}{Result: result}
	err = json.NewEncoder(conn).Encode(map[string]any{"method": "containerManager." + method, "arg": argument})
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply)
	}
	if err == nil && !reply.Success {
		err = errors.New(reply.Err)
	}
	if err != nil {
		return fmt.Errorf("gVisor's call %s has failed: %w", method, err)
	}
	return nil
}

// dial finds the control socket. gVisor makes it in its root directory or, if that path is too long, in the first of
// some other directories that works. Releases before 2023 use an abstract address, which only root may call.
func (c *Container) dial(ctx context.Context) (net.Conn, error) {
	if !hexID.MatchString(c.sandboxID) {
		return nil, fmt.Errorf("the sandbox's id is %q", c.sandboxID)
	}
	var dialer net.Dialer
	for _, dir := range []string{c.Flags.value("root"), "/var/run", "/run", "/tmp"} {
		path := filepath.Join("/", dir, "runsc-"+c.sandboxID+".sock")
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			return dialer.DialContext(ctx, "unix", path)
		}
	}
	return asRoot(func() (net.Conn, error) {
		return dialer.DialContext(ctx, "unix", "@runsc-sandbox."+c.sandboxID+"\x00")
	})
}

var hexID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// asRoot calls dial on a thread whose effective user is root, and which ends afterwards. That needs CAP_SETUID.
func asRoot(dial func() (net.Conn, error)) (conn net.Conn, err error) {
	if os.Geteuid() == 0 {
		return dial()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		// The wrapper in package syscall would change every thread.
		const unchanged = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged); errno != 0 {
			err = fmt.Errorf("this gVisor answers only root, and the agent lacks CAP_SETUID: %w", errno)
			return
		}
		conn, err = dial()
	}()
	<-done
	return conn, err
}
