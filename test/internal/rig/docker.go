package rig

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

// dockerScript starts dockerd in a cgroup and in namespaces of its own, which hide the machine's own state. It shares
// the machine's pids, so that an agent can find the processes that it names.
const dockerScript = `
echo $$ >$2/cgroup.procs
exec unshare --mount --net --ipc --cgroup sh -ec '
	mkdir $2/engine
	echo $$ >$2/engine/cgroup.procs
	for dir in /run /var/lib /opt /etc/docker; do [ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir; done
	umount --lazy /sys/fs/cgroup
	mount -t cgroup2 none /sys/fs/cgroup
	exec dockerd --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none \
		--exec-opt native.cgroupdriver=cgroupfs --data-root $1/data --host unix://$1/api.sock' sh "$@"`

// Docker is an engine that belongs to one test. It ends with that test, and so do its containers.
type Docker struct {
	t testing.TB
	// Dir holds the engine's data, and Socket is the path of its API.
	Dir, Socket string
}

// CanStartDocker reports whether this process is root and has dockerd.
func CanStartDocker() bool {
	_, err := exec.LookPath("dockerd")
	return err == nil && os.Geteuid() == 0
}

// StartDocker starts an engine that has no images, and waits until it serves.
func StartDocker(t testing.TB) *Docker {
	t.Helper()
	if !CanStartDocker() {
		testkit.Lacks(t, "it needs root and dockerd")
	}
	dir := testkit.TempDir(t)
	cgroup, err := NewCgroup()
	testkit.Must(t, err)
	daemon := Launch(t, Command("sh", nil, "-ec", dockerScript, "sh", dir, cgroup))
	t.Cleanup(func() { RemoveCgroup(cgroup) })
	daemon.AwaitLog("API listen on")
	return &Docker{t: t, Dir: dir, Socket: dir + "/api.sock"}
}

// Command prepares a command of Docker's own client.
func (d *Docker) Command(args ...string) *exec.Cmd {
	return Command("docker", []string{"DOCKER_CONFIG=" + d.Dir, "DOCKER_HOST=unix://" + d.Socket}, args...)
}

// Do runs a command of Docker's own client, and fails the test if that fails.
func (d *Docker) Do(args ...string) {
	d.t.Helper()
	Run(d.t, d.Command(args...)).OK()
}

// InstallBusyBox puts BusyBox and a link for each of its programs into root/bin, for use in an image.
func InstallBusyBox(t testing.TB, root string) {
	t.Helper()
	busybox := testkit.NeedProgram(t, "busybox")
	Run(t, exec.Command("install", "-D", busybox, root+"/bin/busybox")).OK()
	for applet := range strings.FieldsSeq(Run(t, exec.Command(busybox, "--list")).OK().Stdout) {
		if applet != "busybox" {
			testkit.Must(t, os.Symlink("busybox", root+"/bin/"+applet))
		}
	}
}
