package rig

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

// Exists reports whether there is anything at path, without following a link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// SetTime sets the access and modification times of path, without following a link.
func SetTime(t testing.TB, path string, to time.Time) {
	t.Helper()
	ts, err := unix.TimeToTimespec(to)
	testkit.Must(t, err)
	testkit.Must(t, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{ts, ts}, unix.AT_SYMLINK_NOFOLLOW))
}

// Terminal opens a pseudo-terminal. What a program writes to tty can be read from screen.
// The caller closes tty, after which reading screen ends with EIO.
func Terminal(t testing.TB) (screen, tty *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testkit.Lacks(t, "it needs a pseudo-terminal: "+err.Error())
	}
	t.Cleanup(func() { _ = screen.Close() })
	fd := int(screen.Fd())
	testkit.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	testkit.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	testkit.Must(t, err)
	tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Must(t, err)
	return screen, tty
}
