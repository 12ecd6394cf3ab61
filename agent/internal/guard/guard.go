// Package guard knows the parts of a host that the agent never serves, whatever its config says. One slip in the
// config must not hand the host to everyone who has an API key.
//
// Start with [Guard.Check]. survey.go lists the protected paths, and paths.go resolves and opens paths of the host.
package guard

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// credentialNames may appear nowhere in a served path.
var credentialNames = []string{
	".ssh", ".aws", ".gnupg", ".kube", ".docker", ".azure",
	".password-store", ".netrc", ".git-credentials", ".pypirc", ".npmrc",
}

// Guard refuses the protected paths of one host. It does not change once it has been made.
type Guard struct {
	protected []protectedPath
	// inodes has the inode of each protected directory and of each directory above a protected path, so that the
	// guard recognises them behind a bind mount.
	inodes map[inode]protectedPath
	// surveyErr is the transient error that kept the survey from seeing every protected path. If it is set, every
	// check fails.
	surveyErr error
}

// protectedPath is a path that must not be served. Neither must any directory that contains it.
type protectedPath struct {
	path string
	// what describes the path in an error message.
	what string
	// allowsBelow reports whether a path below this one may be served. rel is relative to the protected path.
	allowsBelow func(rel string) bool
}

func allowAll(string) bool  { return true }
func allowNone(string) bool { return false }

type inode struct{ device, number uint64 }

// Err returns the transient error that kept the guard from surveying the host, if there was one.
func (g *Guard) Err() error { return g.surveyErr }

// WithSockets returns a guard that also refuses these sockets of container engines.
func (g *Guard) WithSockets(sockets []string) *Guard {
	for _, socket := range sockets {
		g = g.with(protectedPath{path: socket, what: engineSocket, allowsBelow: allowNone})
	}
	return g
}

// WithDataRoot returns a guard that also refuses a container engine's data root, except for the volumes in it.
func (g *Guard) WithDataRoot(dataRoot string) *Guard {
	return g.with(protectedPath{path: dataRoot, what: engineData, allowsBelow: isInVolume})
}

// WithKubeletDir returns a guard that also refuses the kubelet's directory, except for some volumes in it. The paths
// must have no symlink in them.
func (g *Guard) WithKubeletDir(dir string, volumes []string) *Guard {
	isVolume := func(rel string) bool { return slices.Contains(volumes, filepath.Join(dir, rel)) }
	return g.with(protectedPath{path: dir, what: "the kubelet's directory", allowsBelow: isVolume})
}

// with returns a copy of g that protects one more path.
func (g *Guard) with(p protectedPath) *Guard {
	extended := &Guard{protected: slices.Clone(g.protected), inodes: maps.Clone(g.inodes), surveyErr: g.surveyErr}
	extended.add(p)
	return extended
}

// add protects every spelling of a path, because whoever can replace a symlink on the way to a directory can
// replace the directory.
func (g *Guard) add(p protectedPath) {
	spellings, err := Spellings(p.path)
	g.noteShortage(err)
	for _, spelling := range spellings {
		p.path = spelling
		g.protected = append(g.protected, p)
		g.addInodes(p)
	}
}

func (g *Guard) addInodes(p protectedPath) {
	for dir := p.path; ; dir = filepath.Dir(dir) {
		key, err := inodeOf(dir)
		g.noteShortage(err)
		if _, known := g.inodes[key]; !known && key != (inode{}) {
			g.inodes[key] = p
		}
		if dir == "/" {
			return
		}
	}
}

// noteFailure keeps the first error that left the survey incomplete.
func (g *Guard) noteFailure(err error) {
	if err != nil && g.surveyErr == nil {
		g.surveyErr = copywork.AsError(err).Within("cannot find out which parts of this host must not be served")
	}
}

// noteShortage is like noteFailure, but only for a lack of descriptors or memory. If an I/O error counted too, any
// user could stop the agent with a failing FUSE mount in their home directory.
func (g *Guard) noteShortage(err error) {
	if transient.IsShortage(err) {
		g.noteFailure(err)
	}
}

// inodeOf returns the zero inode unless path is a directory. It fails only with a transient error.
func inodeOf(path string) (inode, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return inode{}, transient.Only(err)
	}
	st := info.Sys().(*syscall.Stat_t)
	return inode{device: st.Dev, number: st.Ino}, nil
}

// Check resolves the symlinks in an absolute path, and refuses the path if it must not be served.
func (g *Guard) Check(path string) (resolved string, err error) {
	resolved, err = Resolve(path)
	if err != nil {
		return "", err
	}
	if err := g.CheckResolved(resolved); err != nil {
		return resolved, err
	}
	key, err := inodeOf(resolved)
	if err != nil {
		return resolved, err
	}
	if err := g.checkInode(resolved, key); err != nil {
		return resolved, err
	}
	return resolved, CheckNames(path)
}

// CheckNames refuses a path that has the name of a credentials file or directory in it.
func CheckNames(path string) error {
	for name := range strings.SplitSeq(path, "/") {
		if slices.Contains(credentialNames, name) {
			return refuse(path, "has "+name+" in it, where credentials are kept")
		}
	}
	return nil
}

// CheckResolved judges a clean, absolute path by its text alone. The caller must open the path without following
// symlinks, and pass the open directory to [Guard.CheckInode].
func (g *Guard) CheckResolved(path string) error {
	if g.surveyErr != nil {
		return g.surveyErr
	}
	if err := CheckNames(path); err != nil {
		return err
	}
	for _, p := range g.protected {
		switch {
		case p.path == path:
			return refuse(path, "is "+p.what)
		case Within(path, p.path):
			return refuse(path, "contains "+p.path+", which is "+p.what)
		case Within(p.path, path) && !p.allowsBelow(strings.TrimPrefix(path[len(p.path):], "/")):
			return refuse(path, "is inside "+p.path+", which is "+p.what)
		}
	}
	return nil
}

// CheckInode refuses a directory that is protected or contains a protected path, wherever the directory is
// mounted. shownAs names the directory in the error.
func (g *Guard) CheckInode(shownAs string, info guestfs.Info) error {
	return g.checkInode(shownAs, inode{device: info.Device, number: info.Inode})
}

func (g *Guard) checkInode(shownAs string, key inode) error {
	p, known := g.inodes[key]
	if !known {
		return g.surveyErr
	}
	// Inode numbers are reused, so confirm that the protected path, or a directory above it, still has this number.
	for dir := p.path; ; dir = filepath.Dir(dir) {
		found, err := inodeOf(dir)
		switch {
		case err != nil:
			return err
		case found == key:
			return refuse(shownAs, "is a mount of, or above, "+p.path+", which is "+p.what)
		case dir == "/":
			return g.surveyErr
		}
	}
}

func refuse(path, why string) error {
	return copywork.Errorf(copywork.Forbidden, "the agent refuses to serve %s: it %s", path, why).
		WithRemedy("Keep sandboxes in a folder of their own, such as /srv/sandboxes.")
}
