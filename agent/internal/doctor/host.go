package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/sched"
	"example.com/sluice/copywork"
)

// agentRoot returns a path that leads to "/" as the running agent sees it, which its systemd unit may have changed.
// It returns "" if no agent runs, or if the agent's pid means another process in this pid namespace.
func (d *doctor) agentRoot() string {
	root := fmt.Sprintf("/proc/%d/root", d.Process.PID)
	if !sameFile(d.QueuePath, root+d.QueuePath) {
		return ""
	}
	return root
}

// subject returns the process whose privileges and limits count. That is the running agent, or else this process
// (pid 0), from which an agent would inherit them.
func (d *doctor) subject() (name string, pid int) {
	if d.agentRoot() == "" {
		return "this user", 0
	}
	return "the running agent", d.Process.PID
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// checkFoldersAsAgent finds the folders that look fine from a shell, but not from inside the agent's systemd unit.
func (d *doctor) checkFoldersAsAgent(f *findings) {
	root := d.agentRoot()
	for _, folder := range d.Folders {
		path, err := filepath.EvalSymlinks(folder)
		if err != nil {
			continue // checkSources has reported it
		}
		if !sameFile(path, root+path) {
			f.add(fail, copywork.Errorf(copywork.NotFound, "the running agent sees another %s than this shell does", path),
				"Take PrivateTmp=, ProtectHome= and the like out of its unit, and restart it.")
		} else if disk, _ := diskOf(root + path); disk.readOnly {
			f.add(warn, copywork.Errorf(copywork.ReadOnly, "%s is read-only for the agent, so nothing can be copied in", path),
				"Mount it writable. If it is under /usr, add it to ReadWritePaths= with `systemctl edit sluice-agent`.")
		}
	}
}

func (d *doctor) checkPermissions(_ context.Context, f *findings) {
	const othersRead, othersWrite = 0o044, 0o022
	checkMode(f, d.StateDir, 0o077, "go=", "it holds the host's key")
	checkMode(f, d.ConfigPath, othersWrite, "go-w", "it says what is served")
	if d.TokenFile != "" {
		checkMode(f, d.TokenFile, othersRead|othersWrite, "go=", "it holds a join token")
	}
	d.checkCapabilities(f)
	if len(*f) == 0 {
		f.ok("the key is private, the config is protected, and no capability is missing")
	}
}

// checkMode warns if path has any of the unwanted mode bits. chmodArg is the argument of chmod that clears them.
func checkMode(f *findings, path string, unwanted fs.FileMode, chmodArg, reason string) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist): // it has not been made yet, or is no longer needed
	case err != nil:
		f.add(fail, ExplainPermission(err), "Check the path.")
	case info.Mode()&unwanted != 0:
		problem := copywork.Errorf(copywork.PermissionDenied, "%s has mode %04o, though %s", path, info.Mode().Perm(), reason)
		f.add(warn, problem, fmt.Sprintf("Run `chmod %s` on it.", chmodArg))
	}
}

type linuxCapability struct {
	bit  uint
	name string
}

var (
	fileCapabilities = []linuxCapability{
		{bit: unix.CAP_CHOWN, name: "CAP_CHOWN"},
		{bit: unix.CAP_DAC_OVERRIDE, name: "CAP_DAC_OVERRIDE"},
		{bit: unix.CAP_FOWNER, name: "CAP_FOWNER"},
	}
	containerCapabilities = []linuxCapability{
		{bit: unix.CAP_SYS_PTRACE, name: "CAP_SYS_PTRACE"},
		{bit: unix.CAP_SETUID, name: "CAP_SETUID"},
		{bit: unix.CAP_SETGID, name: "CAP_SETGID"},
	}
	commandCapabilities = []linuxCapability{{bit: unix.CAP_KILL, name: "CAP_KILL"}}
)

func (d *doctor) checkCapabilities(f *findings) {
	who, pid := d.subject()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		f.add(warn, fmt.Errorf("cannot read the capabilities of %s: %w", who, err), "Run this outside any seccomp filter.")
		return
	}
	needed := fileCapabilities
	if d.ServesContainers {
		needed = slices.Concat(fileCapabilities, containerCapabilities)
	}
	if d.RunsCommands {
		needed = slices.Concat(needed, commandCapabilities)
	}
	var missing []string
	for _, c := range needed {
		if held[0].Effective&(1<<c.bit) == 0 {
			missing = append(missing, c.name)
		}
	}
	if len(missing) > 0 {
		problem := copywork.Errorf(copywork.PermissionDenied,
			"%s lacks %s, and so can serve only its own user's sandboxes", who, strings.Join(missing, ", "))
		f.add(warn, problem, "To serve those of others, run it from sluice-agent.service with these capabilities.")
	}
}

// checkDescriptors compares the limit on open files with what the configured slots can use.
func (d *doctor) checkDescriptors(_ context.Context, f *findings) {
	who, pid := d.subject()
	limit, err := hardFileLimit(pid)
	if err != nil {
		f.add(warn, fmt.Errorf("cannot read the limits of %s: %w", who, err), "Run this as root, with /proc mounted.")
		return
	}
	slots, maxDepth := d.Capacity()
	worstCase := slots * 2 * maxDepth // a merge holds two descriptors for each level of its tree
	remedy := fmt.Sprintf("Raise the hard limit to %d (LimitNOFILE= in a unit, or ulimit -Hn), or lower slots.", worstCase)
	switch fit := sched.SlotsThatFit(limit); {
	case fit < 1:
		f.add(fail, copywork.Errorf(copywork.LimitExceeded,
			"%s may have %d files open, which is too few for one slot", who, limit), remedy)
	case fit < slots:
		f.add(warn, copywork.Errorf(copywork.LimitExceeded,
			"%s may have %d files open, which is enough for only %d of its %d slots", who, limit, fit, slots), remedy)
	case limit < worstCase:
		f.add(warn, copywork.Errorf(copywork.LimitExceeded,
			"%s may have %d files open, so copies of very deep trees may have to wait for each other", who, limit), remedy)
	default:
		f.ok("%s may have %d files open", who, limit)
	}
}

// hardFileLimit returns a process's hard limit on open files, to which Go raises the soft limit as a program starts.
// pid 0 is this process. It reads /proc because prlimit does not answer for another user's process.
func hardFileLimit(pid int) (int, error) {
	path := "/proc/self/limits"
	if pid != 0 {
		path = fmt.Sprintf("/proc/%d/limits", pid)
	}
	limits, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, line, _ := strings.Cut(string(limits), "Max open files")
	var soft, hard int
	_, err = fmt.Sscan(line, &soft, &hard)
	return hard, err
}
