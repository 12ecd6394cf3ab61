package rig

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

// Nobody is the user id and the group id of the unprivileged user.
const Nobody = 65534

// StartUnprivileged starts a rig whose agent, and whose workspaces' commands, are subject to file permissions.
// They run as Nobody if the test is root, and as the test's own user otherwise. The agent has no sandbox yet.
func StartUnprivileged(t testing.TB) *Rig {
	t.Helper()
	r := Start(t, Options{NoAgent: true})
	// Nobody may be unable to reach the checkout or the admin's config, so it gets copies.
	home := testkit.TempDir(t)
	Install(t, filepath.Join(Bin(t), "sluice"), home)
	Install(t, filepath.Join(Bin(t), "sluice-agent"), home)
	Install(t, r.ClientConfigFile(), home)
	r.Prepare = func(cmd *exec.Cmd) {
		if os.Geteuid() != 0 {
			return
		}
		cmd.Path = filepath.Join(home, filepath.Base(cmd.Path))
		cmd.Env = append(cmd.Env, "SLUICE_CONFIG="+filepath.Join(home, "client.toml"))
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: Nobody, Gid: Nobody}
	}
	r.Agent = r.Enroll("host")
	ChownToNobody(t, r.Agent.StateDir)
	cmd := r.Agent.Command()
	r.Prepare(cmd)
	r.Agent.Launch(cmd)
	r.Agent.AwaitLog("linked to the hub")
	return r
}

// ChownToNobody gives whole trees to the user of StartUnprivileged.
// It does nothing unless the test is root, because the test is then that user already.
func ChownToNobody(t testing.TB, roots ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		return
	}
	for _, root := range roots {
		testkit.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return os.Lchown(path, Nobody, Nobody)
		}))
	}
}
