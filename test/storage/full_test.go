package storage

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const smallDisk = 8 << 20

func mountSmall(t *testing.T, dir string) string {
	testkit.Must(t, os.MkdirAll(dir, 0o755))
	testkit.Mount(t, "tmpfs", dir, "tmpfs", 0, fmt.Sprint("mode=755,size=", smallDisk))
	return dir
}

// fill takes all the free space of dir's filesystem, until free is called.
func fill(t *testing.T, dir string) (free func()) {
	f, err := os.CreateTemp(dir, "filler")
	testkit.Must(t, err)
	testkit.Must(t, os.Remove(f.Name()))
	if _, err := io.CopyN(f, testkit.Noise(9), 2*smallDisk); err == nil {
		t.Fatal("the disk did not fill")
	}
	return func() { testkit.Must(t, f.Close()) }
}

func makeReadOnly(t *testing.T, dir string) (undo func()) {
	remount := func(flags uintptr) error { return unix.Mount("", dir, "", unix.MS_REMOUNT|flags, "") }
	// It is busy until the last copy's files are closed.
	testkit.Eventually(t, dir+" is read-only", func() bool { return remount(unix.MS_RDONLY) == nil })
	return func() { testkit.Must(t, remount(0)) }
}

func smallDisksRig(t *testing.T, limits string) *rig.Rig {
	hub := mountSmall(t, testkit.TempDir(t))
	mountSmall(t, filepath.Join(hub, "spool"))
	r := rig.Start(t, rig.Options{HubDir: hub, HubConfig: limits, AgentConfig: limits, NoAgent: true})
	r.Agent = r.EnrollIn("host", mountSmall(t, testkit.TempDir(t)), testkit.TempDir(t))
	r.Box = mountSmall(t, r.Agent.Sandbox("box"))
	r.Agent.Start()
	mountSmall(t, r.Path("local"))
	config := filepath.Join(hub, "client.toml")
	testkit.WriteFile(t, config, testkit.ReadFile(t, config)+limits)
	testkit.WriteFile(t, r.Path("new/file"), testkit.NoiseString(1, 1<<20))
	testkit.WriteFile(t, r.Path("inline"), testkit.NoiseString(2, 60<<10))
	testkit.WriteFile(t, filepath.Join(r.Box, "source/file"), testkit.NoiseString(3, 1<<20))
	return r
}

func TestAFullOrReadOnlyDiskHarmsNothingAndRecovers(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		r := smallDisksRig(t, "[limits]\nmin_free_bytes = 0\n")
		spool, local := filepath.Join(r.HubDir, "spool"), r.Path("local")
		fileIn, treeIn := []string{"cp", "new/file", "box:/old/file"}, []string{"cp", "new/.", "box:/old"}
		fileOut, treeOut := []string{"cp", "box:/source/file", "local/old/file"}, []string{"cp", "box:/source/.", "local/old"}
		for _, c := range []struct {
			disk, says string
			copies     [][]string
		}{
			{r.Box, "box:/old", [][]string{fileIn, treeIn}},
			{spool, "spool", [][]string{fileIn, treeIn, fileOut, treeOut}},
			{local, "local/old", [][]string{fileOut, treeOut}},
		} {
			for code, spoil := range map[copywork.Code]func(*testing.T, string) func(){copywork.NoSpace: fill,
				copywork.ReadOnly: makeReadOnly} {
				testkit.WriteFile(t, filepath.Join(r.Box, "old/file"), "old")
				testkit.WriteFile(t, filepath.Join(local, "old/file"), "old")
				guestBefore, localBefore := contents(t, r.Box), contents(t, local)
				mend := spoil(t, c.disk)
				for _, args := range c.copies {
					r.Sluice(args...).Fails(1, code, c.says)
				}
				testkit.Same(t, contents(t, r.Box), guestBefore)
				testkit.Same(t, contents(t, local), localBefore)
				mend()
				for _, args := range c.copies {
					r.Sluice(args...).OK()
				}
			}
		}
	})
}

// A database reuses its free pages, so some work may pass before the disk matters.
// Whatever is said of each must be true.
func TestAFullQueueOrStoreRefusesWorkAndRecovers(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		r := smallDisksRig(t, "")
		for dir, says := range map[string]string{r.Agent.StateDir: "queue", r.HubDir: "store"} {
			free, refused := fill(t, dir), false
			for i := 0; i < 100 && !refused; i++ {
				name := fmt.Sprint(says, i)
				copying := rig.Launch(t, r.Command("cp", "inline", "box:/"+name))
				// Work that took effect and cannot be recorded waits for space.
				testkit.Eventually(
					t,
					"the copy has ended or taken effect",
					func() bool { return copying.Exited() || rig.Exists(filepath.Join(r.Box, name)) },
				)
				if refused = !rig.Exists(filepath.Join(r.Box, name)); refused {
					copying.Wait().Fails(1, copywork.NoSpace, says)
				} else {
					defer func() { copying.Wait().OK() }()
				}
			}
			if free(); !refused {
				t.Errorf("a full %s refused nothing", says)
			}
			r.Sluice("cp", "inline", "box:/after-"+says).OK()
		}
	})
}

func TestFloorsRefuseWorkBeforeADiskIsFull(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		r := smallDisksRig(t, "[limits]\nmin_free_bytes = \"4MiB\"\n")
		testkit.WriteFile(t, r.Path("five"), testkit.NoiseString(4, 5<<20))
		testkit.WriteFile(t, r.Path("three"), testkit.NoiseString(5, 3<<20+1))
		r.Sluice("cp", "five", "box:/").Fails(1, copywork.NoSpace, "spool", "min_free_bytes")
		r.Sluice("cp", "three", "box:/").Fails(1, copywork.NoSpace, "box:/three", "min_free_bytes")
		testkit.WriteFile(t, r.Path("local/taken"), testkit.NoiseString(6, 3<<20+1))
		r.Sluice("cp", "box:/source", "local").Fails(1, copywork.NoSpace, "local/source", "min_free_bytes")
		r.Sluice("cp", "new/file", "box:/").OK()
	})
}

func TestAQuotaBoundsOneKeysShareOfTheSpool(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: "[limits]\nquota_bytes = \"3MiB\"\n", Crashpoints: true})
	testkit.WriteFile(t, r.Path("two"), testkit.NoiseString(1, 2<<20))
	other := r.NewKey("write")
	r.Agent.Sandbox("free")
	r.Arm(t, "agent.begun")
	id := r.Sluice("cp", "--detach", "two", "box:/").OK().Line()
	r.AwaitStep(t, "agent.begun")
	r.Sluice("cp", "two", "free:/").Fails(1, copywork.LimitExceeded, "quota_bytes")
	r.SluiceAs(other, "cp", "two", "free:/").OK()
	r.Release("agent.begun")
	r.Sluice("work", "wait", id).OK()
	r.Sluice("cp", "two", "free:/").OK()
}
