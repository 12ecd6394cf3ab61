//go:build containers

package containers

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

func TestTheManualsJobsRun(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(
			t,
			manual.Adapt(
				t,
				manual.Block(t, "docs/operating/containers.md", "mounts ="),
				`"/run/docker.sock"`,
				`"`+e.socket()+`"`,
				"exec = false",
				"exec = true",
			),
		)
		types := func(commands string) string {
			cmd := s.Script(commands)
			cmd.Env = append(cmd.Env, e.clientEnv()...)
			return rig.Run(t, cmd).OK().Stdout
		}
		e.do(t, "tag", "busy", "busybox")
		testkit.WriteFile(t, s.Path("words.txt"), "pear\napple\n")
		create := manual.Block(t, "docs/operating/containers.md", "docker create")
		start := manual.Block(t, "docs/operating/containers.md", "docker start")
		types(create + start)
		treetest.Holds(t, s.Path("results"), "sorted.txt=apple\npear\n")

		b := e.run(t, "-v /inputs -v /outputs")
		e.do(t, "rename", b.id, "job-7")
		testkit.WriteFile(t, s.Path("words.txt"), "plum\nfig\n")
		types(manual.Block(t, "docs/operating/containers.md", "sluice exec job-7 -- sh"))
		treetest.Holds(t, s.Path("results"), "sorted.txt=fig\nplum\n")

		b.sh(`mkdir /work; printf '#!/bin/sh\necho $1 $PWD $TOKEN' >/bin/make; chmod +x /bin/make`)
		testkit.WriteFile(t, s.Path("secrets.env"), "TOKEN=secret\n")
		rig.Equal(t, "what make sees", types(manual.Block(t, "docs/guides/running.md", "make test")), "test /work secret\n")
	}, docker)
}

func TestTheManualsCommandsRunOnADevHub(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		dir := testkit.TempDir(t)
		serve := manual.Adapt(t, manual.Block(t, "docs/guides/running.md", "sluice-hub dev"), "/run/docker.sock", e.socket())
		dev := rig.Launch(t, rig.Shell(t, dir, "exec "+serve))
		testkit.Eventually(t, "it is ready", func() bool { return rig.Exists(dir + "/try/client.toml") })
		rig.Contains(t, dev.Stdout(), "exec NAME -t -- sh")
		cmd := rig.Shell(
			t,
			dir,
			manual.Adapt(t, manual.Block(t, "docs/guides/running.md", "docker run"), "busybox", "--network none busy"),
		)
		cmd.Env = append(cmd.Env, e.clientEnv()...)
		rig.Contains(t, rig.Run(t, cmd).OK().Stdout, "\n6\n", "running  root", "it exited 143")
		e.do(t, "rm", "--force", "shell-1")
		rig.Run(t, rig.Program(t, "sluice-hub", nil, "dev", "--dir", dir, "--docker", dir+"/absent")).
			Fails(1, copywork.InvalidRequest, "socket")
	}, docker)
}
