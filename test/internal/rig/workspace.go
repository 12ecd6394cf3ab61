package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

// Workspace is a sandbox and a local directory that belong to one test.
// Workspaces let many subtests share a rig without seeing each other's files.
type Workspace struct {
	*testing.T
	Rig *Rig
	// Box is the sandbox's name, and Guest is its directory on the host's disk.
	Box, Guest string
	// Local is the client's working directory.
	Local string
}

// NewSandbox makes a sandbox with an unused name on the rig's agent.
func (r *Rig) NewSandbox() (name, dir string) {
	r.T.Helper()
	name = fmt.Sprint("box-", r.sandboxes.Add(1))
	return name, r.Agent.Sandbox(name)
}

// NewWorkspace makes a workspace that reports its failures to t.
func (r *Rig) NewWorkspace(t *testing.T) Workspace {
	t.Helper()
	box, guest := r.NewSandbox()
	return Workspace{T: t, Rig: r, Box: box, Guest: guest, Local: testkit.TempDir(t)}
}

// InWorkspace runs test in a new workspace, as a subtest of the test that started the rig.
func (r *Rig) InWorkspace(name string, test func(Workspace)) {
	r.T.(*testing.T).Run(name, func(t *testing.T) { test(r.NewWorkspace(t)) })
}

// Command prepares a command of sluice in Local, and applies the rig's Prepare to it.
func (w Workspace) Command(args ...string) *exec.Cmd {
	cmd := w.Rig.Command(args...)
	cmd.Dir = w.Local
	if w.Rig.Prepare != nil {
		w.Rig.Prepare(cmd)
	}
	return cmd
}

// Sluice runs a command of sluice in Local, and waits for it to end.
func (w Workspace) Sluice(args ...string) Result {
	w.Helper()
	return Run(w, w.Command(args...))
}

// Must ends the test at an error.
func (w Workspace) Must(err error) {
	w.Helper()
	testkit.Must(w, err)
}

// Stat describes the file at the joined path, without following a link.
func (w Workspace) Stat(path ...string) *syscall.Stat_t {
	w.Helper()
	info, err := os.Lstat(filepath.Join(path...))
	w.Must(err)
	return info.Sys().(*syscall.Stat_t)
}
