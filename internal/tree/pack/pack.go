package pack

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/filter"
	"example.com/sluice/internal/tree/scope"
)

// packer writes a tar. With no writer, it only counts.
type packer struct {
	*Source
	job     tree.Job
	tar     *tar.Writer
	item    Item
	meter   tree.Meter
	walker  tree.Walker
	matched bool
	// earlierSources are the earlier items that may have names of this one.
	earlierSources []Item
	// pendingParents are the directories above the current entry that are not in the tar
	// yet, and go in only if something in them does.
	pendingParents []*tar.Header
	links          map[inode]*firstName
	linkBytes      int
	linkMemory     tree.Loan
	// rules are git's ignore rules in the current directory. rulesErr is set if a strict copy cannot read them all.
	rules    *scope.Scope
	rulesErr error
}

func (s *Source) pack(ctx context.Context, job tree.Job, w io.Writer) error {
	p := &packer{Source: s, job: job, walker: tree.NewWalker(), linkMemory: tree.MemoryBudget.NewLoan()}
	defer p.linkMemory.Close()
	if w != nil {
		p.tar = tar.NewWriter(w)
	}
	if err := p.sendDeletions(); err != nil {
		return err
	}
	var nameless []Item
	for i, item := range s.items {
		// The contents of a directory may share names with any other source, so a
		// hard link across the two could lead to the wrong file.
		p.earlierSources = nameless
		if item.Name.IsZero() {
			p.earlierSources = s.items[:i]
			nameless = append(nameless, item)
		}
		if item.Name.IsZero() || p.item.Name.IsZero() {
			p.links = map[inode]*firstName{}
			p.linkBytes = 0
		}
		p.item = item
		p.meter.Limits = item.Volume.Limits
		if err := p.packItem(ctx); err != nil {
			return p.item.Volume.Wrap("read", p.item.Path, err)
		}
	}
	if s.filter.HasIncludes() && !p.matched && !s.sel.AllowEmpty {
		return p.item.Volume.Wrap("read", p.item.Path, filter.NoMatchError(s.sel))
	}
	if w == nil {
		return nil
	}
	return p.tar.Close()
}

func (p *packer) packItem(ctx context.Context) error {
	v, path := p.item.Volume, p.item.Path
	there, err := p.find(p.item)
	var dir tree.Dir
	if err == nil && there.Mode.IsDir() {
		dir, err = v.OpenDir(path)
	} else if err == nil {
		dir, err = v.OpenDir(path.Dir())
	}
	if err != nil {
		return p.skipOrFail(path.String(), err)
	}
	defer v.Release(dir)
	if ignored, err := p.isIgnored(p.item, there.Mode.IsDir()); ignored || err != nil {
		return err
	}
	if err := p.checkTypeClash("", there.Mode); err != nil {
		return err
	}
	if there.Mode.IsDir() {
		return p.packDirWithRules(ctx, dir, "", "", there.Info, !p.filter.HasIncludes())
	}
	if send, _ := p.filter.Match(p.item.Name.String()); !send {
		return nil
	}
	p.matched = true
	return p.packFile(ctx, dir, path.Base().String(), "", there.Info, nil)
}

// name returns an entry's name in the tar, given its path below the item.
func (p *packer) name(rel string) string {
	return strings.TrimSuffix(tree.Join(p.item.Name.String(), rel), "/")
}

func (p *packer) skip(rel string, why *copywork.Error) error {
	return p.job.Skip(p.sel.Strict, p.name(rel), why)
}

// skipOrFail handles an entry that could not be opened. An entry that changed or disappeared during the walk is
// skipped. Any other is an error, unless the selection asks for best effort.
func (p *packer) skipOrFail(rel string, err error) error {
	why := p.item.Volume.Explain(p.name(rel), err)
	if transient.Is(why) {
		return why
	}
	isItem := rel == "" || rel[0] == '/'
	switch why.Code {
	case copywork.NotFound,
		copywork.Symlink,
		copywork.NotRegular,
		copywork.NotADirectory,
		copywork.IsADirectory,
		copywork.MountBoundary:
		if !isItem || p.sel.BestEffort {
			return p.skip(rel, why)
		}
	case copywork.PermissionDenied, copywork.Busy:
		if p.sel.BestEffort {
			return p.skip(rel, why)
		}
	}
	return why
}

func (p *packer) packDir(ctx context.Context, dir tree.Dir, rel string, info tree.Info, send bool) error {
	if name := p.name(rel); name != "" {
		hdr := header(tar.TypeDir, name+"/", info)
		p.pendingParents = append(p.pendingParents, hdr)
		defer func() {
			if n := len(p.pendingParents); n > 0 && p.pendingParents[n-1] == hdr {
				p.pendingParents = p.pendingParents[:n-1]
			}
		}()
		if send && !p.sel.RegularOnly {
			if err := p.writeHeaders(); err != nil {
				return err
			}
		}
	}
	err := p.walker.Each(ctx, dir, func(name string) error { return p.packEntry(ctx, dir, name, tree.Join(rel, name)) })
	if tree.RemovedWhileOpen(err) {
		return p.skipOrFail(rel, err)
	}
	return err
}

func (p *packer) packEntry(ctx context.Context, dir tree.Dir, name, rel string) error {
	if p.subset.Pick != nil && !p.subset.Pick(rel) {
		return nil
	}
	send, descend := p.filter.Match(rel)
	if !send && !descend {
		return nil
	}
	file, there, err := p.describe(dir, name, send)
	if file != nil {
		defer file.Close()
	}
	ignored, rulesErr := p.rules.Ignores(name, there.Mode.IsDir() || errors.Is(err, tree.ErrMount))
	switch {
	case transient.Is(err):
		return p.skipOrFail(rel, err)
	case ignored || rulesErr != nil:
		return rulesErr
	case !send && !there.Mode.IsDir() && !errors.Is(err, tree.ErrMount):
		return nil
	case err != nil:
		return p.skipOrFail(rel, err)
	}
	if _, err := copywork.ParseName(name); err != nil {
		return p.skip(rel, copywork.AsError(err))
	}
	if err := p.meter.AddEntry(p.name(rel)); err != nil {
		return err
	}
	if err := p.checkTypeClash(rel, there.Mode); err != nil {
		return err
	}
	p.matched = p.matched || send
	switch there.Mode.Type() {
	case 0:
		return p.packFile(ctx, dir, name, rel, there.Info, file)
	case fs.ModeDir:
		below, err := dir.OpenDir(name)
		if err != nil {
			return p.skipOrFail(rel, err)
		}
		defer below.Close()
		return p.packDirWithRules(ctx, below, name, rel, there.Info, send)
	case fs.ModeSymlink:
		if p.sel.RegularOnly {
			return p.skip(rel, p.item.Volume.SymlinkError(p.name(rel), there.LinkTarget))
		}
		hdr := header(tar.TypeSymlink, p.name(rel), there.Info)
		hdr.Linkname = there.LinkTarget
		return p.writeHeaders(hdr)
	}
	return p.skip(rel, tree.NotRegularError(p.name(rel), there.Mode))
}

// describe describes an entry. Most are files to send, and opening one describes it too.
func (p *packer) describe(dir tree.Dir, name string, send bool) (tree.Reader, tree.Entry, error) {
	if send && p.tar != nil {
		if file, info, err := dir.Open(name); err == nil {
			return file, tree.Entry{Info: info, Exists: true}, nil
		}
	}
	there, err := tree.LookupIn(dir, name)
	if err == nil && !there.Exists {
		err = fs.ErrNotExist
	}
	return nil, there, err
}

// packFile sends a regular file, which the caller may have opened.
func (p *packer) packFile(
	ctx context.Context,
	dir tree.Dir,
	name, rel string,
	info tree.Info,
	file tree.Reader,
) (err error) {
	if first := p.earlierName(info); first != nil {
		hdr := header(tar.TypeLink, p.name(rel), info)
		hdr.Linkname = first.name
		p.count(first.size)
		p.job.Advance(first.size)
		return p.writeHeaders(hdr)
	}
	if p.tar == nil {
		p.count(info.Size)
		return nil
	}
	if file == nil {
		if file, info, err = dir.Open(name); err != nil {
			return p.skipOrFail(rel, err)
		}
		defer file.Close()
	}
	hdr := header(tar.TypeReg, p.name(rel), info)
	hdr.Size = info.Size
	if err := p.meter.AddBytes(info.Size); err != nil {
		return copywork.AsError(err).Within("at " + hdr.Name)
	}
	delta := p.subset.deltaFor(rel, info, hdr)
	if err := p.writeHeaders(hdr); err != nil {
		return err
	}
	if delta != nil {
		err = delta.Send(ctx, p.job, p.tar, file)
	} else {
		err = tree.CopyContent(ctx, p.job, p.tar, file, info.Size)
	}
	if err != nil {
		return p.item.Volume.Explain(hdr.Name, err)
	}
	p.count(info.Size)
	p.rememberName(hdr.Name, info)
	return nil
}

func (p *packer) count(size int64) {
	p.job.Receipt.Files++
	p.job.Receipt.Bytes += size
}

// writeHeaders writes the pending parents, and then headers.
func (p *packer) writeHeaders(headers ...*tar.Header) error {
	headers = append(p.pendingParents, headers...)
	p.pendingParents = p.pendingParents[:0]
	if p.tar == nil {
		return nil
	}
	for _, hdr := range headers {
		if !utf8.ValidString(hdr.Name) || !utf8.ValidString(hdr.Linkname) {
			hdr.PAXRecords = map[string]string{"hdrcharset": "BINARY"} // Otherwise bsdtar expects UTF-8, and fails.
		}
		if err := p.tar.WriteHeader(hdr); err != nil {
			return err
		}
	}
	return nil
}

// header uses PAX, the one format that keeps times finer than a second.
func header(flag byte, name string, info tree.Info) *tar.Header {
	return &tar.Header{
		Typeflag: flag, Name: name, Mode: int64(info.Mode.Perm()), ModTime: tree.ClampTime(info.ModTime),
		Uid: int(info.UID), Gid: int(info.GID), Format: tar.FormatPAX,
	}
}
