package tree

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// packer writes a tar. With no writer, it only counts.
type packer struct {
	*Source
	job     Job
	tar     *tar.Writer
	item    Item
	meter   meter
	walker  walker
	matched bool
	// rivals are the earlier items that may have names of this one.
	rivals []Item
	// parents are the directories above the current entry that are not in the tar
	// yet, and go in only if something in them does.
	parents    []*tar.Header
	links      map[inode]*firstName
	linkBytes  int
	linkMemory loan
}

func (s *Source) pack(ctx context.Context, job Job, w io.Writer) error {
	p := &packer{Source: s, job: job, walker: newWalker(), linkMemory: loan{from: memoryBudget}}
	defer p.linkMemory.close()
	if w != nil {
		p.tar = tar.NewWriter(w)
	}
	if err := p.sendDoomed(); err != nil {
		return err
	}
	var nameless []Item
	for i, item := range s.items {
		// The contents of a directory may share names with any other source, so a
		// hard link across the two could lead to the wrong file.
		if p.rivals = nameless; item.Name.IsZero() {
			p.rivals, nameless = s.items[:i], append(nameless, item)
		}
		if item.Name.IsZero() || p.item.Name.IsZero() {
			p.links, p.linkBytes = map[inode]*firstName{}, 0
		}
		p.item, p.meter.limits = item, item.Volume.Limits
		if err := p.top(ctx); err != nil {
			return p.item.Volume.within("read", p.item.Path, err)
		}
	}
	if s.filter.include != nil && !p.matched && !s.sel.AllowEmpty {
		return p.item.Volume.within("read", p.item.Path, noMatch(s.sel))
	}
	if w == nil {
		return nil
	}
	return p.tar.Close()
}

func noMatch(sel copywork.Selection) error {
	return copywork.Errorf(copywork.NotFound, "nothing matches %q", sel.Include).
		WithRemedy("Patterns are relative to the source; **/ matches any depth. --allow-empty accepts no match.")
}

func (p *packer) top(ctx context.Context) error {
	v, path := p.item.Volume, p.item.Path
	there, err := p.find(p.item)
	var dir Dir
	if err == nil && there.Mode.IsDir() {
		dir, err = v.open(path)
	} else if err == nil {
		dir, err = v.open(path.Dir())
	}
	if err != nil {
		return p.unreadable(path.String(), err)
	}
	defer v.release(dir)
	if err := p.checkRivals("", there.Mode); err != nil {
		return err
	}
	if there.Mode.IsDir() {
		return p.directory(ctx, dir, "", there.Info, p.filter.include == nil)
	}
	if send, _ := p.filter.judge(p.item.Name.String()); !send {
		return nil
	}
	p.matched = true
	return p.file(ctx, dir, path.Base().String(), "", there.Info, nil)
}

// name returns an entry's name in the tar, given its path below the item.
func (p *packer) name(rel string) string {
	return strings.TrimSuffix(joinShown(p.item.Name.String(), rel), "/")
}

func (p *packer) skip(rel string, why *copywork.Error) error {
	return p.job.skip(p.sel.Strict, p.name(rel), why)
}

// unreadable handles an entry that could not be opened. One that changed or went
// while the walk was under way is a skip; so is any other, at best effort.
func (p *packer) unreadable(rel string, err error) error {
	why := p.item.Volume.explain(p.name(rel), err)
	if transient.Is(why) {
		return why
	}
	isItem := rel == "" || rel[0] == '/'
	switch why.Code {
	case copywork.NotFound, copywork.Symlink, copywork.NotRegular, copywork.NotADirectory, copywork.IsADirectory, copywork.MountBoundary:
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

func (p *packer) directory(ctx context.Context, dir Dir, rel string, info Info, send bool) error {
	if name := p.name(rel); name != "" {
		hdr := header(tar.TypeDir, name+"/", info)
		p.parents = append(p.parents, hdr)
		defer func() {
			if n := len(p.parents); n > 0 && p.parents[n-1] == hdr {
				p.parents = p.parents[:n-1]
			}
		}()
		if send && !p.sel.RegularOnly {
			if err := p.write(); err != nil {
				return err
			}
		}
	}
	err := p.walker.each(ctx, dir, func(name string) error { return p.entry(ctx, dir, name, joinShown(rel, name)) })
	if removedWhileOpen(err) {
		return p.unreadable(rel, err)
	}
	return err
}

func (p *packer) entry(ctx context.Context, dir Dir, name, rel string) error {
	if p.pick != nil && !p.pick(rel) {
		return nil
	}
	send, descend := p.filter.judge(rel)
	if !send && !descend {
		return nil
	}
	file, there, err := p.look(dir, name, send)
	if file != nil {
		defer file.Close()
	}
	switch {
	case transient.Is(err):
		return p.unreadable(rel, err)
	case !send && !there.Mode.IsDir() && !errors.Is(err, ErrMount):
		return nil
	case err != nil:
		return p.unreadable(rel, err)
	}
	if _, err := copywork.ParseName(name); err != nil {
		return p.skip(rel, copywork.AsError(err))
	}
	if err := cmp.Or(p.meter.addEntry(p.name(rel)), p.checkRivals(rel, there.Mode)); err != nil {
		return err
	}
	p.matched = p.matched || send
	switch there.Mode.Type() {
	case 0:
		return p.file(ctx, dir, name, rel, there.Info, file)
	case fs.ModeDir:
		below, err := dir.OpenDir(name)
		if err != nil {
			return p.unreadable(rel, err)
		}
		defer below.Close()
		return p.directory(ctx, below, rel, there.Info, send)
	case fs.ModeSymlink:
		if p.sel.RegularOnly {
			return p.skip(rel, p.item.Volume.isSymlink(p.name(rel), there.target))
		}
		hdr := header(tar.TypeSymlink, p.name(rel), there.Info)
		hdr.Linkname = there.target
		return p.write(hdr)
	}
	return p.skip(rel, notRegular(p.name(rel), there.Mode))
}

// look describes an entry. Most are files to send, and opening one describes it too.
func (p *packer) look(dir Dir, name string, send bool) (Reader, found, error) {
	if send && p.tar != nil {
		if file, info, err := dir.Open(name); err == nil {
			return file, found{Info: info, exists: true}, nil
		}
	}
	there, err := lookIn(dir, name)
	if err == nil && !there.exists {
		err = fs.ErrNotExist
	}
	return nil, there, err
}

// file sends a regular file, which the caller may have opened.
func (p *packer) file(ctx context.Context, dir Dir, name, rel string, info Info, file Reader) (err error) {
	if first := p.earlierName(info); first != nil {
		hdr := header(tar.TypeLink, p.name(rel), info)
		hdr.Linkname = first.name
		p.count(first.size)
		p.job.advance(first.size)
		return p.write(hdr)
	}
	if p.tar == nil {
		p.count(info.Size)
		return nil
	}
	if file == nil {
		if file, info, err = dir.Open(name); err != nil {
			return p.unreadable(rel, err)
		}
		defer file.Close()
	}
	hdr := header(tar.TypeReg, p.name(rel), info)
	hdr.Size = info.Size
	if err := p.meter.addBytes(info.Size); err != nil {
		return copywork.AsError(err).Within("at " + hdr.Name)
	}
	if err := p.write(hdr); err != nil {
		return err
	}
	if err := sendContent(ctx, p.job, p.tar, file, info.Size); err != nil {
		return p.item.Volume.explain(hdr.Name, err)
	}
	p.count(info.Size)
	p.remember(hdr.Name, info)
	return nil
}

func (p *packer) count(size int64) {
	p.job.Receipt.Files++
	p.job.Receipt.Bytes += size
}

// write writes the parents that are still owed, then headers.
func (p *packer) write(headers ...*tar.Header) error {
	headers, p.parents = append(p.parents, headers...), p.parents[:0]
	if p.tar == nil {
		return nil
	}
	for _, hdr := range headers {
		if !utf8.ValidString(hdr.Name) || !utf8.ValidString(hdr.Linkname) {
			hdr.PAXRecords = map[string]string{"hdrcharset": "BINARY"} // or PAX promises UTF-8, and bsdtar fails
		}
		if err := p.tar.WriteHeader(hdr); err != nil {
			return err
		}
	}
	return nil
}

// header uses PAX, the one format that keeps times finer than a second.
func header(flag byte, name string, info Info) *tar.Header {
	return &tar.Header{
		Typeflag: flag, Name: name, Mode: int64(info.Mode.Perm()), ModTime: representable(info.ModTime),
		Uid: int(info.UID), Gid: int(info.GID), Format: tar.FormatPAX,
	}
}
