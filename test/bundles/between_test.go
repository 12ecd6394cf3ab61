package bundles

import (
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func TestACopyBetweenSandboxes(t *testing.T) {
	s := start(t, rig.Options{})
	other := s.Enroll("other")
	far := other.Sandbox("far")
	other.Start()
	near := s.Agent.Sandbox("near")
	source := s.plantTree()
	s.Sluice("cp", "tree", "box@host:/").OK()

	// between runs a copy through a proxy, and checks that the bytes have not passed through it.
	api := proxy.Start(t, s.APIAddress())
	between := func(args ...string) rig.Result {
		t.Helper()
		cmd := s.Command(append([]string{"cp"}, args...)...)
		cmd.Env = append(cmd.Env, "SLUICE_URL=https://"+api.Addr)
		before := api.Bytes()
		result := rig.Run(t, cmd)
		if moved := api.Bytes() - before; moved > 32<<10 {
			t.Errorf("%q moved %d bytes through the client", args, moved)
		}
		return result
	}

	for sandbox, dir := range map[string]string{"near@host": near, "far@other": far} {
		between("box@host:/tree", sandbox+":/named").OK()
		testkit.Same(t, testkit.Snap(t, dir+"/named"), testkit.Snap(t, source))
		between("box@host:/tree/.", sandbox+":/named").OK()
		s.sameContents(dir+"/named", source)
		between("box@host:/tree/sub", "box@host:/tree/a", sandbox+":/several", "--exclude", "empty").OK()
		treetest.Holds(t, dir+"/several", "a=A", "sub/a-again=A", "sub/b=B", "sub/hollow/")
	}

	// A file that is small enough to travel with its receipt must not do so.
	small := testkit.NoiseString(2, 60<<10)
	testkit.WriteFile(t, s.Box+"/small", small)
	between("box@host:/small", "box@host:/dir/").OK()
	s.holds(s.Box+"/dir/small", small)

	staged := between("--detach", "box@host:/tree/large", "far@other:/detached").OK().Line()
	s.Sluice("work", "wait", staged).OK()
	s.holds(far+"/detached", large)

	once := between("--json", "--id", "once", "box@host:/tree/large", "far@other:/once").OK().Receipt()
	testkit.Must(t, os.Remove(far+"/once"))
	again := between("--json", "--id", "once", "box@host:/tree/large", "far@other:/once").OK().Receipt()
	if again.ID != once.ID || rig.Exists(far+"/once") {
		t.Error("a repeat with the same id copied again")
	}

	treetest.Plant(t, s.Box, "special/fifo|", "special/f=f")
	skipping := between("--json", "box@host:/special", "far@other:/").OK().Receipt()
	rig.Equal(t, "the skips", strings.Join(rig.Skips(skipping), " "), "fifo:not_regular")
	between("--strict", "box@host:/special", "far@other:/strict").Fails(1, copywork.NotRegular)
	between("box@host:/absent", "far@other:/").Fails(1, copywork.NotFound, "box:/absent")
	between("box@host:/tree", "nosuch@other:/").Fails(1, copywork.SandboxNotFound)
	between("box@host:/tree", "far@nosuch:/").Fails(1, copywork.SandboxNotFound)
	between("--keep", "1h", "box@host:/tree", "far@other:/").Fails(2, copywork.InvalidRequest, "--keep")
	s.SluiceAs(s.NewKey("read"), "cp", "box@host:/tree", "far@other:/").Fails(1, copywork.Forbidden, "write")
	s.SluiceAs(s.NewKey("write"), "cp", "box@host:/tree", "far@other:/").Fails(1, copywork.Forbidden, "read")

	// Whether it succeeded or failed, no copy leaves anything on the hub or in a cache.
	s.awaitEmptySpool()
	testkit.Eventually(
		t,
		"no bundle is left",
		func() bool { return s.Sluice("bundle", "ls", "--json").OK().Line() == "[]" },
	)
	treetest.Holds(t, s.cacheDir())
}
