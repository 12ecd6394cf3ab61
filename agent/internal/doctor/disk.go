package doctor

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

type disk struct {
	free, total int64
	readOnly    bool
	// outOfInodes is false on a filesystem that does not count inodes.
	outOfInodes bool
}

func diskOf(path string) (disk, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return disk{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return disk{
		free:        int64(st.Bavail) * st.Frsize,
		total:       int64(st.Blocks) * st.Frsize,
		readOnly:    st.Flags&unix.ST_RDONLY != 0,
		outOfInodes: st.Files > 0 && st.Ffree == 0,
	}, nil
}

func (d *doctor) checkDisks(_ context.Context, f *findings) {
	const queueNeeds = 8 << 20 // bbolt grows its file in steps
	// The agent makes the state directory at its first start. Until then, look at the nearest parent that exists.
	state := d.StateDir
	found, err := diskOf(state)
	for errors.Is(err, fs.ErrNotExist) && state != "/" {
		state = filepath.Dir(state)
		found, err = diskOf(state)
	}
	switch {
	case err != nil:
		f.add(fail, ExplainPermission(err), "Check state_dir in the config file.")
	case found.readOnly:
		f.add(fail, copywork.Errorf(copywork.ReadOnly, "%s is on a read-only filesystem", state),
			"Mount it writable, or choose another state_dir.")
	default:
		found.checkSpace(f, state, queueNeeds)
	}
	for _, path := range d.Folders {
		if found, err := diskOf(path); err == nil { // checkSources reports a folder that cannot be reached
			found.checkSpace(f, path, config.Floor(d.FreeFloor, found.total))
		}
	}
}

// checkSpace fails unless more than floor bytes are free, and warns if less than 5% of the disk is free.
func (d disk) checkSpace(f *findings, path string, floor int64) {
	const remedy = "Free some space there."
	size := func(n int64) string { return humanize.IBytes(uint64(n)) }
	switch {
	case d.total == 0:
		f.ok("the filesystem of %s does not report its free space", path)
	case d.outOfInodes:
		f.add(fail, copywork.Errorf(copywork.NoSpace, "%s has no free inodes", path), "Remove some files there.")
	case d.free <= floor:
		f.add(fail, copywork.Errorf(copywork.NoSpace,
			"%s has %s free, and needs more than %s", path, size(d.free), size(floor)), remedy)
	case d.free < d.total/20:
		f.add(warn, copywork.Errorf(copywork.NoSpace, "%s has only %s free of %s", path, size(d.free), size(d.total)), remedy)
	default:
		f.ok("%s has %s free", path, size(d.free))
	}
}
