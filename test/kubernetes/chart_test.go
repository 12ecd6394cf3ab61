//go:build kubernetes

package kubernetes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// createChartPod makes a pod that has an emptyDir at /outputs, and a subPath of another at /inputs. The mounts
// that the hostile trees make there reach the pod.
func createChartPod(t *testing.T, label, image, securityContext string) *pod {
	const spec = `securityContext: {%s},
		volumes: [{name: whole, emptyDir: {}}, {name: parts, emptyDir: {}}],
		containers: [{name: main, image: %q, volumeMounts: [
			{name: whole, mountPath: /outputs, mountPropagation: HostToContainer},
			{name: parts, mountPath: /inputs, mountPropagation: HostToContainer, subPath: part}]}]`
	return createPod(t, podSpec{label: label, spec: fmt.Sprintf(spec, securityContext, image)})
}

const notRoot = "runAsNonRoot: true, runAsUser: 1234, runAsGroup: 2345"

// The hub's claim binds to this volume, since the node has no storage class.
const hubVolume = `
	apiVersion: v1
	kind: PersistentVolume
	metadata: {name: hub}
	spec:
		capacity: {storage: 20Gi}
		accessModes: [ReadWriteOnce]
		local: {path: /var/lib/hub-volume}
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]}}`

func TestTheChartWithASingleHub(t *testing.T) {
	t.Parallel()
	needImages(t)
	r := newRelease(t, "sluice")
	bare := createChartPod(t, "on", bareImage, "")
	unprivileged := createChartPod(t, "on", busyImage, notRoot)
	testkit.Must(t, os.Mkdir("/var/lib/hub-volume", 0o755))
	apply(t, hubVolume)
	// The hostile trees' links lead into the temporary directory. They could not mislead an agent that does not see it.
	r.sh(manual.Adapt(t, manual.Block(t, "docs/operating/helm.md", "kubectl create namespace"),
		"--wait", "--wait --set 'agent.hostPaths={"+os.TempDir()+"}'"))
	r.checkNoRestarts()
	bare.awaitReady()
	unprivileged.awaitReady()

	forwarder := rig.Launch(t, rig.Shell(t, r.dir, "exec "+manual.Block(t, "docs/operating/helm.md", "port-forward")))
	testkit.Eventually(t, "the port is forwarded", func() bool {
		return strings.Contains(forwarder.Stdout(), "Forwarding")
	})
	listed := r.sh("unset SLUICE_URL\n" + manual.Block(t, "docs/operating/helm.md", "sluice sandbox ls"))
	rig.Contains(t, listed, nodeName, "online", bare.sandbox(), unprivileged.sandbox())

	// The guest of a race takes a whole processor, so these run in turn, and each kind of place is in only one pod.
	app := copywork.Owner{UID: 1234, GID: 2345}
	for name, subject := range map[string]conformance.Subject{
		"an emptyDir, with no shell":    r.subject(bare, copywork.Owner{}, "/outputs", bare.emptyDir("whole")),
		"a subPath, not as root":        r.subject(unprivileged, app, "/inputs", unprivileged.emptyDir("parts")+"/part"),
		"the root filesystem, not root": r.subject(unprivileged, app, "/tmp", unprivileged.root("main")+"/tmp"),
	} {
		t.Run(name, subject.Run)
	}
	t.Run("the job of the docs", func(t *testing.T) {
		r := r.in(t)
		rig.Equal(
			t,
			"how docs/operating/kubernetes.md installs the chart",
			manual.Block(t, "docs/operating/kubernetes.md", "helm install"),
			manual.Block(t, "docs/operating/helm.md", "kubectl create namespace"),
		)
		r.sh(manual.Adapt(t, manual.Block(t, "docs/operating/kubernetes.md", "kind: Pod"), "busybox", busyImage))
		r.sh(manual.Block(t, "docs/operating/kubernetes.md", "sluice stage"))
		rig.Equal(t, "the result", testkit.ReadFile(t, r.dir+"/results/sorted.txt"), "apple\npear\n")
	})
	t.Run("a command and its audit", func(t *testing.T) {
		r := r.in(t)
		rig.Equal(t, "the user", r.sh("sluice exec "+unprivileged.sandbox()+"@cluster -- id -u"), "1234")
		stopped := r.try("sluice exec " + unprivileged.sandbox() + " --timeout 200ms -- sleep 1d")
		rig.Equal(t, "the exit code of a command that the agent has killed", stopped.Exit, 137)
		testkit.Eventually(t, "the audit log has the command", func() bool {
			audit := r.sh(manual.Block(t, "docs/operating/helm.md", "kubectl logs"))
			return strings.Contains(audit, `"kind":"exec","sandbox":"`+unprivileged.sandbox()+"@"+nodeName)
		})
	})
	t.Run("backup", func(t *testing.T) {
		r := r.in(t)
		r.sh(manual.Block(t, "docs/operating/helm.md", "sluice-hub backup"))
		rig.Contains(t, r.sh("sluice-hub restore --state-dir restored hub.tar"), "Restored.")
	})
	t.Run("privileges and secrets", func(t *testing.T) {
		r := r.in(t)
		r.checkPrivileges("hub", 65532)
		r.checkPrivileges("agent", 0, append(fileCapabilities, unix.CAP_KILL)...)
		r.checkSecretsAreHidden()
	})
	t.Run("upgrade", func(t *testing.T) {
		r := r.in(t)
		const secrets = "kubectl get secrets --namespace sluice sluice-ca sluice-admin sluice-join -o jsonpath='{..data}'"
		before := r.sh(secrets)
		r.upgradeWhileCopying(bare.sandbox(), manual.Block(t, "docs/operating/helm.md", "helm upgrade"))
		rig.Equal(t, "whether the Secrets are the same", r.sh(secrets) == before, true)
	})
	t.Run("upgrades that would lose something", func(t *testing.T) {
		for values, message := range map[string]string{
			"hub.pool=other": "the join token is for the pool cluster",
			"hub.postgres.secret=a,hub.s3.url=s3://b,hub.s3.secret=c": "holds a single hub",
		} {
			refused := r.in(t).try("helm upgrade sluice deploy/helm --namespace sluice --reuse-values --set " + values)
			rig.Contains(t, refused.Stderr, message)
		}
	})
	t.Run("a rebuilt node", func(t *testing.T) { rebuildNode(r.in(t), bare) })
	t.Run("the images know their version", func(t *testing.T) {
		// The tag 1.5.0 is only another name for the images of 1.4.0.
		node := rig.Decode[client.Provider](t, r.in(t).sh("sluice provider show --json "+nodeName))
		rig.Equal(t, "the agent's version", node.Version, "1.4.0")
		rig.Equal(t, "the hub's version", node.HubVersion, "1.4.0")
	})
	t.Run("a rotated admin key, and settings for teams", func(t *testing.T) { openToTeams(r.in(t), bare) })
}

// subject describes a path in a pod, which the test sees at dir.
func (r release) subject(p *pod, owner copywork.Owner, path, dir string) conformance.Subject {
	return conformance.Subject{
		Client:  r.client(),
		Sandbox: p.sandbox(),
		Path:    path,
		Inside:  path,
		Dir:     dir,
		OwnDisk: strings.HasPrefix(dir, "/proc/"),
		Owner:   owner,
		OnHost:  owner,
		Guest:   func(args ...string) *exec.Cmd { return p.command("main", append([]string{"/guest"}, args...)...) },
	}
}

// rebuildNode takes the agent's identity away, and follows the remedy that the agent then gives.
func rebuildNode(r release, p *pod) {
	const remedy = "sluice provider rm " + nodeName
	stateDirs, err := filepath.Glob("/var/lib/sluice/sluice_sluice_*")
	testkit.Must(r.t, err)
	rig.Equal(r.t, "the number of the release's directories on the node", len(stateDirs), 1)
	testkit.Must(r.t, os.Rename(stateDirs[0], "/var/lib/sluice/lost"))
	r.sh("kubectl delete pods --namespace sluice --selector app.kubernetes.io/name=sluice-agent --wait=false")
	testkit.Eventually(r.t, "the agent names the remedy", func() bool {
		return strings.Contains(r.try("kubectl logs --namespace sluice daemonset/sluice-agent").Stdout, remedy)
	})
	r.sh(remedy)
	testkit.Eventually(r.t, "the node serves again", func() bool { return r.try("sluice ls "+p.at("/outputs")).Exit == 0 })
}

// The agents of this test are a release of their own, which runs no commands.
func TestTheChartWithReplicas(t *testing.T) {
	t.Parallel()
	rig.NeedNamespaces(t)
	postgres := servers.StartPostgres(t)
	bucket := servers.StartS3(t)
	needImages(t)
	r := newRelease(t, "replicas")
	p := createChartPod(t, "replicas", bareImage, notRoot)
	// The servers listen on loopback, which pods cannot reach.
	database := expose(t, nodeAddress, func() string { return postgres.Address })
	endpoint := expose(t, nodeAddress, func() string { return bucket.Address })
	databaseURL := servers.PostgresURL(database, servers.NewDatabase(t, postgres.Address))
	testkit.WriteFile(t, r.dir+"/database-url", databaseURL+"\n")
	testkit.WriteFile(t, r.dir+"/bucket.env", strings.Join(servers.S3Env, "\n"))
	kubectl(t, "create", "namespace", r.namespace)

	r.sh(manual.Adapt(t, manual.Block(t, "docs/operating/helm.md", "hub.replicas"),
		"example-spool", servers.S3Bucket,
		"--wait", "--wait --set agent.enabled=false --set hub.s3.endpoint=http://"+endpoint))
	r.checkNoRestarts()
	testkit.WriteFile(t, r.dir+"/client.toml", r.secret("sluice-admin", "client.toml"))
	r.sh(manual.Adapt(t, manual.Block(t, "docs/operating/helm.md", "agent.tokenSecret"),
		"--wait", "--wait --set agent.label=sluice=replicas"))
	r.checkPrivileges("agent", 0, fileCapabilities...)
	rig.Contains(t, r.sh("kubectl exec --namespace sluice daemonset/west-agent -- sluice-agent doctor permissions"),
		"no capability is missing")
	r.checkSecretsAreHidden("hunter2")

	// Without --wait, the two releases are upgraded at the same time.
	upgrade := manual.Adapt(t, manual.Block(t, "docs/operating/helm.md", "helm upgrade"), " --wait", "")
	upgradeAgents := manual.Adapt(t, upgrade, "upgrade sluice", "upgrade west")
	r.upgradeWhileCopying(p.awaitReady().sandbox()+"@west", upgrade+upgradeAgents)
}
