//go:build kubernetes

package kubernetes

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/rig"
)

// Each image has the guest program as /guest, and by default runs it until it is stopped.
const (
	// busyImage also has BusyBox, and the user "app", which is 1234:2345.
	busyImage = "localhost/busy:1"
	// bareImage has no shell.
	bareImage  = "localhost/bare:1"
	pauseImage = "localhost/pause:1"
)

func importImages(t testing.TB) {
	root := filepath.Join(rig.ScratchDir(), "image")
	conformance.BuildGuest(t, root+"/guest")
	importImage(t, root, bareImage, pauseImage)
	rig.InstallBusyBox(t, root)
	testkit.WriteFile(t, root+"/etc/passwd", "root:x:0:0::/:/bin/sh\napp:x:1234:2345::/:/bin/sh\n")
	testkit.WriteFile(t, root+"/etc/group", "root:x:0:\nstaff:x:50:\n")
	treetest.Plant(t, root, "srv/", "tmp/", "run/", "var/run->../run")
	testkit.Must(t, os.Chmod(root+"/tmp", 0o777))
	importImage(t, root, busyImage)
}

// importImage makes an image of one layer from a directory.
func importImage(t testing.TB, root string, names ...string) {
	dir, err := os.MkdirTemp(rig.ScratchDir(), "archive")
	testkit.Must(t, err)
	rig.Run(t, exec.Command("tar", "-C", root, "-cf", dir+"/layer.tar", ".")).OK()
	const config = `{"os": "linux", "architecture": %q, "config": {"Cmd": ["/guest", "idle"], "Env": ["PATH=/bin"]},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`
	digest := sha256.Sum256([]byte(testkit.ReadFile(t, dir+"/layer.tar")))
	testkit.WriteFile(t, dir+"/config.json", fmt.Sprintf(config, runtime.GOARCH, digest))
	tags, err := json.Marshal(names)
	testkit.Must(t, err)
	const manifest = `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": %s}]`
	testkit.WriteFile(t, dir+"/manifest.json", fmt.Sprintf(manifest, tags))
	rig.Run(t, exec.Command("tar", "-C", dir, "-cf", dir+".tar", "manifest.json", "config.json", "layer.tar")).OK()
	rig.Run(t, ctr("images", "import", dir+".tar")).OK()
}
