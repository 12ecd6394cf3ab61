// Package servers runs a real PostgreSQL and a real S3 server for a test, on loopback
// and in temporary folders.
package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

// daemon is a server's process. It dies with the test's own.
type daemon struct {
	t      testing.TB
	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
}

func (d *daemon) start(cmd *exec.Cmd, ready func() bool) {
	d.t.Helper()
	path := filepath.Join(d.dir, "log")
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	testkit.Must(d.t, err)
	defer log.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.Dir = d.dir
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	testkit.Must(d.t, cmd.Start())
	exited := make(chan struct{})
	d.cmd, d.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // it is stopped by a signal
		close(exited)
	}()
	testkit.Eventually(d.t, filepath.Base(cmd.Path)+" is ready", func() bool {
		select {
		case <-exited:
			d.t.Fatalf("%s exited:\n%s", cmd.Path, testkit.ReadFile(d.t, path))
		default:
		}
		return ready()
	})
}

func (d *daemon) stop(signal syscall.Signal) {
	if d.cmd != nil {
		_ = d.cmd.Process.Signal(signal) // it may have exited
		<-d.exited
	}
}
