package source

import (
	"errors"
	"io/fs"
	"strings"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// layers reads a root filesystem that is not mounted from the directories of its overlay. It takes every
// directory for a merged one, because only CAP_SYS_ADMIN may read the attribute that marks an opaque one.
type layers struct {
	// dirs has the top layer first. It is empty unless the storage driver is overlay or overlay2.
	dirs []string
	// links remembers the answers of readlink, since many mounts share their first names.
	links map[copywork.Path]string
}

var errNoLayers = errors.New("the engine shows the root filesystem only while the container runs")

func layersOf(info *engine.Container) layers {
	data := info.GraphDriver.Data
	dirs := strings.FieldsFunc(data.UpperDir+":"+data.LowerDir, func(r rune) bool { return r == ':' })
	return layers{dirs: dirs, links: map[copywork.Path]string{}}
}

// read calls look on each layer from the top, until it returns something other than [fs.ErrNotExist].
func (l layers) read(look func(layer *guestfs.Dir) (string, error)) (text string, err error) {
	err = errNoLayers
	for _, dir := range l.dirs {
		layer, openErr := guestfs.OpenRoot(dir)
		if errors.Is(openErr, fs.ErrNotExist) || errors.Is(openErr, fs.ErrPermission) {
			return "", errNoLayers
		}
		if openErr != nil {
			return "", openErr
		}
		text, err = look(layer)
		_ = layer.Close()
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return text, err
}

// readlink returns the text of the symlink at path. It returns "" for anything else, and if there are no layers.
func (l layers) readlink(path copywork.Path) (string, error) {
	if target, known := l.links[path]; known {
		return target, nil
	}
	target, err := l.read(func(layer *guestfs.Dir) (string, error) {
		parent, err := openBelow(layer, path.Dir().Names())
		if err != nil {
			return "", err
		}
		defer parent.Close()
		return linkIn(parent, path.Base())
	})
	if err != nil && !isOutOfReach(err) && !errors.Is(err, errNoLayers) {
		return "", err
	}
	l.links[path] = target
	return target, nil
}
