package copywork

import (
	"io/fs"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/internal/op"
)

// Kind says what a work does.
type Kind string

// The kinds of work.
const (
	KindIn     Kind = "in"
	KindOut    Kind = "out"
	KindStat   Kind = "stat"
	KindList   Kind = "list"
	KindRemove Kind = "remove"
	KindMkdir  Kind = "mkdir"
	KindMove   Kind = "move"
	KindExec   Kind = "exec"
	// KindProcess is a command whose input and output travel on the live path. If it is detached, it runs in the
	// background, and holds no later work up.
	KindProcess Kind = "process"
	// A sync is two works: an index of the guest's directory, and then a sync in or out if anything differs.
	KindIndex   Kind = "index"
	KindSyncIn  Kind = "sync_in"
	KindSyncOut Kind = "sync_out"
	// KindBundle is an upload that the hub keeps as a bundle. It has no sandbox.
	KindBundle Kind = "bundle"
	// These are served only on the live path, so they cannot be submitted as durable work.
	KindSearch  Kind = "search"
	KindWatch   Kind = "watch"
	KindInspect Kind = "inspect" // describes the sandbox itself
	KindAttach  Kind = "attach"  // reads the output of a process, or sends it input
	KindSignal  Kind = "signal"  // signals a command
)

// Writes reports whether work of this kind changes its sandbox.
func (k Kind) Writes() bool { return op.Of(k).Writes() }

// Uploads reports whether work of this kind takes a blob from its caller.
func (k Kind) Uploads() bool { return op.Of(k).HasInput() }

// Answers reports whether work of this kind has a blob as its output.
func (k Kind) Answers() bool { return op.Of(k).HasOutput() }

// Work is one operation on one sandbox. It holds no secret.
type Work struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	// Incarnation distinguishes the sandbox from a later sandbox of the same name.
	// The agent fills it in when it accepts the work.
	Incarnation string `json:"incarnation,omitempty"`
	// Queue is the id of the only queue that may run the work.
	Queue   string    `json:"queue"`
	Expires time.Time `json:"expires"`
	Request Request   `json:"request"`
	// RequestID is the caller's own label for the request that made the work. It only goes into logs and receipts.
	RequestID string `json:"request_id,omitempty"`
}

// Request is what a caller asks of a sandbox.
type Request struct {
	Kind Kind `json:"kind"`
	Path Path `json:"path"`
	// To is the new path of a move.
	To Path `json:"to,omitzero"`
	// Recursive makes a listing or a removal descend into directories.
	Recursive bool `json:"recursive,omitempty"`
	// Contents says that the source of a copy out was written as "dir/.". The receipt's
	// path then ends in "/." too, for whoever fetches and places the copy later.
	Contents bool `json:"contents,omitempty"`
	// MaxBytes, if set, lowers the limit on the size of the files in a copy.
	MaxBytes int64 `json:"max_bytes,omitempty"`
	// Shape describes the blob of a copy in.
	Shape     Shape     `json:"shape,omitzero"`
	Selection Selection `json:"selection,omitzero"`
	Placement Placement `json:"placement,omitzero"`
	Sync      Sync      `json:"sync,omitzero"`
	// Command is what an exec or a process runs, with Path as its working directory.
	Command *Command `json:"command,omitempty"`
	// FollowLinks lets Path and To lead through symlinks inside the sandbox. It never applies inside a tree, or to
	// the last name of what is removed or moved.
	FollowLinks bool      `json:"follow_links,omitempty"`
	Condition   Condition `json:"condition,omitzero"`
	Read        Read      `json:"read,omitzero"`
	Search      Search    `json:"search,omitzero"`

	// Within, unless it is empty, confines the work to these paths and what lies below them. The hub takes it from the
	// caller's key, and the agent applies it to the paths that the request's links lead to.
	Within []Path `json:"within,omitempty"`
}

// Format says what a blob holds.
type Format string

// The formats of a blob.
const (
	FormatFile    Format = "file"    // the bytes of one file
	FormatTar     Format = "tar"     // a tar of a directory's contents
	FormatEntries Format = "entries" // one Entry in JSON per line
	FormatIndex   Format = "index"   // what a sync compares, in a form of Sluice's own
	FormatStreams Format = "streams" // a command's stdout and stderr, in frames
	FormatLines   Format = "lines"   // one Match, Event or Chunk in JSON per line, or a sandbox's description
)

// Shape is what a receiver must know about a blob besides its bytes.
type Shape struct {
	Format Format `json:"format"`
	// Zstd says that the sender compressed the blob.
	Zstd bool `json:"zstd,omitempty"`
	// Mode and ModTime are those of the file, or of the directory whose
	// contents the tar holds. Either may be absent.
	Mode    *fs.FileMode `json:"mode,omitempty"`
	ModTime time.Time    `json:"mtime,omitzero"`
	// Size is the sum of the files' sizes, or 0 if the sender did not measure it.
	Size int64 `json:"size,omitempty"`
}

// Compression says when a sender compresses. The zero value is CompressNever.
type Compression string

// The choices of compression.
const (
	CompressAuto   Compression = "auto"
	CompressAlways Compression = "always"
	CompressNever  Compression = "never"
)

// Selection tells a sender what to send, and how.
type Selection struct {
	// Format demands a file or a tar. If empty, the source decides.
	Format Format `json:"format,omitempty"`
	// Directory requires the source to be a directory, as a trailing slash does.
	Directory bool `json:"directory,omitempty"`
	// Named makes the source's own name the top directory of a tar.
	Named bool `json:"named,omitempty"`
	// Include and Exclude are .dockerignore patterns, relative to the source.
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// AllowEmpty accepts an Include that matches nothing.
	AllowEmpty bool `json:"allow_empty,omitempty"`
	// RegularOnly skips symlinks and sends hard links as separate files.
	RegularOnly bool `json:"regular_only,omitempty"`
	// BestEffort skips what cannot be read, even the source itself.
	BestEffort bool `json:"best_effort,omitempty"`
	// Strict turns a skip into a failure.
	Strict   bool        `json:"strict,omitempty"`
	Compress Compression `json:"compress,omitempty"`
	// Measure has the sender add up a tree's size first, for a progress bar.
	Measure bool `json:"measure,omitempty"`
	// MaxDepth, if set, is how many levels a listing, search or watch descends. The directory's own entries are level 1.
	MaxDepth int `json:"max_depth,omitempty"`
	// GitIgnore leaves out what git would ignore, and .git itself.
	GitIgnore bool `json:"gitignore,omitempty"`
}

// Placement tells a receiver where a blob goes, and how.
type Placement struct {
	// Name is the source's own name, used if the destination is a directory.
	// Without one, a tar's entries go straight into the destination.
	Name Name `json:"name,omitzero"`
	// Directory says that the destination is a directory, as a trailing slash does.
	Directory bool `json:"directory,omitempty"`
	// Replace swaps a directory whole instead of merging into it.
	Replace bool `json:"replace,omitempty"`
	// Private gives the destination directory mode 0700 if it has to be made.
	Private bool `json:"private,omitempty"`
	// Owner overrides the sandbox's user.
	Owner *Owner `json:"owner,omitempty"`
	// Strict turns a skip into a failure.
	Strict bool `json:"strict,omitempty"`
	// NoFsync waives durability against power loss.
	NoFsync bool `json:"no_fsync,omitempty"`
}

// Owner is a numeric user and group.
type Owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// ParseOwner reads "UID:GID".
func ParseOwner(s string) (*Owner, error) {
	user, group, _ := strings.Cut(s, ":")
	uid, uidErr := strconv.ParseUint(user, 10, 32)
	gid, gidErr := strconv.ParseUint(group, 10, 32)
	if uidErr != nil || gidErr != nil {
		return nil, Errorf(InvalidRequest, "%q is not an owner", s).WithRemedy("Give two numbers, such as 1000:1000.")
	}
	return &Owner{UID: uint32(uid), GID: uint32(gid)}, nil
}
