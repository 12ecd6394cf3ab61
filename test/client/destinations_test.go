package client

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestALocalDestinationThatLinksToADirectoryStaysALink(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Box, "outputs/f=F")
	for line, want := range map[string]string{
		"cp box:/outputs/f":             "real/f=F",
		"cp box:/outputs":               "real/outputs/f=F",
		"cp --replace box:/outputs/.":   "real/f=F",
		"sync --delete box:/outputs":    "real/f=F",
		"collect --replace --quiet box": "real/f=F",
	} {
		dir := testkit.TempDir(t)
		treetest.Plant(t, dir, "real/", "link->real")
		r.Sluice(append(strings.Fields(line), dir+"/link")...).OK()
		treetest.Holds(t, dir, "link->real", want)
	}
}

func TestAWriteFromAStreamKeepsTheDestinationsMode(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Box, "private/.env=old")
	modes := map[string]os.FileMode{"/private": 0o700, "/private/.env": 0o600}
	for path, mode := range modes {
		testkit.Must(t, os.Chmod(r.Box+path, mode))
	}

	env := client.Remote{Sandbox: "box", Path: "/private/.env"}
	_, err := r.Client(r.Config).WriteFile(t.Context(), env, strings.NewReader("new"), client.Options{})
	testkit.Must(t, err)
	unpack := r.Command("cp", "-", "box:/private")
	unpack.Stdin = bytes.NewReader(treetest.Tar(t, nil, "added=A"))
	rig.Run(t, unpack).OK()

	treetest.Holds(t, r.Box, "private/.env=new", "private/added=A")
	for path, mode := range modes {
		info, err := os.Stat(r.Box + path)
		testkit.Must(t, err)
		if info.Mode().Perm() != mode {
			t.Errorf("%s has the mode %v, not %v", path, info.Mode().Perm(), mode)
		}
	}
}
