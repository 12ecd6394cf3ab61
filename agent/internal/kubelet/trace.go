package kubelet

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/proc"
)

// This file follows bind mounts back to where they come from. Names would not do: the author of a pod chooses the names
// of its volumes, and can give a hostPath the name of another volume.

// location is where a directory lies on its filesystem, whichever mounts show it.
type location struct {
	major, minor int
	path         string
}

// below returns the path from l to inner, if inner is l or lies below it.
func (l location) below(inner location) (rel string, isBelow bool) {
	if l.major != inner.major || l.minor != inner.minor || !guard.Within(l.path, inner.path) {
		return "", false
	}
	return strings.TrimPrefix(inner.path[len(l.path):], "/"), true
}

func rootOf(m *proc.Mount) location { return location{major: m.Major, minor: m.Minor, path: m.Root} }

// mountTable has the mounts that the agent sees.
type mountTable proc.MountTable

func (p *Pod) mounts() (mountTable, error) {
	if p.table != nil {
		return p.table, nil
	}
	self, err := proc.Open(os.Getpid())
	if err != nil {
		return nil, err
	}
	defer self.Close()
	table, err := self.Mounts()
	if err != nil {
		return nil, err
	}
	p.table = mountTable(table)
	return p.table, nil
}

// locate returns the location of a path that has no symlink in it, and whether the path is a mount point.
func (t mountTable) locate(path string) (found location, isMountPoint bool) {
	longest := ""
	for _, m := range t {
		if guard.Within(m.Mountpoint, path) && len(m.Mountpoint) >= len(longest) {
			longest = m.Mountpoint
			found = rootOf(m)
			found.path = filepath.Join(m.Root, path[len(m.Mountpoint):])
		}
	}
	return found, longest == path
}

// pathsTo returns the paths at which the agent sees a location, apart from those below dir.
func (t mountTable) pathsTo(target location, dir string) (paths []string) {
	for _, m := range t {
		rel, shows := rootOf(m).below(target)
		if path := filepath.Join(m.Mountpoint, rel); shows && !guard.Within(dir, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func isMountPoint(path string) (bool, error) {
	mounted, err := mountinfo.Mounted(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return mounted, err
}

const errKubeletDir = Closed("is a mount of the kubelet's own directory, which has every pod's credentials")

// checkOutsideKubelet refuses a location that is in the kubelet's directory or holds it, or is in one of the tmpfs in
// which the kubelet keeps secrets.
func (p *Pod) checkOutsideKubelet(table mountTable, at location) error {
	root, _ := table.locate(p.root)
	_, isInside := root.below(at)
	_, isAbove := at.below(root)
	isInSecret := slices.ContainsFunc(table, func(m *proc.Mount) bool {
		_, shows := rootOf(m).below(at)
		return shows && m.FSType == "tmpfs" && m.Root == "/" && guard.Within(p.root, m.Mountpoint)
	})
	if isInside || isAbove || isInSecret {
		return errKubeletDir
	}
	return nil
}

func (p *Pod) identifyHostPath(path string) (Volume, error) {
	resolved, err := guard.Resolve(path)
	if err != nil {
		return Volume{}, err
	}
	if guard.Within(p.root, resolved) {
		return Volume{}, errKubeletDir
	}
	table, err := p.mounts()
	if err != nil {
		return Volume{}, err
	}
	at, _ := table.locate(resolved)
	return Volume{Dir: path}, p.checkOutsideKubelet(table, at)
}

// findOrigins looks for the host's directories behind a persistent volume, which can be a bind mount of any of them.
func (p *Pod) findOrigins(v *Volume) error {
	table, err := p.mounts()
	if err != nil {
		return err
	}
	at, _ := table.locate(v.Dir)
	v.Origins = table.pathsTo(at, p.root)
	// An agent in a pod sees few of the host's mounts. On the host's root filesystem, the location is also the path.
	if v.kind == local && len(v.Origins) == 0 && at.path != "/" {
		v.Origins = []string{at.path}
	}
	if v.kind == local {
		return p.checkOutsideKubelet(table, at)
	}
	return nil
}

// traceSubpath finds the volume of which the kubelet has bound a part to path. name is what the kubelet calls that
// volume.
func (p *Pod) traceSubpath(path, name string) (Volume, error) {
	table, err := p.mounts()
	if err != nil {
		return Volume{}, err
	}
	at, isMounted := table.locate(path)
	if !isMounted {
		return Volume{}, ErrRemoved
	}
	kinds, err := os.ReadDir(p.join("volumes"))
	if err != nil {
		return Volume{}, err
	}
	for _, kind := range kinds {
		dir := p.join("volumes", kind.Name(), name)
		if kind.Name() == csi {
			dir += "/mount"
		}
		top, _ := table.locate(dir)
		if subpath, isBelow := top.below(at); isBelow {
			volume, err := p.identifyVolume(kind.Name(), name)
			volume.Subpath = subpath
			return volume, err
		}
	}
	// The kubelet has no directory for a hostPath.
	if err := p.checkOutsideKubelet(table, at); err != nil {
		return Volume{}, err
	}
	origins := table.pathsTo(at, p.root)
	if len(origins) == 0 {
		return Volume{}, Closed("is a subPath of a directory that the agent does not see")
	}
	return Volume{Dir: origins[0], Origins: origins}, nil
}
