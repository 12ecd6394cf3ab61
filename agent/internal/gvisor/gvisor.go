// Package gvisor looks at the containers that gVisor runs. Such a container has a kernel of its own, so the host sees
// neither its root filesystem nor its processes. The host sees two of gVisor's processes instead: the sandbox, which is
// that kernel, and the container's gofer, which holds the host's directories that the container has as mounts.
//
// Start with [Find]. sharing.go decides whether a mount is shared with the host, and control.go lists and signals the
// container's processes.
package gvisor

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/internal/transient"
)

var runtimeNames = regexp.MustCompile(`(?i)runsc|gvisor`)

// IsRuntime reports whether a runtime has one of gVisor's usual names. [Find] knows a running container under any name.
func IsRuntime(name string) bool { return runtimeNames.MatchString(name) }

// Container is a running container of gVisor's.
type Container struct {
	// Gofer lives as long as the container does. Its root has the container's image and mounts. The caller must close it.
	Gofer *proc.Process
	// Flags are those of the sandbox and the gofer.
	Flags Flags

	id, sandboxID string
}

// Find describes the container for which an engine names this process. It returns nil unless the process is gVisor's
// sandbox and the container has a gofer, and fails only with a transient error.
func Find(sandbox *proc.Process, containerID string) (*Container, error) {
	flags, err := SandboxFlags(sandbox)
	if flags == nil {
		return nil, err
	}
	gofer, goferFlags, err := findGofer(sandbox, containerID)
	if gofer == nil {
		return nil, err
	}
	return &Container{
		Gofer: gofer,
		Flags: slices.Concat(flags, goferFlags),
		id:    containerID,
		// The containers of a pod share one sandbox, whose last argument is its id.
		sandboxID: flags[len(flags)-1],
	}, nil
}

// SandboxFlags returns the arguments of a process if it calls itself gVisor's sandbox, and otherwise nil.
func SandboxFlags(p *proc.Process) (Flags, error) { return argumentsOf(p, "runsc-sandbox") }

func argumentsOf(p *proc.Process, program string) (Flags, error) {
	text, err := p.Read("cmdline")
	if err != nil {
		return nil, transient.Only(err)
	}
	arguments, isProgram := strings.CutPrefix(text, program+"\x00")
	if !isProgram {
		return nil, nil
	}
	return strings.Split(strings.TrimSuffix(arguments, "\x00"), "\x00"), nil
}

// goferPids remembers where each container's gofer was found, which saves a search of all processes for each work.
var goferPids = struct {
	sync.Mutex
	byContainer map[string]int
}{byContainer: map[string]int{}}

const maxRememberedGofers = 4096

func findGofer(sandbox *proc.Process, containerID string) (*proc.Process, Flags, error) {
	hostMounts, err := monitorMounts(sandbox)
	if err != nil {
		return nil, nil, transient.Only(err)
	}
	goferPids.Lock()
	remembered := goferPids.byContainer[containerID]
	goferPids.Unlock()
	if gofer, flags, err := openGofer(remembered, hostMounts, containerID); gofer != nil || err != nil {
		return gofer, flags, err
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name()) // There is no process 0.
		gofer, flags, err := openGofer(pid, hostMounts, containerID)
		if gofer != nil {
			rememberGofer(containerID, pid)
		}
		if gofer != nil || err != nil {
			return gofer, flags, err
		}
	}
	return nil, nil, nil
}

func rememberGofer(containerID string, pid int) {
	goferPids.Lock()
	defer goferPids.Unlock()
	if len(goferPids.byContainer) >= maxRememberedGofers {
		clear(goferPids.byContainer)
	}
	goferPids.byContainer[containerID] = pid
}

// monitorMounts returns the mounts of the process that the engine has set to watch a sandbox, which are the host's.
func monitorMounts(sandbox *proc.Process) (proc.MountTable, error) {
	status, err := sandbox.Status()
	if err != nil {
		return nil, err
	}
	monitor, err := proc.Open(status.Parent)
	if err != nil {
		return nil, err
	}
	defer monitor.Close()
	return monitor.Mounts()
}

// openGofer returns nil unless the process with this pid is the container's gofer. Any guest can give its processes
// gVisor's names. But it can run programs only from mounts of its own, even where those show the host's files, and a
// real gofer runs runsc from one of the host's mounts.
func openGofer(pid int, hostMounts proc.MountTable, containerID string) (*proc.Process, Flags, error) {
	p, err := proc.Open(pid)
	if err != nil {
		return nil, nil, transient.Only(err)
	}
	var flags Flags
	mountID, err := p.ProgramMount()
	if _, isHostProgram := hostMounts.Find(mountID); isHostProgram && err == nil {
		flags, err = argumentsOf(p, "runsc-gofer")
	}
	if !strings.Contains(flags.value("bundle"), containerID) {
		p.Close()
		return nil, nil, transient.Only(err)
	}
	return p, flags, nil
}
