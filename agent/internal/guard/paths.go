package guard

import (
	"path/filepath"
	"slices"
	"strings"

	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// Within reports whether the clean, absolute path is dir or lies below dir.
func Within(dir, path string) bool {
	return dir == path || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Resolve follows the symlinks in every part of an absolute path that exists. It fails only with a transient error.
func Resolve(path string) (resolved string, err error) {
	resolved = "/"
	for name := range strings.SplitSeq(path, "/") {
		resolved, err = resolveName(resolved, name)
		if err != nil {
			return "", err
		}
	}
	return resolved, nil
}

// Spellings returns the forms that an absolute path takes while it is resolved: the path itself, the path with its
// first name resolved, the path with its first two names resolved, and so on. After a transient error, it returns
// that error with the spellings that it could find.
func Spellings(path string) (spellings []string, firstErr error) {
	resolved := "/"
	rest := path
	for {
		if spelling := filepath.Join(resolved, rest); !slices.Contains(spellings, spelling) {
			spellings = append(spellings, spelling)
		}
		if rest == "" {
			return spellings, firstErr
		}
		var name string
		var err error
		name, rest, _ = strings.Cut(rest, "/")
		resolved, err = resolveName(resolved, name)
		if firstErr == nil {
			firstErr = err
		}
	}
}

// resolveName returns where name leads from dir, which must have no symlink in it. A name that cannot be resolved
// is kept as it is.
func resolveName(dir, name string) (string, error) {
	path := filepath.Join(dir, name)
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path, transient.Only(err)
	}
	return resolved, nil
}

// OpenWithoutLinks opens a clean, absolute path of the host one name at a time, and follows no symlink. It is for
// paths in which a guest may have been able to replace a directory with a link.
func OpenWithoutLinks(path string) (*guestfs.Dir, error) {
	dir, err := guestfs.OpenRoot("/")
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := dir
		dir, err = parent.OpenChildRoot(name)
		_ = parent.Close()
	}
	return dir, err
}
