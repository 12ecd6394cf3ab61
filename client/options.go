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
	// Sandbox is NAME@PROVIDER, or NAME if the key sees one provider.
	Sandbox string
	// Path starts at the sandbox's root. Ending it in "/" says that it is a
	// directory; a source that ends in "/." stands for its contents.
	Path string
}

func (r Remote) String() string { return r.Sandbox + ":" + r.Path }

// guestPath is a Remote's path, with what its ending says.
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
type Options struct {
	// Include and Exclude are .dockerignore patterns, relative to the source.
	// Excludes win. An Include that matches nothing fails, unless AllowEmpty.
	// WriteFile, WriteArchive, Fetch, FetchTo, List, Remove and Move refuse patterns.
	Include, Exclude []string
	AllowEmpty       bool
	// Replace swaps a directory whole instead of merging into it. A sync refuses it.
	Replace bool
	// Delete has a sync remove what its source lacks, but nothing excluded or skipped.
	// A copy that can merge directories refuses it.
	Delete bool
	// Checksum has a sync compare SHA-256 in place of modification times.
	Checksum bool
	// DryRun has a sync change nothing, and list in its receipt what it would. Any
	// other transfer or change refuses it.
	DryRun bool
	// Owner gets the new files, in place of the sandbox's user. Exec refuses it.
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
	// NoFsync waives durability against power loss.
	NoFsync bool
	// UnsafeLinks keeps links that could lead out of a tree on the local disk.
	UnsafeLinks bool
	// ID makes a repeat, for 24 hours, join or return the same work.
	ID string
	// Detach returns once a copy in is staged, or a copy out is on the hub. The
	// latter writes nothing locally; Fetch gets it, for as long as Keep says.
	// ReadFile and ReadArchive refuse it if they are given a writer, which would stay empty.
	Detach bool
	Keep   time.Duration
	// Progress, if set, is told how many bytes of files have passed, and of how
	// many, or 0 if that is not known. It starts again if the copy does.
	Progress func(done, total int64)
}

func (o Options) selection() (copywork.Selection, error) {
	sel := copywork.Selection{
		Include: o.Include, Exclude: o.Exclude, AllowEmpty: o.AllowEmpty, Strict: o.Strict,
		Compress: cmp.Or(o.Compress, copywork.CompressAuto), Measure: o.Progress != nil,
	}
	// An unset shell variable must not widen a copy to everything.
	if slices.ContainsFunc(o.Include, func(pattern string) bool { return strings.TrimSpace(pattern) == "" }) {
		return sel, copywork.Errorf(copywork.InvalidRequest, "a pattern to include is empty").WithRemedy("Leave it out to copy everything.")
	}
	if err := (copywork.Request{Kind: copywork.KindOut, Selection: sel}).Check(); err != nil {
		return sel, err // the matcher would print its own complaint of what is not UTF-8
	}
	return sel, pack.CheckPatterns(sel)
}

// source stands for the parameters of an upload that only its sender sees, so that an ID
// which is used again with other ones is a conflict.
func (o Options) source(paths ...string) string {
	if o.ID == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", paths, o.Include, o.Exclude)))
}

func (o Options) placement(directory bool) copywork.Placement {
	return copywork.Placement{Directory: directory, Replace: o.Replace, Owner: o.Owner, Strict: o.Strict, NoFsync: o.NoFsync}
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
