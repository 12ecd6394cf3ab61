// Package symlink works out where a guest's symlinks lead by reading them as text. The kernel never follows one,
// so the result is always a path inside the sandbox, whatever the links say.
package symlink

import (
	"strings"

	"example.com/sluice/copywork"
)

// maxLinks is the number of links that Linux follows in one path.
const maxLinks = 40

// Readlink returns the text of the symlink at path. It returns "" if path is anything else or does not exist.
// Resolve asks only about paths whose parents it has found not to be links.
type Readlink func(path copywork.Path) (target string, err error)

// Resolve returns the link-free path that path names for the guest. An absolute target starts at the sandbox's
// root, and ".." stops there. Names that do not exist are kept, as container engines keep them when they resolve
// a mount point.
//
// The guest may change its links at any time, so the caller must still open the result without following any.
func Resolve(path copywork.Path, readlink Readlink) (copywork.Path, error) {
	var resolved copywork.Path
	pending := strings.Split(path.String(), "/")
	followed := 0
	for len(pending) > 0 {
		part := pending[0]
		pending = pending[1:]
		if part == "" || part == "." {
			continue
		}
		if part == ".." {
			resolved = resolved.Dir()
			continue
		}
		name, err := copywork.ParseName(part)
		if err != nil {
			return copywork.Path{}, err
		}
		target, err := readlink(resolved.Join(name))
		if err != nil {
			return copywork.Path{}, err
		}
		if target == "" {
			resolved = resolved.Join(name)
			continue
		}
		followed++
		if followed > maxLinks {
			return copywork.Path{}, copywork.Errorf(copywork.Symlink, "%s leads through more than %d symlinks", path, maxLinks).
				WithRemedy("The links probably form a loop. Name the real path.")
		}
		if strings.HasPrefix(target, "/") {
			resolved = copywork.Path{}
		}
		pending = append(strings.Split(target, "/"), pending...)
	}
	return resolved, nil
}
