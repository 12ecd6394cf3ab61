package client

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/pack"
)

// Remote is a path in a sandbox.
type Remote struct {
	// Sandbox is NAME@PROVIDER, NAME@POOL, or NAME if the key sees one provider or one pool.
	Sandbox string
	// Path starts at the sandbox's root. Ending it in "/" says that it is a
	// directory; a source that ends in "/." stands for its contents.
	Path string
}

func (r Remote) String() string { return r.Sandbox + ":" + r.Path }

// guestPath is a Remote's path, together with the meaning of a final "/" or "/.".
type guestPath struct {
	copywork.Path
	directory, contents bool
}

func (r Remote) parse() (p guestPath, err error) {
	p.Path, err = copywork.ParsePath(r.Path)
	p.contents = p.IsRoot() || strings.HasSuffix(r.Path, "/.") || strings.HasSuffix(r.Path, "/./")
	p.directory = p.contents || strings.HasSuffix(r.Path, "/")
	return p, err
}

// name returns the name that a source has at its destination, if any.
func (p guestPath) name() copywork.Name {
	if p.contents {
		return copywork.Name{}
	}
	return p.Base()
}

// Options adjusts a call. A call that cannot honour an option, and whose result would be wrong without it, fails with
// [copywork.InvalidRequest] before it does anything. An option that makes no difference to a call is accepted.
//
// Options serves the copies, syncs, changes and listings. Every other call has a small option type of its own, so that
// the compiler refuses an option that the call cannot honour.
type Options struct {
	// Include and Exclude are .dockerignore patterns, relative to the source.
	// Excludes win. In a copy, an Include that matches nothing fails, unless AllowEmpty.
	// WriteFile, WriteArchive, Fetch, FetchTo, Remove and Move refuse patterns.
	Include, Exclude []string
	AllowEmpty       bool
	// Replace swaps a directory whole instead of merging into it. A sync refuses it.
	Replace bool
	// Delete makes a sync remove what its source lacks, except for what is excluded or skipped.
	// A copy that can merge directories refuses it.
	Delete bool
	// Checksum makes a sync compare files by SHA-256 instead of by modification time.
	Checksum bool
	// Update makes a sync keep each file of the destination that is newer than the source's. A copy to a disk refuses it.
	Update bool
	// DryRun makes a sync change nothing, and list in its receipt what it would change. Any other transfer or change
	// refuses it.
	DryRun bool
	// Owner is given the new files, instead of the sandbox's user. Exec refuses it.
	Owner *copywork.Owner
	// Mode is the mode of the file that WriteFile writes. If it is nil, an existing file keeps its mode, and a new
	// file gets 0644. The other calls that copy to a disk refuse it, and so does Mkdir.
	Mode *fs.FileMode
	// Compress is CompressAuto if empty.
	Compress copywork.Compression
	// Strict turns a skip into a failure, in a copy, a sync or a listing.
	Strict bool
	// Recursive lets List and Remove descend into directories.
	Recursive bool
	// MaxDepth is that of a [Filter]. Only List takes it.
	MaxDepth int
	// GitIgnore leaves out what git would ignore, and .git itself. A sync neither replaces nor deletes what the rules
	// of either side ignore. ReadFile and the calls that refuse patterns refuse it too.
	GitIgnore bool
	// FollowLinks lets a Remote's path lead through symlinks inside its sandbox. It never applies inside a tree, or to
	// the last name of what is removed or moved.
	FollowLinks bool
	// Condition makes WriteFile or Remove depend on what is at its path. If the condition is false, the call changes
	// nothing, and fails with [copywork.PreconditionFailed]. No other call takes it.
	Condition copywork.Condition
	// NoFsync waives durability against power loss.
	NoFsync bool
	// UnsafeLinks keeps links that could lead out of a tree on the local disk.
	UnsafeLinks bool
	// ID is an idempotency key. For 24 hours, a call with the same ID joins or returns the same work.
	ID string
	// Detach makes a call return once a copy in is staged, or once a copy out is on the hub. A detached copy out
	// writes nothing locally. Fetch gets its output, for as long as Keep says.
	// ReadFile and ReadArchive refuse it if they are given a writer, which would stay empty.
	Detach bool
	Keep   time.Duration
	// Progress, if set, is called with the bytes of file content copied so far, and with their total, which is 0 if
	// it is not known. The count starts again if the copy does.
	Progress func(done, total int64)
}

func (o Options) selection() (copywork.Selection, error) {
	sel := copywork.Selection{
		Include: o.Include, Exclude: o.Exclude, AllowEmpty: o.AllowEmpty, Strict: o.Strict,
		Compress: cmp.Or(o.Compress, copywork.CompressAuto), Measure: o.Progress != nil, GitIgnore: o.GitIgnore,
	}
	// An unset shell variable must not widen a copy to everything.
	if slices.ContainsFunc(o.Include, func(pattern string) bool { return strings.TrimSpace(pattern) == "" }) {
		return sel, copywork.Errorf(copywork.InvalidRequest, "a pattern to include is empty").
			WithRemedy("Leave it out to choose everything.")
	}
	if err := (copywork.Request{Kind: copywork.KindOut, Selection: sel}).Check(); err != nil {
		return sel, err // Check first, because the matcher would print its own complaint about text that is not UTF-8.
	}
	return sel, pack.CheckPatterns(sel)
}

// sourceDigest returns a digest of an upload's paths and patterns, which the hub never sees. With it, the hub can
// refuse an ID that is used again for other files.
func (o Options) sourceDigest(paths ...string) string {
	if o.ID == "" {
		return ""
	}
	text := fmt.Appendf(nil, "%q %q %q", paths, o.Include, o.Exclude)
	// These are added only if they are set, so that the digests which earlier releases stored still match.
	if o.GitIgnore {
		text = append(text, " gitignore"...)
	}
	if o.Update {
		text = append(text, " update"...)
	}
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

func (o Options) placement(directory bool) copywork.Placement {
	return copywork.Placement{
		Directory: directory,
		Replace:   o.Replace,
		Owner:     o.Owner,
		Strict:    o.Strict,
		NoFsync:   o.NoFsync,
	}
}

// counter returns a function that adds to the progress of one attempt, or nil.
func (o Options) counter(total int64) func(int64) {
	if o.Progress == nil {
		return nil
	}
	var done int64
	return func(n int64) {
		done += n
		o.Progress(done, total)
	}
}
