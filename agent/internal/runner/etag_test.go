package runner

import (
	"os"
	"strings"
	"testing"

	"example.com/sluice/guestfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/etag"
)

// Since Linux 6.13, the usual filesystems give a finer time to a write that follows a stat. ramfs still has the coarse
// clock that all filesystems have on earlier kernels.
func TestTwoWritesInOneClockTickChangeALargeFilesETag(t *testing.T) {
	testkit.InMountNamespace(t, func() {
		root := testkit.TempDir(t)
		testkit.Mount(t, "ramfs", root, "ramfs", 0, "")
		testkit.WriteFile(t, root+"/file", strings.Repeat("x", 1<<20))
		file, err := os.OpenFile(root+"/file", os.O_WRONLY, 0)
		testkit.Must(t, err)
		defer file.Close()
		volume := followingRacer(t, root, guestfs.View{}, func() {}).Volume
		seen := map[string]bool{}
		for value := range byte(10) {
			_, err := file.WriteAt([]byte{value}, 0)
			testkit.Must(t, err)
			version, err := etag.Open(t.Context(), volume, racedPath("/file"))
			testkit.Must(t, err)
			testkit.Must(t, version.Close())
			if seen[version.ETag] {
				t.Fatalf("write %d left the ETag as it was", value)
			}
			seen[version.ETag] = true
		}
	})
}
