package source

import (
	"cmp"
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
	".ssh", ".aws", ".gnupg", ".kube", ".docker", ".azure", ".password-store", ".netrc", ".git-credentials", ".pypirc", ".npmrc",
}

// Guard knows the parts of a host that are never served, whatever the config
// says: one slip there must not hand the host to every holder of a key.
type Guard struct {
	places []place
	// inodes has every place and all that contain one, to know them behind a bind mount.
	inodes map[inode]place
	// incomplete is the transient error that kept the survey from seeing every place. Every check fails with it.
	incomplete error
}

// place is refused, and so is anything that contains it.
type place struct {
	path, what string
	// spares reports whether a path below the place, given relative to it, may be served.
	spares func(rel string) bool
}

const engineSocket, engineData = "a container engine's socket", "a container engine's data"

type inode struct{ device, number uint64 }

func sparesAll(string) bool  { return true }
func sparesNone(string) bool { return false }

// NewGuard surveys this host. own lists the agent's state directory and config file.
func NewGuard(own ...string) *Guard { return host("/").survey(own...) }

func (h host) survey(own ...string) *Guard {
	g := &Guard{inodes: map[inode]place{}}
	add := func(what string, spares func(string) bool, paths ...string) {
		for _, path := range paths {
			if path != "" {
				g.add(place{filepath.Join(string(h), path), what, spares})
			}
		}
	}
	add("the root directory", sparesAll, "/")
	add("a system directory", sparesNone, "/etc", "/boot", "/proc", "/sys")
	add("a system directory", func(rel string) bool { return strings.HasPrefix(rel, "shm/") }, "/dev")
	homes, homesErr := h.homes()
	sockets, socketsErr := h.engineSockets()
	roots, rootsErr := h.engineRoots(homes)
	g.noteFailure(cmp.Or(homesErr, socketsErr, rootsErr))
	add("a home directory", sparesAll, homes...)
	add("where home directories are made", sparesAll, "/home")
	add(engineSocket, sparesNone, sockets...)
	add(engineData, isInVolume, roots...)
	for _, path := range own {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			g.add(place{abs, "the agent's own state or config", sparesNone})
		}
	}
	return g
}

func (g *Guard) noteFailure(err error) {
	if err != nil && g.incomplete == nil {
		g.incomplete = copywork.AsError(err).Within("cannot find out which parts of this host must not be served")
	}
}

// Err returns the transient error that kept the guard from surveying the host, if there was one.
func (g *Guard) Err() error { return g.incomplete }

// WithSockets returns a guard that also refuses these sockets of container engines.
func (g *Guard) WithSockets(sockets []string) *Guard {
	for _, socket := range sockets {
		g = g.with(place{socket, engineSocket, sparesNone})
	}
	return g
}

// with returns a copy of g that refuses one more place.
func (g *Guard) with(p place) *Guard {
	more := &Guard{places: slices.Clone(g.places), inodes: maps.Clone(g.inodes), incomplete: g.incomplete}
	more.add(p)
	return more
}

// add records every spelling of a place, since a link on the way to it is a way
// to replace it.
func (g *Guard) add(p place) {
	all, err := spell(p.path)
	g.noteShortage(err)
	for _, p.path = range all {
		g.places = append(g.places, p)
		g.addInodes(p)
	}
}

// noteShortage overlooks an I/O error, with which any user's FUSE mount in their home could stop the agent.
func (g *Guard) noteShortage(err error) {
	if transient.IsShortage(err) {
		g.noteFailure(err)
	}
}

// spell returns an absolute path with the links resolved in its first name, then in its first two, and so on.
// With a transient error, it returns the spellings that it could find.
func spell(path string) (all []string, err error) {
	done, rest := "/", path
	for {
		if spelled := filepath.Join(done, rest); !slices.Contains(all, spelled) {
			all = append(all, spelled)
		}
		if rest == "" {
			return all, err
		}
		var name string
		var stepErr error
		name, rest, _ = strings.Cut(rest, "/")
		done, stepErr = step(done, name)
		err = cmp.Or(err, stepErr)
	}
}

// spellings is spell for a path that [Guard.Check] has just resolved.
func spellings(path string) []string {
	all, _ := spell(path)
	return all
}

func (g *Guard) addInodes(p place) {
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

// inodeOf returns the zero inode unless path is a directory. It fails only with a transient error.
func inodeOf(path string) (inode, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return inode{}, ifTransient(err)
	}
	st := info.Sys().(*syscall.Stat_t)
	return inode{st.Dev, st.Ino}, nil
}

// Check resolves the absolute path of a source, and refuses it if it must not
// be served.
func (g *Guard) Check(path string) (resolved string, err error) {
	if resolved, err = resolve(path); err != nil {
		return "", err
	}
	key, err := inodeOf(resolved)
	return resolved, cmp.Or(g.checkPath(resolved), err, g.checkKey(resolved, key), checkNames(path))
}

// resolve follows the links in every part of an absolute path that exists. It fails only with a transient error.
func resolve(path string) (done string, err error) {
	done = "/"
	for name := range strings.SplitSeq(path, "/") {
		if done, err = step(done, name); err != nil {
			return "", err
		}
	}
	return done, nil
}

// step returns where name leads from dir, which has no link in it.
func step(dir, name string) (string, error) {
	path := filepath.Join(dir, name)
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path, ifTransient(err)
	}
	return resolved, nil
}

func (g *Guard) checkSandbox(path string, info guestfs.Info) error {
	return cmp.Or(g.checkPath(path), g.checkInode(path, info))
}

func checkNames(path string) error {
	for name := range strings.SplitSeq(path, "/") {
		if slices.Contains(credentialNames, name) {
			return refuse(path, "has "+name+" in it, where credentials are kept")
		}
	}
	return nil
}

func (g *Guard) checkPath(path string) error {
	if err := cmp.Or(g.incomplete, checkNames(path)); err != nil {
		return err
	}
	for _, p := range g.places {
		switch {
		case p.path == path:
			return refuse(path, "is "+p.what)
		case within(path, p.path):
			return refuse(path, "contains "+p.path+", which is "+p.what)
		case within(p.path, path) && !p.spares(strings.TrimPrefix(path[len(p.path):], "/")):
			return refuse(path, "is inside "+p.path+", which is "+p.what)
		}
	}
	return nil
}

// checkInode knows a place, or what contains one, under whatever name it is shown.
func (g *Guard) checkInode(shown string, info guestfs.Info) error {
	return g.checkKey(shown, inode{info.Device, info.Inode})
}

func (g *Guard) checkKey(path string, key inode) error {
	p, known := g.inodes[key]
	if !known {
		return g.incomplete
	}
	// Inode numbers are reused, so see that the place, or a directory above it, still has this one.
	for dir := p.path; ; dir = filepath.Dir(dir) {
		found, err := inodeOf(dir)
		switch {
		case err != nil:
			return err
		case found == key:
			return refuse(path, "is a mount of, or above, "+p.path+", which is "+p.what)
		case dir == "/":
			return g.incomplete
		}
	}
}

func refuse(path, why string) error {
	return copywork.Errorf(copywork.Forbidden, "the agent refuses to serve %s: it %s", path, why).
		WithRemedy("Keep sandboxes in a folder of their own, such as /srv/sandboxes.")
}
