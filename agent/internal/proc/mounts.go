package proc

import (
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Mount is a line of /proc/PID/mountinfo; see proc_pid_mountinfo(5). Its Source and VFSOptions are left empty.
type Mount = mountinfo.Info

// MountTable is the mounts that a process sees.
type MountTable []*Mount

// Mounts reads the process's mount table. If the read fails, Mounts returns the error with the mounts read so far.
func (p *Process) Mounts() (MountTable, error) {
	text, readErr := p.Read("mountinfo")
	table, err := parseMounts(text)
	if readErr != nil {
		return table, readErr
	}
	return table, err
}

func parseMounts(text string) (MountTable, error) {
	return mountinfo.GetMountsFromReader(strings.NewReader(sanitize(text)), nil)
}

// maxFieldSize is enough for a path of PATH_MAX bytes, each of which is escaped as four.
const maxFieldSize = 4 * 4096

// sanitize removes from a mount table whatever could make package mountinfo misread or reject it. That package fails
// on a line of 64 KiB, and a guest that may mount things can make one. Leaving out such a line would let the guest
// hide a mount, so the line is shortened instead.
func sanitize(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for line := range strings.Lines(text) {
		mount, filesystem, whole := strings.Cut(line, " - ")
		if !whole {
			continue // the read ended in the middle of this line
		}
		// The source and the filesystem's options come after its type. Some filesystems do not escape their options.
		fsType, _, _ := strings.Cut(strings.TrimSuffix(filesystem, "\n"), " ")
		for field := range strings.SplitSeq(mount, " ") {
			writeField(&out, field)
		}
		writeField(&out, "-")
		writeField(&out, fsType)
		out.WriteString(" \n") // an empty source, and empty options
	}
	return out.String()
}

// writeField writes a field and a space. It ends a shortened field with a NUL, so that the field equals no real path.
func writeField(out *strings.Builder, field string) {
	if len(field) > maxFieldSize {
		field = field[:maxFieldSize] + "\x00"
	}
	out.WriteString(field)
	out.WriteByte(' ')
}

// HasMountpoint reports whether something is mounted at path.
func (t MountTable) HasMountpoint(path string) bool {
	return slices.ContainsFunc(t, func(m *Mount) bool { return m.Mountpoint == path })
}

// Find returns the mount that has this id. If there is none, it returns the zero Mount and false.
func (t MountTable) Find(id int) (Mount, bool) {
	for _, m := range t {
		if m.ID == id {
			return *m, true
		}
	}
	return Mount{}, false
}
