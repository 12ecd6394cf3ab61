// Package testkit holds what Sluice's tests share. No shipped code imports it.
package testkit

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Patience is how long a test waits for a condition before it calls that a hang.
// It says nothing about speed.
const Patience = time.Minute

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline, pause := time.Now().Add(Patience),
		time.Millisecond; !holds(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// Lacks skips a test that this machine cannot run. In CI that is a failure.
func Lacks(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must be able to run this test: %s", reason)
	}
	t.Skip(reason)
}

// NeedRoot is for tests that mount, make devices or change owners.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacks(t, "it needs root")
	}
}

// NeedProgram returns the path of a program that the test drives.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Lacks(t, "it needs "+name)
	return ""
}

// TempDir is like t.TempDir, but short, open to other users, and removed even if it
// holds read-only directories.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sluice-")
	Must(t, err)
	Must(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() {
		if os.RemoveAll(dir) == nil {
			return
		}
		_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		if err := os.RemoveAll(dir); err != nil {
			t.Errorf("cannot clean up: %v", err)
		}
	})
	return dir
}

// WriteFile writes a file of mode 0644, and its missing parents.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o644))
}

// WriteInChild has another process write content to each path, and makes the missing parents. Use it for a file that
// will be watched or run. If this process wrote the file, a child that another test starts meanwhile would inherit the
// descriptor and close it late, which sets off a watch or fails an exec with ETXTBSY. Holding syscall.ForkLock does not
// prevent that, because Go probes for pidfds with a clone that ignores the lock.
func WriteInChild(t testing.TB, content string, mode fs.FileMode, paths ...string) {
	t.Helper()
	for _, path := range paths {
		Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	}
	tee := exec.Command("tee", paths...)
	tee.Stdin = strings.NewReader(content)
	if out, err := tee.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", tee.Args, err, out)
	}
	for _, path := range paths {
		Must(t, os.Chmod(path, mode))
	}
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return string(data)
}

// Noise returns an endless stream of bytes that do not compress, the same for each seed.
func Noise(seed byte) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{seed}) }

// NoiseString returns the first n bytes of Noise.
func NoiseString(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = Noise(seed).Read(data)
	return string(data)
}
