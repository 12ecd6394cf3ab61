package storage

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/hub"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

func TestAnIOErrorOfTheStoreIsRetryableAndEndsNoWork(t *testing.T) {
	t.Parallel()
	s := storeDisk{rig.Start(t, rig.Options{Faults: true, Crashpoints: true}), t}
	testkit.WriteFile(t, s.Path("small"), smallFile)
	s.Arm(t, "agent.begun")
	staged := s.Sluice("cp", "--detach", "small", "box:/").OK().Line()
	s.AwaitStep(t, "agent.begun")

	var failures atomic.Int64
	s.HubFaults.Set(func(call inject.Call) syscall.Errno {
		if call.Name != "pwrite64" || !strings.HasSuffix(call.Path, "hub.db-wal") {
			return 0
		}
		failures.Add(1)
		return syscall.EIO
	})
	status, body, err := s.request(t.Context(), s.HTTP(), http.MethodPost, "/v1/sandboxes/box/mkdir?path=/d", s.Config.Key)
	if status != http.StatusServiceUnavailable || !strings.Contains(body, `"retryable":true`) ||
		!strings.Contains(body, "I/O error") {
		t.Errorf("got %d, %s: %v", status, body, err)
	}
	before := failures.Load()
	s.Release("agent.begun")
	testkit.Eventually(t, "the agent's report has met the fault", func() bool { return failures.Load() > before })

	// The hub also starts while its store takes no writes.
	s.KillAndRestartHub()
	s.HubFaults.Set(nil)
	s.Sluice("work", "wait", staged).OK()
}

// systemd does not restart a daemon that exits 78.
func TestAPassingErrorAtTheStartIsNotABadConfig(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.Hub.Stop().OK()
	failing := func(name string, errno syscall.Errno, args ...string) (exit int, stderr string) {
		var faults inject.Injector
		faults.Set(func(call inject.Call) syscall.Errno {
			if call.Opens() && filepath.Base(call.Path) == name {
				return errno
			}
			return 0
		})
		var log strings.Builder
		cmd := r.Daemon("sluice-hub", append(args, "--state-dir", r.HubDir)...)
		cmd.Stderr = &log
		testkit.Must(t, faults.Start(cmd))
		_ = cmd.Wait() // the exit code is the result
		return cmd.ProcessState.ExitCode(), log.String()
	}
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENFILE} {
		exit, stderr := failing("hub.toml", errno, "serve")
		if exit == 0 || exit == 78 || !strings.Contains(stderr, errno.Error()) {
			t.Errorf("serve exits %d: %s", exit, stderr)
		}
		// A backup without the CA would restore a hub that no host trusts.
		exit, stderr = failing("ca", errno, "backup", r.Path("backup.tar"))
		if exit == 0 || !strings.Contains(stderr, errno.Error()) {
			t.Errorf("backup exits %d: %s", exit, stderr)
		}
	}
}

// lockedByThisProcess reports whether /proc/locks shows a POSIX lock of this process on a file.
func lockedByThisProcess(t *testing.T, path string) bool {
	var st unix.Stat_t
	testkit.Must(t, unix.Stat(path, &st))
	for line := range strings.Lines(testkit.ReadFile(t, "/proc/locks")) {
		// Such as: 1: POSIX ADVISORY READ 1234 fe:01:5678 128 128
		f := strings.Fields(line)
		if len(f) > 5 && f[1] == "POSIX" && f[4] == fmt.Sprint(os.Getpid()) &&
			strings.HasSuffix(f[5], fmt.Sprint(":", st.Ino)) {
			return true
		}
	}
	return false
}

// Without its lock, the next process to close the database would delete the WAL under the running hub.
func TestABackupInTheHubsOwnProcessKeepsTheStoresLocks(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(testkit.TempDir(t), "hub")
	testkit.Must(t, hub.Init(t.Context(), hub.InitOptions{StateDir: dir, Host: "127.0.0.1"}))
	cfg, err := hub.LoadConfig(dir, "")
	testkit.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	var ready atomic.Bool
	serving.Go(func() {
		if err := hub.Run(ctx, cfg, hub.Options{Ready: func(hub.Addresses) { ready.Store(true) }}); err != nil {
			t.Error(err)
		}
	})
	testkit.Eventually(t, "the hub serves", ready.Load)

	testkit.Must(t, hub.Backup(ctx, dir, filepath.Join(dir, "backup.tar")))
	_, err = hub.AdminKey(ctx, dir)
	testkit.Must(t, err)
	for _, name := range []string{"hub.db", "hub.db-shm"} {
		path := filepath.Join(dir, name)
		if err := hub.Backup(ctx, dir, path); !errors.Is(err, copywork.Conflict) {
			t.Errorf("a backup over %s gave %v", name, err)
		}
		// The kernel may leave a line out of /proc/locks while other locks come and go.
		testkit.Eventually(t, "the hub is seen to lock "+name, func() bool { return lockedByThisProcess(t, path) })
	}
}
