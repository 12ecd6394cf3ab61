//go:build kubernetes

package kubernetes

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const (
	nodeName    = "node-1"
	nodeAddress = "10.99.0.1"
	// apiServerAddress is where pods reach the API server, which is also the issuer of their tokens.
	apiServerAddress = nodeAddress + ":6443"
	// nodeDir has the node's config files, and a log for each of its programs.
	nodeDir    = "/run/node"
	criSocket  = "/run/containerd/containerd.sock"
	kubeletDir = "/var/lib/kubelet"
	// namespace holds the pods that stand for sandboxes.
	namespace = "jobs"
)

var (
	startNodeOnce sync.Once
	nodeIsReady   bool
)

// needNode starts the node that all tests share, unless it runs already. It has the images of image_test.go, but neither
// DNS nor a proxy for services.
func needNode(t testing.TB) {
	t.Helper()
	rig.NeedNamespaces(t)
	testkit.NeedProgram(t, "containerd")
	testkit.NeedProgram(t, "/usr/lib/cni/ptp")
	testkit.NeedProgram(t, filepath.Join(programsDir(), "kubelet"))
	startNodeOnce.Do(func() {
		defer showNodeLogsOnFailure(t)
		testkit.Must(t, os.Setenv("PATH", programsDir()+":"+os.Getenv("PATH")))
		testkit.Must(t, os.Setenv("KUBECONFIG", nodeDir+"/kubeconfig"))
		testkit.Must(t, os.CopyFS(nodeDir, os.DirFS("testdata")))
		startControlPlane(t)
		startRuntime(t)
		startKubelet(t)
		kubectl(t, "create", "namespace", namespace)
		testkit.Eventually(t, "the namespace has its service account", succeeds("get", "serviceaccount", "default"))
		nodeIsReady = true
	})
	if !nodeIsReady {
		t.Fatal("the node did not start")
	}
}

// programsDir is where `make test-kubernetes` installs Kubernetes, etcd and Helm.
func programsDir() string { return filepath.Join(rig.ModuleDir(), "bin/kubernetes/bin") }

// startDaemon starts a program that ends with the namespaces.
func startDaemon(t testing.TB, program string, args ...string) {
	log, err := os.Create(filepath.Join(nodeDir, program+".log"))
	testkit.Must(t, err)
	defer log.Close()
	cmd := rig.Command(program, nil, args...)
	cmd.Dir = nodeDir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = nil
	testkit.Must(t, cmd.Start())
}

func showNodeLogsOnFailure(t testing.TB) {
	if !t.Failed() {
		return
	}
	logs, _ := filepath.Glob(nodeDir + "/*.log")
	for _, path := range logs {
		log := testkit.ReadFile(t, path)
		t.Logf("the end of %s:\n%s", path, log[max(len(log)-2000, 0):])
	}
}

const kubeconfig = `
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin, namespace: %s}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: %s}}]
`

func startControlPlane(t testing.TB) {
	token := rand.Text()
	testkit.WriteFile(t, nodeDir+"/kubeconfig", fmt.Sprintf(kubeconfig, namespace, token))
	testkit.WriteFile(t, nodeDir+"/tokens.csv", token+",admin,1,system:masters\n")
	rig.Run(t, exec.Command("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", nodeDir+"/accounts.key")).
		OK()
	startDaemon(t, "etcd", "--log-level", "warn")
	startDaemon(t, "kube-apiserver", strings.Fields(`
		--etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv --allow-privileged
		--bind-address 127.0.0.1 --advertise-address `+nodeAddress+` --service-cluster-ip-range 10.98.0.0/24
		--service-account-key-file accounts.key --service-account-signing-key-file accounts.key
		--service-account-issuer https://`+apiServerAddress+` --kubelet-preferred-address-types InternalIP`)...)
	forPods, err := net.Listen("tcp", apiServerAddress)
	testkit.Must(t, err)
	go forward(forPods, func() string { return "127.0.0.1:6443" })
}

func startRuntime(t testing.TB) {
	testkit.WriteFile(t, nodeDir+"/cni/pods.conflist", `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`)
	startDaemon(t, "containerd", "--config", "containerd.toml")
	testkit.Eventually(t, "containerd answers", func() bool { return ctr("version").Run() == nil })
	importImages(t)
}

func startKubelet(t testing.TB) {
	testkit.Eventually(t, "the API server is ready", succeeds("get", "--raw", "/readyz"))
	alone := []string{"--kubeconfig", "kubeconfig", "--leader-elect=false", "--secure-port", "0"}
	startDaemon(t, "kube-scheduler", alone...)
	startDaemon(t, "kube-controller-manager", append(alone, "--root-ca-file", "certs/apiserver.crt")...)
	startDaemon(t, "kubelet", "--config", "kubelet.yaml", "--kubeconfig", "kubeconfig",
		"--hostname-override", nodeName, "--node-ip", nodeAddress)
	testkit.Eventually(t, "the node is ready", succeeds("wait", "--for", "condition=Ready", "node/"+nodeName))
}

// kubectl runs a command in the namespace of the sandboxes, and returns what it prints.
func kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return rig.Run(t, rig.Command("kubectl", nil, args...)).OK().Line()
}

// succeeds returns a condition that holds once a command of kubectl succeeds.
func succeeds(args ...string) func() bool {
	return func() bool { return rig.Command("kubectl", nil, args...).Run() == nil }
}

// apply creates the objects of a manifest.
func apply(t testing.TB, manifest string) {
	t.Helper()
	cmd := rig.Command("kubectl", nil, "create", "--validate=false", "--filename", "-")
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(manifest, "\t", "  "))
	rig.Run(t, cmd).OK()
}

// ctr prepares a command of containerd's own client, in the namespace that the kubelet uses.
func ctr(args ...string) *exec.Cmd {
	return rig.Command("ctr", nil, append([]string{"--namespace", "k8s.io"}, args...)...)
}
