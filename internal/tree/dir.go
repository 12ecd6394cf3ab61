package tree

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"time"

	"example.com/sluice/copywork"
)

// Dir is an open directory. Every name is one component, and no method follows
// a symlink or enters another mount, so this package can ask for nothing that
// would leave a tree.
type Dir interface {
	Stat() (Info, error)
	Lstat(name string) (Info, error)
	Readlink(name string) (string, error)
	Names() iter.Seq2[string, error]
	OpenDir(name string) (Dir, error)
	// Open opens a regular file and describes what it opened.
	Open(name string) (Reader, Info, error)

	// Create makes a new file, and fails with fs.ErrExist if the name is taken. The umask applies to mode.
	Create(name string, mode fs.FileMode) (Writer, error)
	// Draft is like Create with mode 0600, but the name need not appear before Writer.Link.
	Draft(name string) (Writer, error)
	// Resume reopens a file that was suspended in this directory, for SetAttr, Sync and Close.
	// It fails with fs.ErrNotExist unless the file still has its name.
	Resume(Writer) error
	// Mkdir makes a directory. The umask applies to mode.
	Mkdir(name string, mode fs.FileMode) error
	Symlink(target, name string, attr Attr) error
	// Link gives a regular file another name.
	Link(oldName string, to Dir, newName string) error
	Rename(oldName string, to Dir, newName string, mode RenameMode) error
	// Remove removes anything but a directory; RemoveDir an empty directory.
	Remove(name string) error
	RemoveDir(name string) error
	// Unlock adds 0700 to the mode of the directory name.
	Unlock(name string) error
	SetAttr(Attr) error
	Defaults() (Defaults, error)
	SetDefaults(Defaults) error

	Sync() error
	// Space returns the filesystem's free and total bytes, or zeros if unknown.
	Space() (free, total int64, err error)
	Close() error
}

// BulkSyncer is a Dir that may be able to sync its whole filesystem.
type BulkSyncer interface {
	Dir
	// SyncAll and a later Sync make all earlier writes durable. SyncAll reports any that
	// failed since the Dir was opened, or errors.ErrUnsupported if it cannot promise that.
	SyncAll() error
}

// Reader is a regular file that is open for reading.
type Reader interface {
	io.ReaderAt
	io.Closer
}

// Writer is a new regular file.
type Writer interface {
	io.WriterAt
	io.ReaderAt
	io.Closer
	// Clone makes size bytes at offset share the blocks that from has at fromOffset. Both offsets must be at the start
	// of a block, and the range must be whole blocks unless it ends both files. The error is errors.ErrUnsupported if
	// the caller must copy the bytes instead.
	Clone(offset int64, from io.ReaderAt, fromOffset, size int64) error
	Truncate(size int64) error
	SetAttr(Attr) error
	// StartSync begins what Sync will wait for.
	StartSync()
	Sync() error
	// Link gives a draft its name.
	Link() error
	// Suspend closes a file that has its name, so that Dir.Resume can take it up again.
	Suspend() error
}

// Defaults is what the new entries of a directory inherit from it.
type Defaults struct {
	// ACL is the default POSIX ACL in the kernel's encoding, or "".
	ACL string
	// SetGID says that new entries get the group GID. A Dir whose entries always get an explicit owner leaves it out.
	SetGID bool
	GID    uint32
}

// RenameMode says what a rename does if the new name exists.
type RenameMode int

// The modes of a rename.
const (
	Overwrite RenameMode = iota
	NoReplace
	Exchange
)

// What a Dir wraps in its errors, besides those of package fs and the system's.
var (
	ErrSymlink    = errors.New("is a symlink")
	ErrMount      = errors.New("is another mount")
	ErrNotRegular = errors.New("is not a regular file")
	ErrLeased     = errors.New("is leased to another process")
	ErrOwner      = errors.New("cannot be given to its owner")
	ErrImmovable  = errors.New("cannot be renamed on this filesystem")
	ErrReserved   = errors.New("is a name that this filesystem does not allow")
)

// Info describes a file of any type.
type Info struct {
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	// ChangeTime is when the inode last changed, or zero if that is unknown. Only the filesystem can set it.
	ChangeTime time.Time
	UID, GID   uint32
	Links      uint32
	Device     uint64
	ID         FileID
}

// FileID tells a file from the others of its filesystem, across reboots.
type FileID struct {
	Inode uint64 `json:"inode"`
	Birth int64  `json:"birth,omitempty"`
}

// Attr is what a copy sets on a file. A zero ModTime or a nil Owner is left alone.
type Attr struct {
	Mode    fs.FileMode     `json:"mode"`
	ModTime time.Time       `json:"mtime,omitzero"`
	Owner   *copywork.Owner `json:"owner,omitempty"`
	// KeepSharing leaves a directory that was there before its sticky and setgid bits.
	KeepSharing bool `json:"-"`
}

// ClampTime keeps a time, which a guest can set to anything, within the
// years that JSON and protobuf can carry.
func ClampTime(t time.Time) time.Time {
	const first, last = -62135596799, 253402300799 // years 1 and 9999
	return time.Unix(min(max(t.Unix(), first), last), int64(t.Nanosecond())).UTC()
}
