package api

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func modeOf(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Lstat(path)
	testkit.Must(t, err)
	return info.Mode()
}

func TestAnUploadWithoutAModeKeepsThatOfTheFile(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{Crashpoints: true})
	c := h.admin(t)
	path := filepath.Join(h.Box, "file")
	const route = "PUT /v1/sandboxes/box/file?path=/file"
	for name, upload := range map[string]func(){
		"small": func() { c.do(route, "new").is(200) },
		"large": func() { c.do(route, testkit.NoiseString(1, 1<<20)).is(200) },
		"ticket": func() {
			ticket := c.ticket("in", "/file")
			h.as(t, ticket.Token).do("PUT "+ticket.URL, "new").is(200)
		},
	} {
		for _, mode := range []fs.FileMode{0o755, 0o600, 0o444} {
			testkit.Must(t, os.RemoveAll(path))
			testkit.WriteFile(t, path, "old")
			testkit.Must(t, os.Chmod(path, mode|fs.ModeSetuid))
			upload()
			rig.Equal(t, name+": the mode", modeOf(t, path), mode)
		}
	}

	c.do(route+"&mode=0640", "new").is(200)
	rig.Equal(t, "a mode that was given", modeOf(t, path), 0o640)

	testkit.Must(t, errors.Join(os.Remove(path), os.Symlink("elsewhere", path)))
	c.do(route, "new").is(200)
	rig.Equal(t, "the mode of a file that replaces a link", modeOf(t, path), 0o644)

	h.Arm(t, "agent.staged")
	body, answer := c.begin(route)
	_, err := body.Write([]byte("newest"))
	testkit.Must(t, errors.Join(err, body.Close()))
	h.AwaitStep(t, "agent.staged")
	testkit.Must(t, os.Chmod(path, 0o700))
	h.Release("agent.staged")
	(<-answer).is(200)
	rig.Equal(t, "a mode that was set during the upload", modeOf(t, path), 0o700)
}
