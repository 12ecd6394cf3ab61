// Package kubelet tells what kind of volume a pod's mount is. CRI gives only a path on the host for each mount, so the
// kind has to be read from the kubelet's own directory. A mount stays closed unless its kind is positively identified,
// and is one that holds the user's data.
//
// Start with [Pod.Identify].
package kubelet

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/internal/transient"
)

// Pod is the directory in which the kubelet keeps the volumes of one pod. It is for one work, and not for concurrent
// use.
type Pod struct {
	// spellings has the forms that the kubelet's directory takes as its symlinks are resolved. root is the last of them.
	spellings []string
	root      string
	dir       string
	table     mountTable
}

// OpenPod returns nil if the kubelet whose directory is root has no pod with this uid.
func OpenPod(root, uid string) (*Pod, error) {
	spellings, err := guard.Spellings(root)
	if err != nil {
		return nil, err
	}
	p := &Pod{spellings: spellings, root: spellings[len(spellings)-1]}
	p.dir = filepath.Join(p.root, "pods", uid)
	if exists, err := exists(p.dir); !exists {
		return nil, err
	}
	return p, nil
}

// KubeletDir returns the kubelet's directory, with no symlink in its path.
func (p *Pod) KubeletDir() string { return p.root }

func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Volume is a mount that may be entered.
type Volume struct {
	// Name is that of the pod's volume or of its persistent volume. It is empty for a hostPath.
	Name string
	// Dir is the volume on the host, and Subpath is the part of it that is mounted.
	Dir, Subpath string
	// Origins has the host's own directories that the kubelet has bound to Dir. The guard must allow them too.
	Origins []string

	kind string
}

// Closed is the reason why a mount is never entered. It completes a sentence whose subject is the mount.
type Closed string

func (c Closed) Error() string { return string(c) }

// These are the kinds of volume that hold a user's data, as the kubelet names their directories.
const (
	emptyDir = "kubernetes.io~empty-dir"
	csi      = "kubernetes.io~csi"
	local    = "kubernetes.io~local-volume"
)

var dataKinds = []string{emptyDir, csi, local, "kubernetes.io~nfs", "kubernetes.io~iscsi", "kubernetes.io~fc"}

// ErrRemoved says that a volume is of a kind that may be entered, but is not there.
var ErrRemoved = errors.New("is a volume that the kubelet has removed or unmounted")

// Identify describes the mount that has this path on the host. It fails with [Closed] or [ErrRemoved] if the mount may
// not be entered.
func (p *Pod) Identify(hostPath string) (Volume, error) {
	if !filepath.IsAbs(hostPath) {
		return Volume{}, Closed("is a mount for which the runtime names no directory of the host")
	}
	names, isOwn := p.namesInPod(filepath.Clean(hostPath))
	switch {
	case !isOwn:
		return p.identifyHostPath(hostPath)
	case len(names) >= 3 && names[0] == "volumes":
		volume, err := p.identifyVolume(names[1], names[2])
		if err == nil && volume.Dir != p.join(names...) {
			err = errUnknown
		}
		return volume, err
	case len(names) == 4 && names[0] == "volume-subpaths":
		return p.traceSubpath(p.join(names...), names[1])
	}
	return Volume{}, Closed("is a file that the kubelet supplies")
}

const errUnknown = Closed("is a mount of a kind that the agent cannot identify")

func (p *Pod) join(names ...string) string { return filepath.Join(p.dir, filepath.Join(names...)) }

// namesInPod returns the names that lead from the pod's directory to path, if the path is written as below it.
func (p *Pod) namesInPod(path string) (names []string, isOwn bool) {
	for _, root := range p.spellings {
		if rest, isOwn := strings.CutPrefix(path, root+strings.TrimPrefix(p.dir, p.root)+"/"); isOwn {
			return strings.Split(rest, "/"), true
		}
	}
	return nil, false
}

func (p *Pod) identifyVolume(kind, name string) (Volume, error) {
	if !slices.Contains(dataKinds, kind) {
		_, kindName, _ := strings.Cut(kind, "~")
		return Volume{}, Closed("is a volume of the kind " + kindName + ", which may hold credentials")
	}
	volume := Volume{Name: name, Dir: p.join("volumes", kind, name), kind: kind}
	if kind == csi {
		if err := checkPersistent(volume.Dir); err != nil {
			return Volume{}, err
		}
		volume.Dir += "/mount"
	}
	if err := p.CheckPresent(volume); err != nil {
		return Volume{}, err
	}
	if kind == emptyDir {
		return volume, nil
	}
	return volume, p.findOrigins(&volume)
}

// checkPersistent refuses a CSI volume that was written into the pod's spec. Secret stores deliver their secrets so.
func checkPersistent(dir string) error {
	text, err := os.ReadFile(dir + "/vol_data.json")
	if errors.Is(err, fs.ErrNotExist) {
		return ErrRemoved
	}
	if transient.Is(err) {
		return err
	}
	var record struct {
		Mode string `json:"volumeLifecycleMode"`
	}
	switch {
	case err != nil || json.Unmarshal(text, &record) != nil || record.Mode == "":
		return errUnknown
	case record.Mode != "Persistent":
		return Closed("is an inline CSI volume, which may hold credentials")
	}
	return nil
}

// CheckPresent fails with [ErrRemoved] once the kubelet has begun to remove a volume. What is then left at the volume's
// path is a part of its files, or an empty directory that no container sees.
func (p *Pod) CheckPresent(v Volume) error {
	present := true
	var err error
	switch v.kind {
	case "":
	case emptyDir:
		// The kubelet removes this marker before it removes any file.
		present, err = exists(p.join("plugins", emptyDir, v.Name, "ready"))
	default:
		present, err = isMountPoint(v.Dir)
	}
	if err == nil && !present {
		return ErrRemoved
	}
	return err
}

// ErrHidden says that the agent does not see the node's own directory at a volume's path.
var ErrHidden = errors.New("is a directory of the node that the agent does not see")

// CheckVisible fails with [ErrHidden] unless the agent sees the same directory at a volume's path as the node's first
// process does. An agent in a pod may have another there, such as one that only leads to a mount of its own.
func CheckVisible(v Volume) error {
	path, err := guard.Resolve(v.Dir)
	if err != nil {
		return err
	}
	ofNode, nodeErr := os.Stat("/proc/1/root" + path)
	own, ownErr := os.Stat(path)
	switch err := errors.Join(nodeErr, ownErr); {
	case transient.Is(err):
		return err
	case errors.Is(nodeErr, fs.ErrPermission): // An agent without CAP_SYS_PTRACE is told so when it opens a container.
		return nil
	case err != nil || !os.SameFile(ofNode, own):
		return ErrHidden
	}
	return nil
}
