package dirsync

import (
	"io/fs"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/filter"
	"example.com/sluice/internal/tree/internal/record"
)

// Rules says how two indexes are compared.
type Rules struct {
	// Selection is the one with which both were made.
	Selection copywork.Selection
	Sync      copywork.Sync
	// Update keeps a file of the destination that is newer than the source's entry of that name.
	Update bool
	// DryRun lists every change in the receipt.
	DryRun bool
	// GuardLinks skips the links that could lead out of the destination.
	GuardLinks bool
	// Windows says that the destination keeps only a read-only bit and tenths of a
	// microsecond, and takes names that differ in case for one.
	Windows bool
	// Matched, if set, is shared by the comparisons of a sync out that repeats.
	Matched Matched
}

// Diff is what makes a destination match a source.
type Diff struct {
	// Receipt has the counts that a sync would end with, and what the source's index skipped.
	Receipt copywork.Receipt

	rules     Rules
	filter    filter.Filter
	src, dst  *Index
	wanted    int
	deletions []byte // records; see pruner

	candidates []candidate
	deltas     map[string]plannedDelta
}

// decision is what a diff has decided to do with a node.
type decision uint8

const (
	ignored decision = iota
	unchanged
	wanted       // in the source: it is to be sent
	toDelete     // in the destination: it is to go
	hasDeletions // in the destination: a directory that stays, with something to delete below it
)

// Compare returns the difference between two indexes, which it modifies. Whatever src claims, nothing that the patterns
// exclude from dst is written or deleted.
func Compare(src, dst *Index, rules Rules) (*Diff, error) {
	f, err := filter.New(rules.Selection)
	switch {
	case err != nil:
		return nil, err
	case src.top.Kind != record.Dir:
		return nil, record.ErrMalformed
	case f.HasIncludes() && !src.matched && !rules.Selection.AllowEmpty:
		return nil, filter.NoMatchError(rules.Selection)
	}
	d := &Diff{rules: rules, filter: f, src: src, dst: dst}
	if rules.DryRun {
		d.Receipt.Changes = []copywork.Change{}
	}
	if err := d.applyGitRules(); err != nil {
		return nil, err
	}
	if err := d.compareChildren(&src.top, &dst.top, ""); err != nil {
		return nil, err
	}
	if d.Receipt.Deleted > 0 {
		d.deletions = record.AppendEnd(
			appendDeletions(record.Append(nil, 0, record.Record{Kind: record.Passage}), &dst.top, 1),
		)
	}
	return d, nil
}

// Empty reports whether the destination matches already.
func (d *Diff) Empty() bool {
	return d.wanted == 0 && d.deletions == nil && d.dst.top.Kind == record.Dir
}

// compareChildren compares two directories. dst is nil if there is none.
func (d *Diff) compareChildren(src, dst *node, prefix string) error {
	for i := range src.children {
		from := &src.children[i]
		if err := d.compareEntry(from, dst.child(from.Name), tree.Join(prefix, from.Name)); err != nil {
			return err
		}
	}
	if dst == nil || !d.rules.Sync.Delete {
		return nil
	}
	has := d.nameTest(src)
	for i := range dst.children {
		if extra := &dst.children[i]; !has(extra.Name) {
			d.markForDeletion(extra, tree.Join(prefix, extra.Name))
		}
	}
	return nil
}

// nameTest returns a function that reports whether the source has a name, which keeps the destination's entry of that
// name from being deleted. A name that was skipped counts too.
func (d *Diff) nameTest(src *node) func(string) bool {
	if !d.rules.Windows {
		return func(name string) bool {
			c := src.child(name)
			return c != nil && c.Kind != record.Excluded
		}
	}
	folded := map[string]bool{}
	for _, c := range src.children {
		folded[strings.ToUpper(c.Name)] = true
	}
	return func(name string) bool { return folded[strings.ToUpper(name)] }
}

func (d *Diff) compareEntry(src, dst *node, rel string) error {
	if dst == nil || !dst.Kind.Selected() {
		d.reapplyFilter(src, rel)
	}
	if why := d.skipReason(src, rel); why != nil {
		return d.skip(rel, why)
	}
	switch {
	case src.Kind == record.Excluded:
		return nil
	case dst == nil || dst.Kind == record.Vanished:
		dst = nil
	case dst.Kind >= record.Excluded && !src.containsSelected():
		return nil
	case dst.Kind == record.Mount:
		return tree.Volume{}.Explain(rel, tree.ErrMount).
			Within("in the destination").
			WithRemedy("Nothing was changed. Exclude it.")
	case dst.Kind >= record.Excluded:
		return d.skip(rel, d.excludedInDestination(rel))
	case d.keepsNewer(src, dst) && src.Kind.IsDir():
		return d.skip(rel, copywork.Errorf(copywork.Conflict, "the directory %s would take the place of a newer file", rel))
	case d.keepsNewer(src, dst):
		return nil
	}
	if src.Kind.IsDir() {
		return d.compareDir(src, dst, rel)
	}
	if d.same(src, dst) {
		src.decision = unchanged
		return nil
	}
	d.markWanted(src, dst, rel)
	d.noteCandidate(src, dst, rel)
	if dst != nil && dst.Kind.IsDir() {
		return d.markObstacle(dst, rel)
	}
	return nil
}

func (d *Diff) excludedInDestination(rel string) *copywork.Error {
	by := "the patterns"
	if d.rules.Selection.GitIgnore {
		by = "the patterns or git's rules"
	}
	return copywork.Errorf(copywork.Conflict, "%s would take the place of a file that %s leave out", rel, by)
}

// keepsNewer reports whether dst is a file that stays because it is newer than src.
func (d *Diff) keepsNewer(src, dst *node) bool {
	return d.rules.Update && dst.Kind == record.File && d.compareTimes(dst, src) > 0
}

// compareTimes compares two modification times as finely as the destination keeps them.
func (d *Diff) compareTimes(a, b *node) int {
	tick := d.dst.timeResolution
	if d.rules.Windows {
		tick = max(tick, 100*time.Nanosecond)
	}
	return a.ModTime.Truncate(tick).Compare(b.ModTime.Truncate(tick))
}

// reapplyFilter applies the patterns where the destination's own index has not.
func (d *Diff) reapplyFilter(src *node, rel string) {
	switch send, descend := d.filter.Match(rel); {
	case send || !src.Kind.Selected() && descend:
	case descend && src.Kind.IsDir():
		src.Kind = record.Passage
	default:
		src.Kind = record.Excluded
	}
}

func (n *node) containsSelected() bool {
	for i := range n.children {
		if n.children[i].containsSelected() {
			return true
		}
	}
	return n.Kind.Selected()
}

// skipReason says why an entry of the source is skipped, if it is.
func (d *Diff) skipReason(src *node, rel string) *copywork.Error {
	switch src.Kind {
	case record.Special:
		return tree.NotRegularError(rel, src.Mode|fs.ModeIrregular)
	case record.Mount:
		return tree.Volume{}.Explain(rel, tree.ErrMount)
	case record.Vanished:
		return vanished(rel)
	case record.BadName:
		return copywork.Errorf(copywork.InvalidPath, "%q is not a name that Sluice can copy", rel)
	case record.Link:
		path, _ := copywork.ParsePath(rel)
		if d.rules.GuardLinks && tree.CouldLeave(path, src.Text) { // its names were checked
			return tree.OutwardLinkError(path, src.Text)
		}
	}
	return nil
}

func vanished(rel string) *copywork.Error {
	return copywork.Errorf(copywork.NotFound, "%s was removed or replaced during the sync", rel)
}

func (d *Diff) skip(rel string, why *copywork.Error) error {
	return tree.Job{Receipt: &d.Receipt}.Skip(d.rules.Selection.Strict, rel, why)
}

// compareDir sends a directory if it differs, or if anything is sent into it, since that changes its time.
// If entries are only deleted from it, the list of what to delete gives it its time. So a sync that only deletes
// has nothing to stage, and works on a full disk.
func (d *Diff) compareDir(src, dst *node, rel string) error {
	var namesake *node
	if dst != nil && dst.Kind.IsDir() {
		namesake = dst
	}
	if src.Kind == record.Dir && !d.same(src, dst) {
		d.markWanted(src, dst, rel)
	}
	sends, deletes := d.wanted, d.Receipt.Deleted
	err := d.compareChildren(src, namesake, rel)
	losesEntries := d.Receipt.Deleted > deletes
	onlyLosesEntries := losesEntries && d.wanted == sends && (src.Kind != record.Dir || src.Mode == dst.Mode)
	if losesEntries {
		dst.decision = hasDeletions
		if src.Kind == record.Dir { // else the patterns leave it out
			dst.Mode = src.Mode
			dst.ModTime = src.ModTime
		}
	}
	switch {
	case src.decision == wanted && onlyLosesEntries:
		src.decision = unchanged
		d.wanted--
	case src.decision == wanted:
	case d.wanted > sends:
		src.decision = wanted
		d.wanted++
	case namesake != nil:
		src.decision = unchanged
	}
	return err
}

func (d *Diff) same(src, dst *node) bool {
	if dst == nil || src.Kind != dst.Kind || src.Size != dst.Size || src.Text != dst.Text {
		return false
	}
	modeBits := fs.ModePerm
	if d.rules.Windows {
		modeBits = 0o200
	}
	switch {
	case src.Kind != record.Link && (src.Mode^dst.Mode)&modeBits != 0:
		return false
	case d.rules.Sync.Checksum:
		return src.Kind != record.File || src.Text != ""
	}
	return d.compareTimes(src, dst) == 0
}

func (d *Diff) markWanted(src, dst *node, rel string) {
	src.decision = wanted
	d.wanted++
	if src.Kind == record.File {
		d.Receipt.Files++
		d.Receipt.Bytes += src.Size
	}
	if dst == nil {
		d.listChange(copywork.ActionAdd, src, rel)
	} else {
		d.listChange(copywork.ActionUpdate, src, rel)
	}
}

var entryTypes = map[record.Kind]copywork.EntryType{
	record.File:    copywork.TypeFile,
	record.Link:    copywork.TypeSymlink,
	record.Special: copywork.TypeSpecial,
	record.Dir:     copywork.TypeDir,
}

func (d *Diff) listChange(action copywork.Action, n *node, rel string) {
	if d.rules.DryRun {
		d.Receipt.Changes = append(
			d.Receipt.Changes,
			copywork.Change{Action: action, Path: rel, Type: entryTypes[n.Kind], Size: n.Size},
		)
	}
}

// markForDeletion marks for deletion what the patterns select at and below n, and reports whether that is all.
func (d *Diff) markForDeletion(n *node, rel string) bool {
	before := d.Receipt.Deleted
	if d.markChildrenForDeletion(n, rel) && n.Kind.Selected() {
		n.decision = toDelete
		d.Receipt.Deleted++
		d.listChange(copywork.ActionDelete, n, rel)
	} else if d.Receipt.Deleted > before {
		n.decision = hasDeletions
	}
	return n.decision == toDelete
}

func (d *Diff) markChildrenForDeletion(n *node, rel string) bool {
	all := true
	for i := range n.children {
		all = d.markForDeletion(&n.children[i], tree.Join(rel, n.children[i].Name)) && all
	}
	return all
}

// markObstacle empties a directory whose place a file or link is to take.
func (d *Diff) markObstacle(dir *node, rel string) error {
	const problem = "%s is a directory in the destination but not in the source, and "
	switch {
	case len(dir.children) == 0:
		return nil
	case !d.rules.Sync.Delete:
		return copywork.Errorf(copywork.IsADirectory, problem+"is not empty", rel).
			WithRemedy("Nothing was changed. --delete replaces it with all that is in it.")
	case !d.markChildrenForDeletion(dir, rel):
		return copywork.Errorf(copywork.IsADirectory, problem+"holds a mount or an excluded path", rel).
			WithRemedy("Nothing was changed. Remove it, or exclude it.")
	}
	dir.Kind = record.Obstacle
	dir.decision = toDelete
	return nil
}

func appendDeletions(out []byte, dir *node, depth int) []byte {
	for i := range dir.children {
		n := &dir.children[i]
		if n.decision == ignored {
			continue
		}
		r := record.Record{Name: n.Name, Kind: n.Kind, Mode: n.Mode, ModTime: n.ModTime, Inode: n.Inode}
		if n.decision == hasDeletions {
			r.Kind = record.Passage
		}
		out = appendDeletions(record.Append(out, depth, r), n, depth+1)
	}
	return out
}
