package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

// MountImage mounts a new filesystem on a loop device.
func MountImage(t *testing.T, filesystem string) string {
	image, dir := filepath.Join(testkit.TempDir(t), "image"), testkit.TempDir(t)
	testkit.WriteFile(t, image, "")
	testkit.Must(t, os.Truncate(image, 320<<20)) // The file is sparse, and XFS refuses to be smaller.
	Run(t, exec.Command(testkit.NeedProgram(t, "mkfs."+filesystem), "-q", image)).OK()
	if result := Run(t, exec.Command("mount", "-o", "loop", image, dir)); result.Exit != 0 {
		testkit.Lacks(t, "it needs a loop device and "+filesystem+": "+result.Stderr)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

// FreeBytes returns the free space of a filesystem, once all that was written to it has been given its blocks.
func FreeBytes(t *testing.T, dir string) int64 {
	directory, err := os.Open(dir)
	testkit.Must(t, err)
	defer directory.Close()
	testkit.Must(t, unix.Syncfs(int(directory.Fd())))
	var stat unix.Statfs_t
	testkit.Must(t, unix.Statfs(dir, &stat))
	return int64(stat.Bfree) * stat.Frsize
}
