package pin

import (
	"errors"
	"io/fs"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// layers reads a root filesystem that is not mounted, by looking into the directories of its overlay. It treats no
// directory as opaque, because reading the attribute that marks an opaque directory needs CAP_SYS_ADMIN.
type layers struct {
	// dirs has the top layer first. It is empty if the engine names no layers.
	dirs []string
	// links caches the results of readlink, since the destinations of many mounts start with the same names.
	links map[copywork.Path]string
}

func newLayers(dirs []string) layers {
	return layers{dirs: dirs, links: map[copywork.Path]string{}}
}

// read calls look on each layer from the top, until look returns something other than [fs.ErrNotExist].
func (l layers) read(look func(layer *guestfs.Dir) (string, error)) (text string, err error) {
	err = container.ErrNoLayers
	for _, dir := range l.dirs {
		layer, openErr := guestfs.OpenRoot(dir)
		if errors.Is(openErr, fs.ErrNotExist) || errors.Is(openErr, fs.ErrPermission) {
			return "", container.ErrNoLayers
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
		return readlinkIn(parent, path.Base())
	})
	if err != nil && !isOutOfReach(err) && !errors.Is(err, container.ErrNoLayers) {
		return "", err
	}
	l.links[path] = target
	return target, nil
}
