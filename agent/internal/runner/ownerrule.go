package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
)

// userLink is a followed symlink that a user other than the guest's root owns.
type userLink struct {
	// Path is zero for a link outside the request's path limits, which no error may describe.
	Path copywork.Path `json:"path"`
	UID  uint32        `json:"uid"`
	// Ambiguous says that UID also stands for every user whom the guest's namespace does not map. The link's owner is
	// then taken to own nothing.
	Ambiguous bool `json:"ambiguous,omitempty"`
}

// overflowUID is what a user namespace shows for a user that it does not map.
const overflowUID = 65534

func (l userLink) owns(info tree.Info) bool { return info.UID == l.UID && !l.Ambiguous }

// describe starts a sentence about the link's owner.
func (l userLink) describe() string {
	if l.Path.IsRoot() {
		return "a symlink on the way belongs to a user"
	}
	return fmt.Sprintf("the symlink %s belongs to user %d,", l.Path, l.UID)
}

// These are the permission bits of one class of users.
const (
	mayRead   fs.FileMode = 4
	mayWrite  fs.FileMode = 2
	maySearch fs.FileMode = 1
)

// may reports whether the mode of info grants bits to the link's owner. The agent cannot know a user's groups, so on
// another user's file both the group and all others must have the bits.
func (l userLink) may(bits fs.FileMode, info tree.Info) bool {
	granted := info.Mode & (info.Mode >> 3)
	if l.owns(info) {
		granted = info.Mode >> 6
	}
	return granted&bits == bits
}

// ownerRule keeps a guest's user from borrowing the agent's privileges with a symlink. A work that has followed such
// links may do only what each of their owners could do:
//
//   - It passes only through directories that the user may search.
//   - It opens only files that the user may read, and walks only directories that the user may read and search.
//   - It adds a name only to a directory that the user may write, and overwrites only a file that the user may write.
//   - It replaces, moves or removes an entry only if the user also owns the entry or its directory, as if every
//     directory were sticky.
//   - It merges into, replaces, moves or removes a tree only if the user owns every directory in that tree.
//
// [restrictedDir] applies the rule to each file and directory after opening it, so a guest gains nothing by swapping
// names. [ownerRule.checkPlan] applies it beforehand as well, so that a change is refused whole.
type ownerRule struct {
	links []userLink
	// trees has the paths at and below which the work reads or changes whole directories.
	trees []string
	// changes says that the work changes files, and keepsExisting is that of its handler.
	changes, keepsExisting bool
	// made holds the [inode] of each directory that the work has made. The rule does not apply inside those.
	made sync.Map
}

// newOwnerRule returns the rule for a request whose paths are resolved.
func newOwnerRule(h handler, req copywork.Request, res *Resolution) *ownerRule {
	rule := &ownerRule{changes: Stages(req.Kind), keepsExisting: h.keepsExisting}
	if res != nil {
		rule.links = res.UserLinks
	}
	for _, path := range h.reachOf(req) {
		rule.addTree(path)
	}
	return rule
}

// addTree says that the work may act on all of a directory at path. No other goroutine may be using the rule.
func (o *ownerRule) addTree(path copywork.Path) {
	if len(o.links) > 0 && !o.keepsExisting {
		o.trees = append(o.trees, path.String())
	}
}

// require fails unless allows holds for the owner of every link. The error says that the owner may not verb at.
func (o *ownerRule) require(verb, at string, allows func(userLink) bool) error {
	for _, link := range o.links {
		if !allows(link) {
			return copywork.Errorf(copywork.PermissionDenied, "%s who may not %s %s", link.describe(), verb, at).
				WithRemedy("A link that root does not own leads only where its owner could go. " +
					"If you mean that place, name its real path.")
		}
	}
	return nil
}

func (o *ownerRule) requireBits(verb, at string, bits fs.FileMode, info tree.Info) error {
	return o.require(verb, at, func(link userLink) bool { return link.may(bits, info) })
}

func (o *ownerRule) requireOwner(at string, info tree.Info) error {
	return o.require("change another user's directory", at, func(link userLink) bool { return link.owns(info) })
}

// checkPlan refuses a plan that the rule would stop halfway. v is restricted by the rule. removes says that the plan
// takes names away, and does not only write.
func (o *ownerRule) checkPlan(ctx context.Context, v tree.Volume, plan change.Plan, removes bool) error {
	if len(o.links) == 0 {
		return nil
	}
	paths := []copywork.Path{plan.Target}
	if !plan.Source.IsRoot() {
		paths = append(paths, plan.Source)
	}
	for _, path := range paths {
		if err := o.checkChange(ctx, v, path, removes); err != nil {
			return v.Wrap("change", path, err)
		}
	}
	return nil
}

func (o *ownerRule) checkChange(ctx context.Context, v tree.Volume, path copywork.Path, removes bool) error {
	there, err := v.Lookup(path)
	switch {
	case err != nil:
	case there.Mode.IsDir() && !o.keepsExisting:
		owners := treeCheck{rule: o, limits: v.Limits, removes: removes}
		err = v.WithDir(path, func(dir tree.Dir) error { return owners.check(ctx, dir, path.String()) })
	case there.Exists && there.Mode.IsRegular() && !removes:
		err = o.requireBits("write", path.String(), mayWrite, there.Info)
	}
	if keepsItsName := there.Mode.IsDir() && !removes; err != nil || keepsItsName {
		return err
	}
	parent, reached, err := v.Descend(path.Dir())
	if err != nil {
		return err
	}
	defer v.Release(parent)
	if restricted, ok := parent.(*restrictedDir); ok {
		return restricted.checkChange(path.Names()[len(reached.Names())].String())
	}
	return nil
}

// treeCheck looks for a directory that a link's owner does not own.
type treeCheck struct {
	rule   *ownerRule
	limits tree.Limits
	// removes says that the whole tree goes. A merge never enters a staging name, but a removal does, and a guest can
	// give such a name to any directory.
	removes bool
}

func (c treeCheck) check(ctx context.Context, dir tree.Dir, at string) error {
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	if err := cmp.Or(c.rule.requireOwner(at, info), tree.CheckPath(c.limits, at)); err != nil {
		return err
	}
	for name, err := range dir.Names() {
		if err == nil && (c.removes || !isStaging(name)) {
			err = c.checkEntry(ctx, dir, name, strings.TrimSuffix(at, "/")+"/"+name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c treeCheck) checkEntry(ctx context.Context, parent tree.Dir, name, at string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	dir, err := parent.OpenDir(name)
	if transient.Is(err) || errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err != nil {
		return nil // the entry is not a directory that a change could enter
	}
	defer dir.Close()
	return c.check(ctx, dir, at)
}
