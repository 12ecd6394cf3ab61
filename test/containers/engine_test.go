//go:build containers

package containers

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/rig"
)

// engine is a Docker or a Podman with a data root and a socket of its own.
type engine struct {
	name             string
	podman, rootless bool
	// release is the version of a Podman from conda-forge, which is installed in bin/podman-RELEASE.
	// It is empty for the system's own engines.
	release string
	// flags are dockerd's, or those of every podman command.
	// uid and gid are what a container's root is on the host,
	// or for rootless Podman one less than its id 1.
	flags    []string
	uid, gid uint32
	// config is dockerd's daemon.json, if it has one.
	config string

	once   sync.Once
	daemon *exec.Cmd
}

const rootlessUser = 64003

// The engines that tests share. Each starts when it is first needed.
var (
	docker   = &engine{name: "docker", config: dockerRuntimes()}
	remapped = &engine{name: "docker-userns", flags: []string{"--userns-remap", "remap"}, uid: 200000, gid: 300000}
	podman   = &engine{name: "podman", podman: true}
	rootless = &engine{name: "podman-rootless", podman: true, rootless: true, uid: 399999, gid: 499999}
)

// each runs a parallel subtest on each engine. One that is the system's Podman stands for Podman 5.8 as well.
func each(t *testing.T, test func(*testing.T, *engine), engines ...*engine) {
	t.Parallel()
	for _, e := range withLaterPodman(engines) {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			test(t, e.ready(t))
		})
	}
}

func (e *engine) dir() string    { return filepath.Join(rig.ScratchDir(), e.name) }
func (e *engine) runDir() string { return "/run/" + e.name }
func (e *engine) socket() string { return e.runDir() + "/api.sock" }

// clientEnv points Docker's client at the engine.
func (e *engine) clientEnv() []string {
	return []string{"DOCKER_HOST=unix://" + e.socket(), "DOCKER_CONFIG=" + e.dir()}
}

// command prepares a command of the engine's own client.
func (e *engine) command(args ...string) *exec.Cmd {
	if !e.podman {
		return rig.Command("docker", e.clientEnv(), args...)
	}
	own := []string{
		"--storage-driver",
		"overlay",
		"--root",
		e.dir() + "/data",
		"--runroot",
		e.runDir() + "/run",
		"--tmpdir",
		e.runDir() + "/tmp",
	}
	program, env := "podman", []string(nil)
	if e.release != "" {
		program, env = e.prefix()+"/bin/podman", []string{"CONTAINERS_CONF=" + e.prefix() + ".conf"}
	}
	cmd := rig.Command(program, env, slices.Concat(own, e.flags, args)...)
	if cmd.Dir = "/"; e.rootless {
		cmd.Env = append(cmd.Env, "HOME="+e.dir(), "XDG_CONFIG_HOME="+e.dir(), "XDG_RUNTIME_DIR="+e.runDir())
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: rootlessUser, Gid: rootlessUser}
	}
	return cmd
}

func (e *engine) do(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Run(t, e.command(args...)).OK().Line()
}

// ready starts the engine, if need be, and gives it the images.
func (e *engine) ready(t *testing.T) *engine {
	t.Helper()
	rig.NeedNamespaces(t)
	for _, program := range []string{"dockerd", "podman", "busybox", "newuidmap"} {
		testkit.NeedProgram(t, program)
	}
	if e.release != "" {
		e.install(t)
	}
	e.once.Do(func() {
		for _, dir := range []string{e.dir(), e.runDir()} {
			testkit.Must(t, os.MkdirAll(dir, 0o755))
			if e.rootless {
				testkit.Must(t, os.Chown(dir, rootlessUser, rootlessUser))
			}
		}
		e.start(t)
		for _, image := range []string{"busy", "bare"} {
			e.do(t, "import", imageTar(t, image), image)
		}
	})
	return e
}

func (e *engine) start(t *testing.T) {
	t.Helper()
	if e.daemon = e.command("system", "service", "--time", "0", "unix://"+e.socket()); !e.podman {
		testkit.WriteFile(t, e.dir()+"/daemon.json", cmp.Or(e.config, "{}"))
		e.daemon = rig.Command("dockerd", nil, append([]string{
			"--config-file",
			e.dir() + "/daemon.json",
			"--iptables=false",
			"--ip6tables=false",
			"--ip-forward=false",
			"--ip-masq=false",
			"--bridge=none",
			"--exec-opt",
			"native.cgroupdriver=cgroupfs",
			"--data-root",
			e.dir() + "/data",
			"--exec-root",
			e.runDir() + "/run",
			"--pidfile",
			e.runDir() + "/pid",
			"--host",
			"unix://" + e.socket(),
			"--containerd-namespace",
			e.name,
		}, e.flags...)...)
	}
	log, err := os.Create(e.dir() + "/log")
	testkit.Must(t, err)
	defer log.Close()
	e.daemon.Stdout, e.daemon.Stderr, e.daemon.SysProcAttr.Pdeathsig = log, log, 0 // it ends with the namespace
	testkit.Must(t, e.daemon.Start())
	defer func() {
		if t.Failed() {
			t.Log(testkit.ReadFile(t, log.Name()))
		}
	}()
	testkit.Eventually(t, e.name+" answers", e.answers)
}

func (e *engine) answers() bool {
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", e.socket()) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	resp, err := client.Get("http://engine/_ping")
	return err == nil && resp.Body.Close() == nil
}

func (e *engine) stop(t *testing.T) {
	testkit.Must(t, e.daemon.Process.Signal(syscall.SIGTERM))
	_ = e.daemon.Wait() // Podman exits 1
}

// source returns the engine's part of agent.toml.
func (e *engine) source(exec bool, mounts ...string) string {
	quoted := strings.Join(strings.Fields(fmt.Sprintf("%q", mounts)), ", ")
	return fmt.Sprintf("[[source]]\ntype = \"docker\"\nsocket = %q\nlabel = \"sluice=on\"\nexec = %t\nmounts = %s\n",
		e.socket(), exec, quoted)
}

var images sync.Mutex

// imageTar makes "busy", which has BusyBox and accounts, or "bare", which has one program.
func imageTar(t *testing.T, image string) string {
	guest := guestProgram(t)
	images.Lock()
	defer images.Unlock()
	root := filepath.Join(rig.NeedNamespaces(t), "image-"+image)
	if _, err := os.Stat(root + ".tar"); err == nil {
		return root + ".tar"
	}
	testkit.Must(t, os.Mkdir(root, 0o755))
	testkit.Must(t, os.Link(guest, root+"/guest"))
	if image == "busy" {
		rig.InstallBusyBox(t, root)
		testkit.WriteFile(t, root+"/etc/passwd", "root:x:0:0::/:/bin/sh\napp:x:1234:2345::/:/bin/sh\n")
		testkit.WriteFile(t, root+"/etc/group", "root:x:0:\nstaff:x:50:\n")
		testkit.WriteFile(t, root+"/srv/from-image/file", "from the image")
		treetest.Plant(t, root, "run/", "var/run->../run")
	}
	rig.Run(t, exec.Command("tar", "-C", root, "-cf", root+".tar", ".")).OK()
	return root + ".tar"
}

// guestProgram builds the guest program once.
func guestProgram(t *testing.T) string {
	images.Lock()
	defer images.Unlock()
	path := rig.NeedNamespaces(t) + "/guest"
	if _, err := os.Stat(path); err != nil {
		conformance.BuildGuest(t, path)
	}
	return path
}

// box is a container.
type box struct {
	t        *testing.T
	engine   *engine
	name, id string
}

var boxes atomic.Int64

// create makes a labeled container. spec is the rest of `docker create`, in which
// the command is "busy /guest idle" unless there is one after "--".
func (e *engine) create(t *testing.T, spec string) *box {
	t.Helper()
	b := &box{t: t, engine: e, name: fmt.Sprint("box", boxes.Add(1))}
	flags, command, _ := strings.Cut(spec, "-- ")
	if command == "" {
		command = "busy /guest idle"
	}
	own := []string{
		"create",
		"--pull",
		"never",
		"--name",
		b.name,
		"--label",
		"sluice=on",
		"--network",
		"none",
		"--ulimit",
		"nofile=1024:1024",
		"--ulimit",
		"nproc=4096:4096",
	}
	b.id = e.do(t, slices.Concat(own, strings.Fields(flags), strings.Fields(command))...)
	t.Cleanup(func() { _ = e.command("kill", b.id).Run() })
	return b
}

func (e *engine) run(t *testing.T, spec string) *box {
	t.Helper()
	b := e.create(t, spec)
	b.do("start")
	return b
}

// do runs a command of the engine's client on the container.
func (b *box) do(args ...string) string {
	b.t.Helper()
	return b.engine.do(b.t, append(args, b.id)...)
}

// sh runs a script in the container, through the engine's own client.
func (b *box) sh(script string) string {
	b.t.Helper()
	return b.engine.do(b.t, "exec", b.id, "sh", "-ec", script)
}

func (b *box) awaitReady() {
	b.t.Helper()
	testkit.Eventually(b.t, b.name+" is ready", func() bool { return strings.Contains(b.do("logs"), "ready") })
}

func (b *box) pid() int {
	b.t.Helper()
	pid, err := strconv.Atoi(b.do("inspect", "--format", "{{.State.Pid}}"))
	testkit.Must(b.t, err)
	return pid
}

// root is where the test sees the running container's files.
func (b *box) root() string { return fmt.Sprintf("/proc/%d/root", b.pid()) }

func (b *box) at(path string) string { return b.name + ":" + path }

// openDir makes a folder that any user of any container may write.
func openDir(t *testing.T) string {
	dir := testkit.TempDir(t)
	testkit.Must(t, os.Chmod(dir, 0o777))
	return dir
}
