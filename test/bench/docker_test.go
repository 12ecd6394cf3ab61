package bench

import (
	"os"
	"os/exec"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// engineScript starts dockerd in a cgroup and in namespaces of its own, which hide the machine's own state. It shares
// the machine's pids, so that an agent can find the processes that it names.
const engineScript = `
echo $$ >$2/cgroup.procs
exec unshare --mount --net --ipc --cgroup sh -ec '
	mkdir $2/engine
	echo $$ >$2/engine/cgroup.procs
	for dir in /run /var/lib /opt /etc/docker; do [ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir; done
	umount --lazy /sys/fs/cgroup
	mount -t cgroup2 none /sys/fs/cgroup
	exec dockerd --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none \
		--exec-opt native.cgroupdriver=cgroupfs --data-root $1/data --host unix://$1/api.sock' sh "$@"`

// engine is a Docker of the benchmark's own.
type engine struct {
	b           *testing.B
	dir, socket string
}

func canStartEngine() bool {
	_, err := exec.LookPath("dockerd")
	return err == nil && os.Geteuid() == 0
}

func startEngine(b *testing.B) *engine {
	if !canStartEngine() {
		testkit.Lacks(b, "it needs root and dockerd")
	}
	dir := testkit.TempDir(b)
	cgroup, err := rig.NewCgroup()
	testkit.Must(b, err)
	daemon := rig.Launch(b, rig.Command("sh", nil, "-ec", engineScript, "sh", dir, cgroup))
	b.Cleanup(func() { rig.RemoveCgroup(cgroup) })
	daemon.AwaitLog("API listen on")
	return &engine{b: b, dir: dir, socket: dir + "/api.sock"}
}

func (e *engine) command(args ...string) *exec.Cmd {
	return rig.Command("docker", []string{"DOCKER_CONFIG=" + e.dir, "DOCKER_HOST=unix://" + e.socket}, args...)
}

func (e *engine) do(args ...string) { rig.Run(e.b, e.command(args...)).OK() }

// dockerCP starts an engine, with a container that has the sandbox's folder as a bind mount. docker cp needs no process
// in it. Without root or Docker, there is no such rival.
func (s *fixture) dockerCP(b *testing.B, w way) []rival {
	if alone {
		return nil
	}
	if !canStartEngine() {
		b.Log("docker cp is left out: it needs root and dockerd")
		return nil
	}
	e := startEngine(b)
	testkit.WriteFile(b, e.dir+"/empty.tar", string(make([]byte, 1024)))
	e.do("import", e.dir+"/empty.tar", "empty")
	e.do("create", "--name", "box", "--network", "none", "--volume", s.Box+":"+s.Box, "empty", "none")
	return []rival{{contender{name: "`docker cp`, local", copy: func(src, dst string) {
		e.do(append([]string{"cp"}, w.ends(src, dst, func(path string) string { return "box:" + path })...)...)
	}}, 0}}
}
