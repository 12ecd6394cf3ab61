package source

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// firstIncarnationFormat returns the incarnation that the first release gave the folder at path.
func firstIncarnationFormat(t *testing.T, path string) string {
	var st unix.Statx_t
	testkit.Must(t, unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &st))
	var birth int64
	if st.Mask&unix.STATX_BTIME != 0 {
		birth = time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).UnixNano()
	}
	var handle []byte
	if h, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0); err == nil {
		handle = h.Bytes()
	}
	return fmt.Sprintf("%x-%x-%x", st.Ino, birth, handle)
}

func TestAnIncarnationOfTheFirstReleaseStillOpens(t *testing.T) {
	testkit.InMountNamespace(t, func() {
		dir := testkit.TempDir(t)
		for _, path := range []string{"/lower/box", "/upper", "/work", "/merged", "/plain/box"} {
			testkit.Must(t, os.MkdirAll(dir+path, 0o755))
		}
		layers := fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", dir)
		testkit.Mount(t, "overlay", dir+"/merged", "overlay", 0, layers)
		for _, sandboxes := range []string{dir + "/plain", dir + "/merged"} {
			set, box := serve(t, sandboxes), sandboxes+"/box"
			bound := firstIncarnationFormat(t, box)
			testkit.WriteFile(t, box+"/f", "the first write")
			sandbox, err := set.Open(t.Context(), "box", bound)
			testkit.Must(t, err)
			testkit.Must(t, sandbox.Verify(t.Context()))
			sandbox.Close()

			testkit.Must(t, errors.Join(os.RemoveAll(box), os.Mkdir(box, 0o755)))
			if _, err := set.Open(t.Context(), "box", bound); !errors.Is(err, copywork.SandboxNotFound) {
				t.Errorf("a later sandbox in %s: %v", sandboxes, err)
			}
		}
	})
}
