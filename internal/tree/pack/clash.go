package pack

import (
	"cmp"
	"io/fs"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// checkTypeClash refuses a file where an earlier source has a directory, and the reverse. In a tar the later entry
// would win, and a whole tree could be lost without notice.
func (p *packer) checkTypeClash(rel string, mode fs.FileMode) error {
	if len(p.earlierSources) == 0 || !isSendable(mode) {
		return nil
	}
	name := p.name(rel)
	for _, earlier := range p.earlierSources {
		path, there, err := p.findInEarlier(earlier, name)
		if err != nil {
			return err
		}
		if there.Exists && there.Mode.IsDir() != mode.IsDir() {
			return copywork.AsError(earlier.Volume.CheckFits(earlier.Volume.Show(path), there, mode.IsDir())).
				Within("two sources have " + name).
				WithRemedy("Nothing was changed. Exclude it, or copy them to different directories.")
		}
	}
	return nil
}

// findInEarlier finds what an earlier source may have sent under a name.
func (p *packer) findInEarlier(earlier Item, name string) (path copywork.Path, there tree.Entry, err error) {
	below := name
	if top := earlier.Name.String(); top != "" {
		var first string
		first, below, _ = strings.Cut(name, "/")
		if first != top {
			return path, tree.Entry{}, nil
		}
	}
	path, err = copywork.ParsePath(earlier.Path.String() + "/" + below)
	if err == nil {
		there, err = earlier.Volume.Lookup(path)
	}
	if transient.Is(err) {
		return path, tree.Entry{}, err
	}
	send, descend := p.filter.Match(cmp.Or(below, name))
	if err != nil || !isSendable(there.Mode) || !send && (!there.Mode.IsDir() || !descend && below != "") {
		return path, tree.Entry{}, nil //nolint:nilerr // what cannot be looked at was not sent
	}
	return path, there, nil
}

func isSendable(mode fs.FileMode) bool { return mode.Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 }
