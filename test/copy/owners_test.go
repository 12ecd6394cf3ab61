package copy

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestOwners(t *testing.T) {
	testkit.NeedRoot(t)
	w := start(t, rig.Options{})
	layout := []string{"d/script=#!", "d/link->script", "d/s/twin=>d/script"}
	w.run("files belong to the sandbox's user", func(s site) {
		treetest.Plant(s, s.local, layout...)
		s.must(os.Chown(s.guest, 1000, 2000))
		s.inward().cp("d new/parents/d").OK()
		s.inward().cp("d/script other/script").OK()
		s.unpack(treetest.Tar(s, nil, "un/listed/a=A"), "/").OK()
		s.ownedBy(s.guest, 1000, 2000)
		s.outward().cp("new back").OK()
		s.ownedBy(s.local, 0, 0)
	})
	w.bothWays("--owner keeps the mode, and leaves what exists", func(t trip) {
		treetest.Plant(t, t.src, layout...)
		t.must(os.Chmod(filepath.Join(t.src, "d/script"), 0o755))
		t.cp("d/. ", "--owner", "12:34").OK()
		t.cp("d/script s/new/script", "--owner", "12:34").OK()
		t.hasMode(0o755, t.dst, "script")
		t.hasMode(0o755, t.dst, "s/new/script")
		for _, name := range []string{"script", "link", "s"} {
			t.ownedBy(filepath.Join(t.dst, name), 12, 34)
		}
		if t.stat(t.dst).Uid != 0 {
			t.Error("the destination changed owners")
		}
	})
}

const nobody = 65534

// giveAway makes trees the ordinary user's. A test that is not root is that user.
func giveAway(t testing.TB, roots ...string) {
	if os.Geteuid() != 0 {
		return
	}
	for _, root := range roots {
		for name := range testkit.Snap(t, root) {
			testkit.Must(t, os.Lchown(filepath.Join(root, name), nobody, nobody))
		}
	}
}

// startUnprivileged runs the agent and the client as an ordinary user.
func startUnprivileged(t *testing.T) world {
	w := start(t, rig.Options{NoAgent: true})
	// That user may not be able to reach the checkout, or the admin's config.
	home := testkit.TempDir(t)
	for _, path := range []string{filepath.Join(rig.Bin(t), "sluice"), filepath.Join(rig.Bin(t), "sluice-agent"), filepath.Join(w.HubDir, "client.toml")} {
		rig.Install(t, path, home)
	}
	w.prepare = func(cmd *exec.Cmd) {
		if os.Geteuid() == 0 {
			cmd.Path, cmd.Env = filepath.Join(home, filepath.Base(cmd.Path)), append(cmd.Env, "SLUICE_CONFIG="+filepath.Join(home, "client.toml"))
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
	}
	w.Agent = w.Enroll("host", testkit.TempDir(t), testkit.TempDir(t))
	giveAway(t, w.Agent.StateDir)
	cmd := w.Agent.Command()
	w.prepare(cmd)
	w.Agent.Launch(cmd)
	w.Agent.AwaitLog("linked to the hub")
	return w
}

func TestWithoutRoot(t *testing.T) {
	w := startUnprivileged(t)
	w.bothWays("read-only directories, again and again", func(t trip) {
		source := filepath.Join(t.src, "d")
		plantVariety(t, source)
		t.must(os.Chmod(source, 0o555))
		giveAway(t, t.src, t.dst)
		for _, again := range [][]string{{"d "}, {"d "}, {"d ", "--replace"}} {
			t.skipped(t.cp(again[0], again[1:]...))
			t.arrived("d")
		}
		t.cp("d/. d").OK()
		t.hasMode(0o555, t.dst, "d")
		t.cp("d new/parents/d").OK()
		t.cp("d/. new").OK()
		testkit.Same(t, testkit.Snap(t, filepath.Join(t.dst, "new/parents/d")), testkit.Snap(t, source))
		testkit.Same(t, testkit.Snap(t, filepath.Join(t.dst, "new/locked")), testkit.Snap(t, filepath.Join(source, "locked")))
	})
	w.bothWays("a directory that is read-only no longer", func(t trip) {
		treetest.Plant(t, t.src, "d/a=new")
		treetest.Plant(t, t.dst, "d/a=old")
		t.must(os.Chmod(filepath.Join(t.dst, "d"), 0o555))
		giveAway(t, t.src, t.dst)
		t.cp("d/. d").Fails(1, copywork.PermissionDenied)
		t.cp("d ").OK()
		t.arrived("d")
	})
	w.bothWays("another owner is refused, not feigned", func(t trip) {
		treetest.Plant(t, t.src, "f=F", "d/a=A", "empty/")
		giveAway(t, t.src, t.dst)
		for _, name := range []string{"f", "d", "empty"} {
			t.cp(name+" new/x", "--owner", "12:34").Fails(1, copywork.PermissionDenied, "12:34", "CAP_CHOWN")
		}
		treetest.Holds(t, t.dst)
	})
	w.run("a sandbox of another user", func(s site) {
		testkit.NeedRoot(s)
		treetest.Plant(s, s.local, "f=F")
		s.must(os.Chmod(s.guest, 0o777))
		s.inward().cp("f f").Fails(1, copywork.PermissionDenied, "0:0", "--owner")
		treetest.Holds(s, s.guest)
		s.inward().cp("f f", "--owner", "65534:65534").OK()
	})
	w.bothWays("--include enters no directory that it cannot match in", func(t trip) {
		treetest.Plant(t, t.src, "d/src/a=A", "d/closed/b=B")
		giveAway(t, t.src, t.dst)
		t.must(os.Chmod(filepath.Join(t.src, "d/closed"), 0))
		t.cp("d d", "--include", "src/*").OK()
		treetest.Holds(t, t.dst, "d/src/a=A")
	})
	w.run("a file in a directory that cannot be listed", func(s site) {
		treetest.Plant(s, s.local, "closed/a=A", "closed/b=B")
		giveAway(s, s.guest, s.local)
		s.must(os.Chmod(filepath.Join(s.local, "closed"), 0o111))
		s.inward().cp("closed/a one").OK()
		s.inward().cp("closed/a closed/b two").OK()
		treetest.Plant(s, s.local, "other/a/deep=")
		s.inward().cp("closed/a other/. none", "--include", "**/absent").Fails(1, copywork.NotFound)
		s.inward().cp("closed/a closed all").Fails(1, copywork.PermissionDenied)
		treetest.Holds(s, s.guest, "one=A", "two/a=A", "two/b=B")
	})
	w.run("what cannot be removed is not hidden", func(s site) {
		testkit.NeedRoot(s)
		treetest.Plant(s, s.guest, "d/theirs/a=A")
		giveAway(s, s.guest)
		s.must(os.Chown(s.guest+"/d/theirs", 0, 0))
		r := s.sluice("rm", "-r", "--json", s.box+":/d").Fails(1, copywork.Partial, "permission denied", "1 files", "/unremoved-").Receipt()
		treetest.Holds(s, s.guest, "unremoved-"+r.ID+"/theirs/a=A")
	})
	w.run("what cannot be read fails cp and is skipped by collect", func(s site) {
		treetest.Plant(s, s.guest, "outputs/a=A", "outputs/closed/b=B", "outputs/secret=S")
		giveAway(s, s.guest, s.local)
		s.must(os.Chmod(filepath.Join(s.guest, "outputs/closed"), 0))
		s.must(os.Chmod(filepath.Join(s.guest, "outputs/secret"), 0))
		s.outward().cp("outputs got").Fails(1, copywork.PermissionDenied, "closed")
		treetest.Holds(s, s.local)
		s.skipped(s.sluice("collect", "--json", s.box, "got"), "closed:permission_denied", "secret:permission_denied")
		treetest.Holds(s, s.local, "got/a=A")
	})
}
