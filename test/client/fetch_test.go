package client

import (
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestOneSetOfOptionsServesADetachedCopyAndItsFetch(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Box, "out/a.log=A", "out/b.log=B", "out/c.txt=C")
	c := r.Client(r.Config)
	opts := client.Options{Detach: true, Include: []string{"*.log"}, Exclude: []string{"b.*"}}
	detached, err := c.CopyOut(t.Context(), client.Remote{Sandbox: "box", Path: "/out"}, "", opts)
	testkit.Must(t, err)
	_, err = c.Fetch(t.Context(), detached.ID, r.Path("got"), opts)
	testkit.Must(t, err)
	treetest.Holds(t, r.Path("got"), "a.log=A")
}
