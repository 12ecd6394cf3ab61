package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"example.com/sluice/agent/internal/sched"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// The doctor's checks of this host's files, disks and privileges.

// folders returns the paths of the sources that have one.
func (c Config) folders() (paths []string) {
	for _, s := range c.Sources {
		if s.Path != "" {
			paths = append(paths, s.Path)
		}
	}
	return paths
}

// agentRoot returns "/" as the running agent sees it, which a unit may have changed.
// It is "" if none runs, or if its pid means another process here.
func (d *doctor) agentRoot() string {
	root, queue := fmt.Sprintf("/proc/%d/root", d.status.PID), filepath.Join(d.cfg.StateDir, queueFile)
	if !sameFile(queue, root+queue) {
		return ""
	}
	return root
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// sourcesAsServed finds what looks well from a shell, and not from inside the unit.
func (d *doctor) sourcesAsServed(f *findings) {
	root := d.agentRoot()
	for _, path := range d.cfg.folders() {
		path, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue // reported already
		}
		if !sameFile(path, root+path) {
			f.add(Fail, copywork.Errorf(copywork.NotFound, "the running agent sees another %s than this shell does", path),
				"Take PrivateTmp=, ProtectHome= and the like out of its unit, and restart it.")
		} else if disk, _ := diskOf(root + path); disk.readOnly {
			f.add(Warn, copywork.Errorf(copywork.ReadOnly, "%s is read-only for the agent, so nothing can be copied in", path),
				"Mount it writable. If it is under /usr, add it to ReadWritePaths= with `systemctl edit sluice-agent`.")
		}
	}
}

func (d *doctor) permissions(_ context.Context, f *findings) {
	const readable, writable = 0o044, 0o022
	checkMode(f, d.cfg.StateDir, 0o077, "go=", "it holds the host's key")
	checkMode(f, d.cfg.path, writable, "go-w", "it says what is served")
	if d.cfg.TokenFile != "" {
		checkMode(f, d.cfg.TokenFile, readable|writable, "go=", "it holds a join token")
	}
	d.capabilities(f)
	if len(*f) == 0 {
		f.ok("the key is private, the config is protected, and no capability is missing")
	}
}

func checkMode(f *findings, path string, unwanted fs.FileMode, mend, why string) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist): // not yet, or no longer
	case err != nil:
		f.add(Fail, asOwner(err), "Check the path.")
	case info.Mode()&unwanted != 0:
		f.add(Warn, copywork.Errorf(copywork.PermissionDenied, "%s has mode %04o, though %s", path, info.Mode().Perm(), why),
			fmt.Sprintf("Run `chmod %s` on it.", mend))
	}
}

type linuxCapability struct {
	bit  uint
	name string
}

var (
	forFiles      = []linuxCapability{{unix.CAP_CHOWN, "CAP_CHOWN"}, {unix.CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE"}, {unix.CAP_FOWNER, "CAP_FOWNER"}}
	forContainers = []linuxCapability{
		{unix.CAP_SYS_PTRACE, "CAP_SYS_PTRACE"}, {unix.CAP_SETUID, "CAP_SETUID"}, {unix.CAP_SETGID, "CAP_SETGID"}, {unix.CAP_KILL, "CAP_KILL"},
	}
)

// capabilities looks at the running agent's, or else at those that one would inherit.
func (d *doctor) capabilities(f *findings) {
	who, header := "this user", unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if d.agentRoot() != "" {
		who, header.Pid = "the running agent", int32(d.status.PID)
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		f.add(Warn, fmt.Errorf("cannot read the capabilities of %s: %w", who, err), "Run this outside any seccomp filter.")
		return
	}
	needed := forFiles
	if slices.ContainsFunc(d.cfg.Sources, func(s Source) bool { return s.Type == "docker" }) {
		needed = slices.Concat(forFiles, forContainers)
	}
	var missing []string
	for _, c := range needed {
		if held[0].Effective&(1<<c.bit) == 0 {
			missing = append(missing, c.name)
		}
	}
	if len(missing) > 0 {
		f.add(Warn, copywork.Errorf(copywork.PermissionDenied, "%s lacks %s, and so can serve only its own user's sandboxes", who, strings.Join(missing, ", ")),
			"To serve those of others, run it from sluice-agent.service with these capabilities.")
	}
}

// descriptors judges the running agent's limit on open files, or else the one that it would inherit.
func (d *doctor) descriptors(_ context.Context, f *findings) {
	who, pid := "this user", 0
	if d.agentRoot() != "" {
		who, pid = "the running agent", d.status.PID
	}
	limit, err := hardFileLimit(pid)
	if err != nil {
		f.add(Warn, fmt.Errorf("cannot read the limits of %s: %w", who, err), "Run this as root, with /proc mounted.")
		return
	}
	cfg, _, _ := d.cfg.prepare()                // the check of the config reports its faults
	deepest := cfg.Slots * 2 * cfg.Limits.Depth // a merge holds two descriptors for each level of its tree
	remedy := fmt.Sprintf("Raise the hard limit to %d (LimitNOFILE= in a unit, or ulimit -Hn), or lower slots.", deepest)
	switch fit := sched.SlotsThatFit(limit); {
	case fit < 1:
		f.add(Fail, copywork.Errorf(copywork.LimitExceeded,
			"%s may have %d files open, which is too few for one slot", who, limit), remedy)
	case fit < cfg.Slots:
		f.add(Warn, copywork.Errorf(copywork.LimitExceeded,
			"%s may have %d files open, which is enough for only %d of its %d slots", who, limit, fit, cfg.Slots), remedy)
	case limit < deepest:
		f.add(Warn, copywork.Errorf(copywork.LimitExceeded,
			"%s may have %d files open, so copies of very deep trees may have to wait for each other", who, limit), remedy)
	default:
		f.ok("%s may have %d files open", who, limit)
	}
}

// hardFileLimit returns the hard limit, to which Go raises the soft one as a program starts. pid 0 is this process.
// Unlike prlimit, /proc answers for another user's process too.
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

type disk struct {
	free, total int64
	// outOfInodes is false on a filesystem that does not count them.
	readOnly, outOfInodes bool
}

func diskOf(path string) (disk, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return disk{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return disk{
		free: int64(st.Bavail) * st.Frsize, total: int64(st.Blocks) * st.Frsize,
		readOnly: st.Flags&unix.ST_RDONLY != 0, outOfInodes: st.Files > 0 && st.Ffree == 0,
	}, nil
}

func (d *doctor) disks(_ context.Context, f *findings) {
	const queueNeeds = 8 << 20 // bbolt grows its file in steps
	state := d.cfg.StateDir
	found, err := diskOf(state)
	for errors.Is(err, fs.ErrNotExist) && state != "/" { // it is made at the first start
		state = filepath.Dir(state)
		found, err = diskOf(state)
	}
	switch {
	case err != nil:
		f.add(Fail, asOwner(err), "Check state_dir in the config file.")
	case found.readOnly:
		f.add(Fail, copywork.Errorf(copywork.ReadOnly, "%s is on a read-only filesystem", state), "Mount it writable, or choose another state_dir.")
	default:
		found.judge(f, state, queueNeeds)
	}
	for _, path := range d.cfg.folders() {
		if found, err := diskOf(path); err == nil { // the check of the sources reports the rest
			found.judge(f, path, config.Floor(d.cfg.Limits.FreeFloor, found.total))
		}
	}
}

func (d disk) judge(f *findings, path string, floor int64) {
	const remedy = "Free some space there."
	size := func(n int64) string { return humanize.IBytes(uint64(n)) }
	switch {
	case d.total == 0:
		f.ok("%s does not say how much room it has", path)
	case d.outOfInodes:
		f.add(Fail, copywork.Errorf(copywork.NoSpace, "%s has no free inodes", path), "Remove some files there.")
	case d.free <= floor:
		f.add(Fail, copywork.Errorf(copywork.NoSpace, "%s has %s free, and needs more than %s", path, size(d.free), size(floor)), remedy)
	case d.free < d.total/20:
		f.add(Warn, copywork.Errorf(copywork.NoSpace, "%s has only %s free of %s", path, size(d.free), size(d.total)), remedy)
	default:
		f.ok("%s has %s free", path, size(d.free))
	}
}
