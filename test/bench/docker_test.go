package bench

import (
	"os"
	"os/exec"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// engineScript is the first process of the engine's namespaces, and hides the machine's own state.
const engineScript = `
for dir in /run /var/lib /opt /etc/docker; do [ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir; done
umount --lazy /sys/fs/cgroup
mount -t cgroup2 -o ro none /sys/fs/cgroup
exec dockerd --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none \
	--exec-opt native.cgroupdriver=cgroupfs --data-root $1/data --host unix://$1/api.sock`

// dockerCP starts an engine of its own, with a container that has the sandbox's folder as a
// bind mount. docker cp needs no process in it. Without root or Docker, there is no such rival.
func (s *fixture) dockerCP(b *testing.B, w way) []rival {
	if alone {
		return nil
	}
	if _, err := exec.LookPath("dockerd"); err != nil || os.Geteuid() != 0 {
		b.Log("docker cp is left out: it needs root and dockerd")
		return nil
	}
	dir := testkit.TempDir(b)
	docker := func(args ...string) rig.Result {
		return rig.Run(
			b,
			rig.Command(
				"docker",
				[]string{"DOCKER_CONFIG=" + dir},
				append([]string{"--host", "unix://" + dir + "/api.sock"}, args...)...),
		)
	}
	engine := rig.Launch(
		b,
		rig.Command("unshare", nil, "--mount", "--net", "--ipc", "--pid", "--cgroup", "--fork", "--kill-child",
			"--mount-proc", "sh", "-ec", engineScript, "sh", dir),
	)
	engine.AwaitLog("API listen on")
	testkit.WriteFile(b, dir+"/empty.tar", string(make([]byte, 1024)))
	docker("import", dir+"/empty.tar", "empty").OK()
	docker("create", "--name", "box", "--network", "none", "--volume", s.Box+":"+s.Box, "empty", "none").OK()
	return []rival{{contender{name: "`docker cp`, local", copy: func(src, dst string) {
		docker(append([]string{"cp"}, w.ends(src, dst, func(path string) string { return "box:" + path })...)...).OK()
	}}, 0}}
}
