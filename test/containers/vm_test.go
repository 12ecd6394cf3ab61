//go:build containers

package containers

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

func TestAnAgentInsideAVM(t *testing.T) {
	t.Parallel()
	rig.NeedNamespaces(t)
	qemu := testkit.NeedProgram(t, "qemu-system-x86_64")
	kernels, _ := filepath.Glob("/boot/vmlinuz-*-cloud-amd64")
	if len(kernels) == 0 || runtime.GOARCH != "amd64" {
		testkit.Lacks(t, "it needs an amd64 machine with Debian's linux-image-cloud-amd64")
	}
	s := fixture{Rig: rig.Start(t, rig.Options{NoAgent: true})}
	root := s.Path("initramfs")
	// QEMU's user network shows the loopback of the tests' namespace as 10.0.2.2.
	hub := fmt.Sprintf("hub = %q\n", strings.Replace(s.Link, "127.0.0.1", "10.0.2.2", 1))
	testkit.WriteFile(t, root+"/etc/sluice/agent.toml", hub+manual.Block(t, "docs/operating/containers.md", "token_file"))
	testkit.WriteFile(t, root+"/etc/sluice/token", s.Sluice("token", "create", "--ephemeral").OK().Stdout)
	vm := rig.Launch(
		t,
		rig.Command(qemu, nil, "-accel", "tcg", "-m", "512", "-nodefaults", "-display", "none", "-serial", "stdio",
			"-no-reboot", "-nic", "user,model=virtio-net-pci", "-kernel", kernels[0], "-initrd", initramfs(t, root, kernels[0]),
			"-append", "console=ttyS0 quiet panic=-1 rootfstype=tmpfs"),
	)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(tail(vm.Stdout()), vm.Log())
		}
	})
	// Emulation is slow, so each sign of life has its own patience.
	for _, sign := range []string{"enrolled", "linked to the hub"} {
		testkit.Eventually(t, "the VM says "+sign, func() bool { return vm.Exited() || strings.Contains(vm.Stdout(), sign) })
	}

	testkit.WriteFile(t, s.Path("words.txt"), "pear\napple\n")
	rig.Run(t, s.Script(manual.Block(t, "docs/operating/containers.md", "vm@vm-1"))).OK()
	testkit.Eventually(t, "the job is done", func() bool { return s.Sluice("stat", "vm:/outputs/sorted.txt").Exit == 0 })
	rig.Equal(t, "the skips", strings.Join(s.skips("collect", "vm", "results"), " "), "link:symlink")
	treetest.Holds(t, s.Path("results"), "sorted.txt=apple\npear\n")
	s.Sluice("cat", "vm:/outputs/link/token").Fails(1, copywork.Symlink)
	s.Sluice("exec", "vm", "--", "true").Fails(ownFailure, copywork.Unsupported)
}

// initramfs adds BusyBox, the agent and the network's modules to root, and packs it.
func initramfs(t *testing.T, root, kernel string) string {
	treetest.Plant(t, root, "proc/", "dev/", "modules/")
	rig.InstallBusyBox(t, root)
	files := map[string]string{"testdata/init": "/init", rig.Bin(t) + "/sluice-agent": "/bin/sluice-agent"}
	version := strings.TrimPrefix(filepath.Base(kernel), "vmlinuz-")
	needed := rig.Run(t, exec.Command(testkit.NeedProgram(t, "modprobe"), "--set-version", version, "--show-depends",
		"--all", "virtio_pci", "virtio_net")).
		OK()
	for i, word := range slices.DeleteFunc(strings.Fields(needed.Stdout),
		func(word string) bool { return !strings.Contains(word, ".ko") }) {
		files[word] = cmp.Or(files[word], fmt.Sprintf("/modules/%02d.ko", i))
	}
	for from, to := range files {
		rig.Run(t, exec.Command("install", from, root+to)).OK()
	}
	rig.Run(t, exec.Command("sh", "-ec", `cd "$0"; find . | busybox cpio -o -H newc >"$0.cpio"`, root)).OK()
	return root + ".cpio"
}
