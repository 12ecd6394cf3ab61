package change

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/internal/fsync"
)

// unpacker writes a tar's entries into a staging directory.
type unpacker struct {
	*Staged
	archive Entries
	cursor  cursor
	links   mergedLinks
	special map[copywork.Path]fs.FileMode
	// skippedDir is the last directory that was skipped. What is in it goes with it.
	skippedDir *copywork.Path
	// rootClosed says that the staging directory is closed to all but the receiver.
	rootClosed bool
}

// errCollides marks a name that a Local filesystem takes for an earlier one.
// Sluice's own tars never hold a name twice.
var errCollides = errors.New("collides")

// errRepeated marks a name that a tar has twice while write protection is on. The protection remembers only one entry
// for each name, so it is ended first.
var errRepeated = errors.New("is repeated")

// firstEntry returns the first header that is not a sync's list of what to delete, or nil if there is none.
func (u *unpacker) firstEntry() (*tar.Header, error) {
	hdr, err := u.nextEntry()
	if hdr == nil || !u.isDeletionList(hdr) {
		return hdr, err
	}
	if err := u.checkLimits(hdr); err != nil {
		return nil, err
	}
	if err := u.receiveDeletions(u.archive, hdr.Size); err != nil {
		return nil, err
	}
	return u.nextEntry()
}

// nextEntry returns nil at the end of the tar.
func (u *unpacker) nextEntry() (*tar.Header, error) {
	hdr, err := u.archive.Next()
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return hdr, err
}

// unpack writes the entry first, and all after it, into root.
func (u *unpacker) unpack(ctx context.Context, root tree.Dir, first *tar.Header) error {
	u.cursor = cursor{root: openLevel{dir: root}, batcher: fsync.NewBatcher(u.plan.NoSync)}
	if !u.plan.NoSync {
		u.cursor.batcher.UseBulk(u.anchor, u.tempName())
	}
	err := u.explainTemp(u.prepareRoot())
	if err == nil {
		err = u.unpackEntries(ctx, first)
	}
	if closeErr := u.cursor.close(); err == nil && closeErr != nil {
		return u.v.Explain(u.v.Show(u.plan.Target), closeErr)
	}
	return err
}

func (u *unpacker) unpackEntries(ctx context.Context, hdr *tar.Header) (err error) {
	for hdr != nil {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := u.unpackEntry(ctx, hdr); err != nil {
			return err
		}
		if hdr, err = u.nextEntry(); err != nil {
			return err
		}
	}
	if err := u.links.removeOutward(ctx, u); err != nil {
		return err
	}
	return u.explainTemp(u.cursor.endProtection(ctx))
}

func (u *unpacker) unpackEntry(ctx context.Context, hdr *tar.Header) error {
	const typeVolumeLabel = 'V'
	if err := u.checkLimits(hdr); err != nil {
		return err
	}
	if hdr.Typeflag == tar.TypeXGlobalHeader || hdr.Typeflag == typeVolumeLabel {
		return nil
	}
	path, err := copywork.ParsePath(hdr.Name)
	if err != nil {
		return copywork.AsError(err).
			Within("in the tar").
			WithRemedy("Nothing was changed. Make the tar again without that entry.")
	}
	if hdr.Typeflag == tar.TypeReg && strings.HasSuffix(hdr.Name, "/") {
		hdr.Typeflag = tar.TypeDir // as v7 writes them
	}
	if !u.sync.accepts(path, hdr) {
		return nil
	}
	if u.skippedDir != nil && u.skippedDir.Contains(path) {
		return u.skip(path, copywork.Errorf(copywork.Conflict, "%s is in a directory that was skipped", tree.Relative(path)))
	}
	err = u.create(ctx, path, hdr)
	repeated := errors.Is(err, errRepeated)
	if repeated || err == nil && u.cursor.protection != nil && !u.cursor.protection.hasRoom() {
		err = u.explainTemp(u.cursor.endProtection(ctx))
	}
	if repeated && err == nil {
		err = u.create(ctx, path, hdr)
	}
	if why := u.skipReason(path, err); why != nil {
		u.skippedDir = &path
		return u.skip(path, why)
	}
	if errors.Is(err, copywork.NoSpace) { // the floor's refusal, which names no file
		return copywork.AsError(err).Within("at " + tree.Relative(path))
	}
	if err != nil {
		return u.v.Explain(tree.Relative(path), err)
	}
	return nil
}

// checkLimits holds an entry to the limits before anything is made of it.
func (u *unpacker) checkLimits(hdr *tar.Header) error {
	name := strings.TrimSuffix(strings.TrimPrefix(hdr.Name, "./"), "/")
	if err := u.meter.AddEntry(name); err != nil {
		return err
	}
	err := u.meter.AddBytes(max(hdr.Size, 0)) // a link or directory may claim any size
	if err == nil {
		err = u.meter.AddBytes(u.archive.ExcessHeaderBytes())
	}
	if err != nil {
		return copywork.AsError(err).Within("at " + name)
	}
	return nil
}

func (u *unpacker) skipReason(path copywork.Path, err error) *copywork.Error {
	switch {
	case errors.Is(err, errCollides):
		return copywork.Errorf(copywork.Conflict, "%s collides with another name on this filesystem", tree.Relative(path))
	case errors.Is(err, tree.ErrReserved):
		return u.v.Explain(tree.Relative(path), err)
	}
	return nil
}

func (u *unpacker) skip(path copywork.Path, why *copywork.Error) error {
	return u.job.Skip(u.placement.Strict, tree.Relative(path), why)
}

func (u *unpacker) create(ctx context.Context, path copywork.Path, hdr *tar.Header) error {
	const typeDumpDir = 'D' // a directory in a GNU incremental archive
	attr := tree.Attr{Mode: fs.FileMode(hdr.Mode).Perm(), ModTime: hdr.ModTime, Owner: u.plan.Owner}
	isDir := hdr.Typeflag == tar.TypeDir || hdr.Typeflag == typeDumpDir
	if path.IsRoot() {
		if !isDir {
			return codec.BadArchive("the tar has an entry named %q that is not a directory", hdr.Name)
		}
		u.top = attr
		return u.setRootAccess()
	}
	if err := u.floor.reserve(entryCost); err != nil {
		return err
	}
	dir, err := u.enter(path.Dir())
	if err != nil {
		return err
	}
	if u.sync.isDelta(hdr) {
		return u.createFromDelta(ctx, dir, path, hdr, attr)
	}
	switch hdr.Typeflag {
	case tar.TypeDir, typeDumpDir:
		return u.createDir(dir, path, attr)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return u.createFile(ctx, dir, path, attr)
	case tar.TypeSymlink:
		return u.createSymlink(dir, path, hdr.Linkname, attr)
	case tar.TypeLink:
		return u.createHardLink(dir, path, hdr.Linkname, attr)
	}
	return u.skipSpecial(path, hdr.FileInfo().Mode())
}

// skipSpecial remembers a few of the names, since bsdtar writes hard links to them.
func (u *unpacker) skipSpecial(path copywork.Path, mode fs.FileMode) error {
	const remembered = 1000
	if u.special == nil {
		u.special = map[copywork.Path]fs.FileMode{}
	}
	if len(u.special) < remembered {
		u.special[path] = mode
	}
	return u.skip(path, tree.NotRegularError(tree.Relative(path), mode|fs.ModeIrregular))
}

// createOrReplace runs create. If an earlier entry has the name, the later one wins.
func (u *unpacker) createOrReplace(dir tree.Dir, name string, create func() error) error {
	err := create()
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if u.v.Local {
		return errCollides
	}
	if u.cursor.protection != nil {
		return errRepeated
	}
	gone, err := removeAll(dir, name)
	if err != nil {
		return err
	}
	u.job.Receipt.Files -= gone.files
	u.job.Receipt.Bytes -= gone.bytes
	return create()
}

func (u *unpacker) createFile(ctx context.Context, dir tree.Dir, path copywork.Path, attr tree.Attr) error {
	name := path.Base().String()
	var w tree.Writer
	err := u.createOrReplace(dir, name, func() (err error) {
		w, err = u.cursor.createFile(name, attr)
		return err
	})
	if err != nil {
		return err
	}
	size, err := u.cloneOrWrite(ctx, w, u.archive, func(int64) error { return nil }) // the header was metered
	if err != nil {
		_ = w.Close()
		return err
	}
	u.job.Receipt.Files++
	u.job.Receipt.Bytes += size
	return u.cursor.finishFile(w, name, attr)
}
