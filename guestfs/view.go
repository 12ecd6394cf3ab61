//go:build linux

package guestfs

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// View says how a guest sees a tree. The zero View is the host's own.
type View struct {
	// ReadOnly fails every change with EROFS, even where the host could make it.
	ReadOnly bool
	// UIDs and GIDs turn the ids in each Attr and Info into the guest's.
	UIDs, GIDs IDMap
	// KeepSetgid makes SetAttr leave a directory the setgid bit that it has inherited. Unless the process is a member of
	// the directory's group, that needs CAP_FSETID.
	KeepSetgid bool
}

// IDMap is a user namespace's map of user or group ids. If nil, ids are the host's.
type IDMap []IDRange

// IDRange maps Count ids from Guest on to those from Host on.
type IDRange struct{ Guest, Host, Count uint32 }

// nobody is what the kernel shows for an id that a namespace does not know.
const nobody = 65534

var errUnmapped = errors.New("the guest's user namespace has no such id")

func (m IDMap) toHost(id uint32) (uint32, bool) {
	for _, r := range m {
		if id >= r.Guest && id-r.Guest < r.Count {
			return r.Host + (id - r.Guest), true
		}
	}
	return id, m == nil
}

func (m IDMap) toGuest(id uint32) uint32 {
	for _, r := range m {
		if id >= r.Host && id-r.Host < r.Count {
			return r.Guest + (id - r.Host)
		}
	}
	if m == nil {
		return id
	}
	return nobody
}

// view is what all the Dirs below one root share.
type view struct {
	View
	// filesystem is the magic number that statfs gives.
	filesystem uint32
}

// Reopen returns another handle on the directory, with the same view.
func (d *Dir) Reopen() (*Dir, error) {
	fd, err := d.resolve(self, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, describe("open", ".", err)
	}
	return &Dir{fd, d.view}, nil
}

// View returns the view of d.
func (d *Dir) View() View { return d.view.View }

// SetView sets the view of d, and of all that is opened through it from now on.
// No other call on d may be under way.
func (d *Dir) SetView(v View) { d.view = &view{v, d.view.filesystem} }

// newRoot takes over fd, and closes it if it fails.
func newRoot(fd int) (*Dir, error) {
	var st unix.Statfs_t
	err := call(func() error { return unix.Fstatfs(fd, &st) })
	if err != nil && !errors.Is(err, unix.ENOSYS) { // a FUSE server need not answer statfs
		release(fd)
		return nil, err
	}
	return &Dir{fd, &view{filesystem: uint32(st.Type)}}, nil
}

func (v *view) show(info Info) Info {
	info.UID = v.UIDs.toGuest(info.UID)
	info.GID = v.GIDs.toGuest(info.GID)
	// On an overlay, a directory of a lower layer gets a new birth time at the first change in it.
	if v.filesystem == unix.OVERLAYFS_SUPER_MAGIC && info.Mode.IsDir() {
		info.Birth = 0
	}
	return info
}

// change makes a system call that changes the tree.
func (v *view) change(syscall func() error) error {
	if v.ReadOnly {
		return unix.EROFS
	}
	err := call(syscall)
	// On a filesystem that was mounted inside a user namespace, only a user who is
	// mapped in that namespace can create entries.
	if errors.Is(err, unix.EOVERFLOW) && len(v.UIDs) > 0 && len(v.GIDs) > 0 {
		return actingAs(v.UIDs[0].Host, v.GIDs[0].Host, func() error { return call(syscall) })
	}
	return err
}

// actingAs runs do with other filesystem ids and the same capabilities. Only the
// calling thread changes.
func actingAs(uid, gid uint32, do func() error) error {
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	caps := [2]unix.CapUserData{}
	if err := unix.Capget(&header, &caps[0]); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	become := func(uid, gid int) error {
		// The kernel drops capabilities when the fsuid stops being root's.
		return errors.Join(unix.Setfsgid(gid), unix.Setfsuid(uid), unix.Capset(&header, &caps[0]))
	}
	err := become(int(uid), int(gid))
	if err == nil {
		err = do()
	}
	if failed := become(unix.Geteuid(), unix.Getegid()); failed != nil {
		return failed // the thread stays locked, and so ends with its goroutine
	}
	runtime.UnlockOSThread()
	return err
}
