package daemons

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestDevPrintsCommandsThatWorkAsPasted(t *testing.T) {
	t.Parallel()
	testkit.NeedProgram(t, "curl")
	bin, dir := testkit.TempDir(t), filepath.Join(testkit.TempDir(t), "it's a $dir")
	for _, name := range []string{"sluice", "sluice-hub"} {
		rig.Install(t, filepath.Join(rig.Bin(t), name), bin)
	}
	testkit.Must(t, os.Chmod(filepath.Dir(dir), 0o777))
	unprivileged := func(path string, args ...string) *rig.Process {
		cmd := rig.Command(path, []string{"PATH=/usr/bin:/bin"}, args...)
		if cmd.Dir = bin; os.Geteuid() == 0 {
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: rig.Nobody, Gid: rig.Nobody}
		}
		return rig.Launch(t, cmd)
	}
	// The second run takes up the first one's directory.
	for range 2 {
		dev := unprivileged(filepath.Join(bin, "sluice-hub"), "dev", "--dir", dir)
		testkit.Eventually(t, "dev is ready", func() bool {
			_, err := os.Stat(filepath.Join(dir, "client.toml"))
			return dev.Exited() || err == nil && strings.Contains(dev.Stdout(), "Ctrl-C")
		})
		pasted := regexp.MustCompile(`(?m)^  .*$`).FindAllString(dev.Stdout(), -1)
		if len(pasted) != 3 {
			t.Fatalf("dev printed:\n%s%s", dev.Stdout(), dev.Log())
		}
		if got := unprivileged(
			"/bin/sh",
			"-ec",
			strings.Join(pasted, "\n"),
		).Wait().
			OK().
			Stdout; got != testkit.ReadFile(
			t,
			filepath.Join(dir, "hello.txt"),
		) {
			t.Errorf("curl printed %q", got)
		}
		unprivileged(
			filepath.Join(bin, "sluice-hub"),
			"dev",
			"--dir",
			dir,
		).Wait().
			Fails(1, copywork.Conflict, "another sluice-hub dev")
		dev.Stop().OK()
		if _, err := os.Stat(filepath.Join(dir, "client.toml")); !errors.Is(err, fs.ErrNotExist) {
			t.Error("client.toml outlives the hub that it names")
		}
	}
}
