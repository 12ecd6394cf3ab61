package runner

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/symlink"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// maxLookups bounds the names that one request's links can make the agent look up. Forty links can hold 80,000 names.
const maxLookups = 1024

// resolveRequest follows the symlinks in a request's paths by reading them as text. If keepsLastName is set, a link
// at the end of the request's path is the subject of the work, and is not followed.
func resolveRequest(v tree.Volume, req copywork.Request, keepsLastName bool) (*Resolution, error) {
	const doing = "follow the links in"
	r := &resolver{volume: v, within: req.Within}
	follow := r.follow
	if keepsLastName {
		follow = r.followParents
	}
	path, err := follow(req.Path)
	if err != nil {
		return nil, v.Wrap(doing, req.Path, err)
	}
	to, err := r.followDestination(req.To)
	if err != nil {
		return nil, v.Wrap(doing, req.To, err)
	}
	return &Resolution{Path: path, To: to, UserLinks: r.userLinks}, nil
}

// resolver follows the symlinks of one request.
type resolver struct {
	volume    tree.Volume
	userLinks []userLink
	lookups   int
	// deadEnd is a path below which nothing can be seen, if whyDeadEnd gives a reason. A resolved path may end there
	// or below, and the work then creates that path or explains the obstacle. It cannot leave again through "..".
	deadEnd    copywork.Path
	whyDeadEnd error
	// within has the request's path limits. backtracked says that a link inside them has ".." after a name.
	within      []copywork.Path
	backtracked bool
}

// follow follows every link in path.
func (r *resolver) follow(path copywork.Path) (copywork.Path, error) {
	r.whyDeadEnd = nil
	resolved, err := symlink.Resolve(path, r.readlink)
	if err != nil {
		return resolved, err
	}
	return resolved, r.checkDeadEnd(resolved)
}

// followParents follows every link in path but its last name.
func (r *resolver) followParents(path copywork.Path) (copywork.Path, error) {
	parent, err := r.follow(path.Dir())
	return parent.Join(path.Base()), err
}

// followDestination resolves the destination of a move. As with mv, the move goes into a directory to which the last
// name leads, and replaces any other link.
func (r *resolver) followDestination(path copywork.Path) (copywork.Path, error) {
	if path.IsRoot() {
		return path, nil
	}
	trial := *r
	resolved, err := trial.follow(path)
	if transient.Is(err) {
		return path, err
	}
	// Whether something outside the path limits is a directory must not decide the outcome. The move is refused.
	if len(r.within) > 0 && (err != nil || !isWithin(r.within, resolved)) {
		return resolved, err
	}
	// What is closed to the work may be a directory. The move goes there, and is refused with the reason.
	isClosed := errors.Is(trial.whyDeadEnd, copywork.MountBoundary) || errors.Is(trial.whyDeadEnd, fs.ErrPermission)
	if err == nil && (trial.whyDeadEnd == nil || isClosed) {
		*r = trial
		return resolved, nil
	}
	return r.followParents(path)
}

func (r *resolver) checkDeadEnd(path copywork.Path) error {
	if r.whyDeadEnd == nil || r.deadEnd.Contains(path) {
		return nil
	}
	return r.whyDeadEnd
}

// readlink is a [symlink.Readlink].
func (r *resolver) readlink(path copywork.Path) (string, error) {
	if r.whyDeadEnd != nil {
		return "", r.checkDeadEnd(path)
	}
	r.lookups++
	if r.lookups > maxLookups {
		return "", copywork.Errorf(copywork.LimitExceeded, "they lead through more than the limit of %d names", maxLookups).
			WithRemedy("Name the real path.")
	}
	if err := tree.CheckPath(r.volume.Limits, path.String()); err != nil {
		return "", err
	}
	// A caller who may write can make a link such as "/secret/../allowed", which works only if /secret is a directory.
	if r.backtracked && !isVisible(r.within, path) {
		return "", copywork.Errorf(copywork.Forbidden, "they lead through a place outside the key's paths")
	}
	target, err := r.lookUp(path)
	if isWithin(r.within, path) && backtracks(target) {
		r.backtracked = true
	}
	if err == nil || transient.Is(err) {
		return target, err
	}
	r.deadEnd = path
	r.whyDeadEnd = err
	return "", nil
}

// backtracks reports whether the text of a link has ".." after a name.
func backtracks(target string) bool {
	descended := false
	for part := range strings.SplitSeq(target, "/") {
		switch part {
		case "", ".":
		case "..":
			if descended {
				return true
			}
		default:
			descended = true
		}
	}
	return false
}

// lookUp returns the text of a link, or "" for a directory. It fails for anything else, and for a path that the owners
// of the links so far could not reach.
func (r *resolver) lookUp(path copywork.Path) (target string, err error) {
	v := r.volume
	if v.Root, err = (&ownerRule{links: r.userLinks}).restrict(v.Root); err != nil {
		return "", err
	}
	parent, err := v.OpenDir(path.Dir())
	if err != nil {
		return "", err
	}
	defer v.Release(parent)
	info, err := parent.Lstat(path.Base().String())
	switch {
	case err != nil:
	case info.Mode.Type() == fs.ModeSymlink:
		target, err = r.readOwnedLink(parent, path)
	case !info.Mode.IsDir():
		err = v.NotDirectoryError(v.Show(path), tree.Entry{Info: info})
	}
	if err != nil {
		return "", v.Explain(v.Show(path), err)
	}
	return target, nil
}

// readOwnedLink returns a link's text, and notes its owner. Both come from one inode. Otherwise a guest could show
// root's link to the first call, and its own link to the second.
func (r *resolver) readOwnedLink(parent tree.Dir, path copywork.Path) (string, error) {
	dir, err := handleOf(parent)
	if err != nil {
		return "", err
	}
	target, info, err := dir.ReadlinkInfo(path.Base().String())
	if errors.Is(err, syscall.EINVAL) {
		return "", fs.ErrNotExist // the guest has replaced the link by something else
	}
	if err != nil {
		return "", translate(err)
	}
	isKnown := slices.ContainsFunc(r.userLinks, func(link userLink) bool { return link.UID == info.UID })
	if info.UID != 0 && !isKnown {
		link := userLink{Path: path, UID: info.UID, Ambiguous: info.UID == overflowUID && dir.View().UIDs != nil}
		r.userLinks = append(slices.Clip(r.userLinks), link)
	}
	return target, nil
}
