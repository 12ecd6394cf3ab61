//go:build soak

package copy

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/test/internal/rig"
)

// A ustar header holds sizes below 8 GiB. The image has data beyond that offset.
func TestSoakADiskImageOf10GiB(t *testing.T) {
	r := start(t, rig.Options{})
	for source, image := range map[string]string{"image": "image", "d": "d/image"} {
		bothWays(r, image, func(t transfer) {
			const size = 10 << 30
			plantSparse(t, filepath.Join(t.src, image), size)
			output, err := t.Command(t.cpArgs([]string{source, ""})...).
				CombinedOutput()
				// rig.Run would take a long copy for a hang
			if err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			t.imageArrived(image)
		})
	}
	inWorkspace(r, "a sparse entry from GNU tar", func(s workspace) {
		plantSparse(s, filepath.Join(s.Local, "image"), 10<<30)
		s.unpack(s.shell(s.Local, "tar -cS --format=posix image", "tar"), "/").OK()
		s.inward().imageArrived("image")
	})
}

func (t transfer) imageArrived(name string) {
	t.Helper()
	t.takesLittleRoom(name)
	got, want := t.Stat(t.dst, name), t.Stat(t.src, name)
	if got.Size != want.Size || got.Mode != want.Mode || got.Mtim != want.Mtim {
		t.Fatalf("%s is %+v, want %+v", name, got, want)
	}
	gotBytes := t.nonZero(filepath.Join(t.dst, name))
	wantBytes := t.nonZero(filepath.Join(t.src, name))
	if len(wantBytes) == 0 || !maps.Equal(gotBytes, wantBytes) {
		t.Errorf("%s has %v, want %v", name, gotBytes, wantBytes)
	}
}

// nonZero returns a file's bytes that are not zero, by offset, without reading its holes.
func (s workspace) nonZero(path string) map[int64]byte {
	f, err := os.Open(path)
	s.Must(err)
	defer f.Close()
	found, buf := map[int64]byte{}, make([]byte, 4096)
	for offset := int64(0); ; offset += int64(len(buf)) {
		if offset, err = f.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return found
		}
		n, readErr := f.Read(buf)
		s.Must(errors.Join(err, readErr))
		for i, b := range buf[:n] {
			if b != 0 {
				found[offset+int64(i)] = b
			}
		}
	}
}
