//go:build kubernetes

package kubernetes

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

var (
	prepareChartOnce sync.Once
	chartIsPrepared  bool
)

// needImages gives the node the images of docs/operating/helm.md, also under the tag to which that page upgrades, and starts the
// stand-in for its service network.
func needImages(t *testing.T) {
	rig.NeedNamespaces(t)
	testkit.NeedProgram(t, "make")
	prepareChartOnce.Do(func() {
		dir := rig.ScratchDir()
		build := rig.Shell(t, rig.ModuleDir(), manual.Block(t, "docs/operating/helm.md", "make images"))
		build.Env = append(build.Env, "ARCHS="+runtime.GOARCH, "DIST="+dir+"/dist")
		building := rig.Launch(t, build)
		needNode(t)
		network.start(t)
		building.Wait().OK()
		rig.Run(t, rig.Shell(t, dir, manual.Block(t, "docs/operating/helm.md", "images import"))).OK()
		for _, image := range []string{"localhost/sluice-hub", "localhost/sluice-agent"} {
			rig.Run(t, ctr("images", "tag", image+":1.4.0", image+":1.5.0")).OK()
		}
		chartIsPrepared = true
	})
	needNode(t)
	if !chartIsPrepared {
		t.Fatal("the node did not get the images")
	}
}

// release is the release "sluice" in a namespace, and the working directory of its operator.
type release struct {
	t              *testing.T
	namespace, dir string
	// url leads to the hub's ready pods as a load balancer would, so it outlasts an upgrade.
	url string
}

func newRelease(t *testing.T, namespace string) release {
	r := release{t: t, namespace: namespace, dir: testkit.TempDir(t)}
	r.url = "https://" + expose(t, "127.0.0.1", func() string { return network.pick("sluice-hub."+namespace, "7443") })
	testkit.Must(t, os.Symlink(filepath.Join(rig.ModuleDir(), "deploy"), r.dir+"/deploy"))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.try("kubectl get pods,events --namespace sluice\n" +
				"kubectl logs --namespace sluice --selector app.kubernetes.io/name --prefix --tail 30").Stdout)
		}
	})
	return r
}

// in returns the release for use in a subtest.
func (r release) in(t *testing.T) release {
	r.t = t
	return r
}

// try runs a script in which "--namespace sluice" stands for the release's namespace, and sluice is the admin's.
func (r release) try(script string) rig.Result {
	r.t.Helper()
	cmd := rig.Shell(r.t, r.dir, strings.ReplaceAll(script, "--namespace sluice", "--namespace "+r.namespace))
	cmd.Env = append(cmd.Env, "SLUICE_CONFIG="+r.dir+"/client.toml", "SLUICE_URL="+r.url)
	return rig.Run(r.t, cmd)
}

// sh is like try, for a script that must succeed. It returns what the script prints.
func (r release) sh(script string) string {
	r.t.Helper()
	return r.try(script).OK().Line()
}

func (r release) client() *client.Client {
	cfg, err := client.LoadConfig(r.dir + "/client.toml")
	testkit.Must(r.t, err)
	cfg.URL = r.url
	c, err := client.New(cfg)
	testkit.Must(r.t, err)
	r.t.Cleanup(c.Close)
	return c
}

// secret returns one file of a Secret.
func (r release) secret(name, file string) string {
	r.t.Helper()
	template := fmt.Sprintf("go-template={{index .data %q}}", file)
	text, err := base64.StdEncoding.DecodeString(kubectl(r.t, "get", "secret", name, "-n", r.namespace, "-o", template))
	testkit.Must(r.t, err)
	return string(text)
}

// podFields returns a field, given as a JSONPath, of each pod of "hub" or "agent".
func (r release) podFields(part, field string) []string {
	r.t.Helper()
	return strings.Fields(kubectl(r.t, "get", "pods", "--namespace", r.namespace,
		"--selector", "app.kubernetes.io/name=sluice-"+part, "--output", "jsonpath={.items[*]"+field+"}"))
}

// process returns the directory in /proc of the first pod's program.
func (r release) process(part string) string {
	r.t.Helper()
	id := strings.TrimPrefix(r.podFields(part, ".status.containerStatuses[0].containerID")[0], "containerd://")
	return "/proc/" + testkit.ReadFile(r.t, "/run/containerd/io.containerd.runtime.v2.task/k8s.io/"+id+"/init.pid")
}

// checkPrivileges checks what the kernel says about the program of "hub" or "agent".
func (r release) checkPrivileges(part string, uid int, capabilities ...int) {
	r.t.Helper()
	var mask uint64
	for _, capability := range capabilities {
		mask |= 1 << capability
	}
	process := r.process(part)
	rig.Contains(r.t, testkit.ReadFile(r.t, process+"/status"),
		"Uid:\t"+strconv.Itoa(uid)+"\t",
		fmt.Sprintf("CapEff:\t%016x\n", mask),
		fmt.Sprintf("CapBnd:\t%016x\n", mask),
		"NoNewPrivs:\t1\n",
		"Seccomp:\t2\n")
	rig.Equal(r.t, "the error of a write to its root", unix.Mkdir(process+"/root/new", 0o755), error(unix.EROFS))
	rig.Equal(r.t, "whether it has a token for the API server", rig.Exists(process+"/root/var/run/secrets"), false)
	rig.Contains(r.t, testkit.ReadFile(r.t, process+"/root/etc/ssl/certs/ca-certificates.crt"), "BEGIN CERTIFICATE")
}

// fileCapabilities are those of an agent that runs no commands.
var fileCapabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID,
	unix.CAP_SYS_PTRACE, unix.CAP_SETUID, unix.CAP_SETGID,
}

// checkSecretsAreHidden looks for the chart's secrets, and for more, in all that is not a Secret.
func (r release) checkSecretsAreHidden(more ...string) {
	r.t.Helper()
	joinSecret, _, _ := strings.Cut(r.secret("sluice-join", "token"), ".")
	rootKeyLine := strings.Split(r.secret("sluice-ca", "root.key"), "\n")[1]
	shown := r.sh(`
		kubectl get configmaps,deployments,daemonsets,pods,events --namespace sluice --output json
		kubectl logs --namespace sluice --selector app.kubernetes.io/name --tail -1
		helm get notes sluice --namespace sluice`)
	rig.Contains(r.t, shown, "metrics_listen", `"serving"`, "client.toml")
	for _, secret := range append(more, r.secret("sluice-admin", "key"), joinSecret, rootKeyLine) {
		if strings.Contains(shown, secret) {
			r.t.Errorf("the secret %q is shown", secret)
		}
	}
}
