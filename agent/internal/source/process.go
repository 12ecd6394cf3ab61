package source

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

	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// process is held by its directory in /proc, which is a pidfd: all that is read
// through it fails once the process has ended, whoever has the number then.
type process struct {
	pid int
	dir *os.File
}

var errNoProcess = errors.New("the container has no such process")

func pinProcess(pid int) (*process, error) {
	dir, err := os.Open("/proc/" + strconv.Itoa(pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return nil, errNoProcess
	}
	if err != nil {
		return nil, err
	}
	return &process{pid, dir}, nil
}

func (p *process) close() { _ = p.dir.Close() }

func (p *process) path(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", p.dir.Fd(), name)
}

// maxProcFile bounds what a guest can make the agent read, with very many mounts say.
const maxProcFile = 4 << 20

func (p *process) read(name string) (string, error) {
	file, err := os.Open(p.path(name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxProcFile))
	if err == nil && len(data) == maxProcFile {
		err = fmt.Errorf("/proc/%d/%s is larger than the limit of %d bytes", p.pid, name, maxProcFile)
	}
	return string(data), err
}

// alive is false as soon as the process has let go of its root.
func (p *process) alive() bool {
	_, err := os.Readlink(p.path("root"))
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH)
}

// belongsTo tells a process of the container from one that has its pid by now, or
// in another pid namespace. Both engines name the cgroup after the container. Where
// rootless Podman has no cgroups, the source of one of its mounts has the id.
// It fails only if a transient error keeps it from finding out.
func (p *process) belongsTo(id string) (bool, error) {
	cgroup, err := p.read("cgroup")
	if transient.Is(err) {
		return false, err
	}
	if strings.Contains(cgroup, id) {
		return true, nil
	}
	table, err := p.mounts()
	if transient.Is(err) {
		return false, err
	}
	suffix := "/" + id + "/userdata/.containerenv"
	return slices.ContainsFunc(table, func(m mountEntry) bool { return strings.HasSuffix(m.root, suffix) }), nil
}

func (p *process) idMaps() (view guestfs.View, err error) {
	uids, uidErr := p.read("uid_map")
	gids, gidErr := p.read("gid_map")
	if err := errors.Join(uidErr, gidErr); err != nil {
		return view, err
	}
	view.UIDs, uidErr = parseIDMap(strings.Split(strings.TrimSpace(uids), "\n"), "%d %d %d")
	view.GIDs, gidErr = parseIDMap(strings.Split(strings.TrimSpace(gids), "\n"), "%d %d %d")
	return view, errors.Join(uidErr, gidErr)
}

func parseIDMap(ranges []string, format string) (m guestfs.IDMap, err error) {
	for _, text := range ranges {
		var r guestfs.IDRange
		if _, err := fmt.Sscanf(text, format, &r.Guest, &r.Host, &r.Count); err != nil {
			return nil, fmt.Errorf("%q is no range of a user namespace's ids", text)
		}
		m = append(m, r)
	}
	return m, nil
}

// mountEntry is a line of mountinfo; see proc_pid_mountinfo(5).
type mountEntry struct {
	id, parent                  uint64
	device, root, point, fstype string
}

type mountTable []mountEntry

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

func (p *process) mounts() (table mountTable, err error) {
	text, err := p.read("mountinfo")
	for line := range strings.Lines(text) {
		own, filesystem, _ := strings.Cut(line, " - ")
		fields := strings.Split(own, " ")
		if len(fields) < 5 {
			continue
		}
		m := mountEntry{device: fields[2], root: unescape.Replace(fields[3]), point: unescape.Replace(fields[4])}
		m.id, _ = strconv.ParseUint(fields[0], 10, 64)
		m.parent, _ = strconv.ParseUint(fields[1], 10, 64)
		m.fstype, _, _ = strings.Cut(filesystem, " ")
		table = append(table, m)
	}
	return table, err
}

func (t mountTable) hasPoint(path string) bool {
	return slices.ContainsFunc(t, func(m mountEntry) bool { return m.point == path })
}

func (t mountTable) find(id uint64) (mountEntry, bool) {
	if i := slices.IndexFunc(t, func(m mountEntry) bool { return m.id == id }); i >= 0 {
		return t[i], true
	}
	return mountEntry{}, false
}
