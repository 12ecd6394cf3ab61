//go:build kubernetes

package kubernetes

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// claimLocalVolume makes a persistent volume of a directory, and a claim to it. Both have the given name.
func claimLocalVolume(t *testing.T, name, dir string) {
	apply(t, fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
	local: {path: %[2]q}
	capacity: {storage: 1Gi}
	accessModes: [ReadWriteOnce]
	claimRef: {namespace: jobs, name: %[1]s}
	nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, name, dir))
}

func TestOnlyVolumesOfAKnownKindAreEntered(t *testing.T) {
	t.Parallel()
	// Each mount is at /NAME, and is listed. closed is a part of the reason why it is not entered, if it is not.
	mounts := []struct{ name, volume, subPath, closed string }{
		{name: "empty", volume: "empty"},
		{name: "memory", volume: "memory"},
		{name: "claim", volume: "claim"},
		{name: "host", volume: "host"},
		{name: "empty-part", volume: "empty", subPath: "a/b"},
		{name: "claim-part", volume: "claim", subPath: "a"},
		{name: "host-part", volume: "host", subPath: "a"},
		{name: "secret", volume: "secret", closed: "of the kind secret"},
		{name: "config", volume: "config", closed: "of the kind configmap"},
		{name: "projected", volume: "projected", closed: "of the kind projected"},
		{name: "projected-part", volume: "projected", subPath: "dir", closed: "of the kind projected"},
		{name: "kubelet", volume: "kubelet", closed: "the kubelet's own directory"},
		{name: "kubelet-by-link", volume: "link", closed: "the kubelet's own directory"},
		{name: "kubelet-by-bind", volume: "bind", closed: "the kubelet's own directory"},
		// This hostPath has the name by which the kubelet knows the claim's volume.
		{name: "kubelet-part", volume: "data", subPath: "kubelet/pods", closed: "the kubelet's own directory"},
		{name: "system", volume: "system", closed: "a system directory"},
		{name: "system-part", volume: "system", subPath: "ssl", closed: "a system directory"},
		{name: "system-claim", volume: "system-claim", closed: "a system directory"},
	}
	const account = "/var/run/secrets/kubernetes.io/serviceaccount"
	listed := []string{account}
	volumeMounts := "{name: empty, mountPath: /unlisted}, {name: secret, mountPath: /empty/nested}"
	for _, m := range mounts {
		listed = append(listed, "/"+m.name)
		volumeMounts += fmt.Sprintf(", {name: %s, mountPath: /%s, subPath: %q}", m.volume, m.name, m.subPath)
	}
	f := serve(t, listed...)
	host := testkit.TempDir(t)
	treetest.Plant(t, host, "claim/", "plain/", "bind/", "link->"+kubeletDir+"/plugins")
	testkit.Mount(t, kubeletDir+"/plugins", host+"/bind", "", syscall.MS_BIND, "")
	claimLocalVolume(t, "data", host+"/claim")
	claimLocalVolume(t, "system", "/etc/ssl")
	kubectl(t, "create", "secret", "generic", "password", "--from-literal", "file=hidden")
	kubectl(t, "create", "configmap", "settings", "--from-literal", "file=hidden")
	p := f.createPod(podSpec{spec: fmt.Sprintf(`
		initContainers: [{name: done, image: IMAGE, command: ["true"], volumeMounts: [%[1]s]}],
		containers: [{name: main, image: IMAGE, volumeMounts: [%[1]s]}],
		volumes: [{name: empty, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory}},
			{name: claim, persistentVolumeClaim: {claimName: data}}, {name: host, hostPath: {path: %[2]s/plain}},
			{name: secret, secret: {secretName: password}}, {name: config, configMap: {name: settings}},
			{name: projected, projected: {sources: [{secret: {name: password, items: [{key: file, path: dir/file}]}}]}},
			{name: kubelet, hostPath: {path: /var/lib/kubelet/plugins}}, {name: data, hostPath: {path: /var/lib}},
			{name: link, hostPath: {path: %[2]s/link}}, {name: bind, hostPath: {path: %[2]s/bind}},
			{name: system, hostPath: {path: /etc}}, {name: system-claim, persistentVolumeClaim: {claimName: system}}]`,
		volumeMounts, host)}).awaitReady()

	// One of the containers is running, and the other has exited.
	for _, container := range []string{"main", "done"} {
		at := p.sandbox() + "_" + container + ":"
		for _, m := range mounts {
			if m.closed != "" {
				f.Sluice("ls", at+"/"+m.name).Fails(1, copywork.MountBoundary, m.closed)
				continue
			}
			f.write(at+"/"+m.name+"/from-"+container, m.name).OK()
			rig.Equal(t, "what the pod sees", testkit.ReadFile(t, p.root("main")+"/"+m.name+"/from-"+container), m.name)
		}
		f.Sluice("ls", at+"/unlisted").Fails(1, copywork.MountBoundary, "list /unlisted")
		f.write(at+"/empty/nested/file", "").Fails(1, copywork.MountBoundary)
		f.write(at+"/etc/hosts", "").Fails(1, copywork.MountBoundary, "the kubelet supplies")
	}
	f.Sluice("cat", "-L", p.at(account+"/token")).Fails(1, copywork.MountBoundary, "of the kind projected")
	f.Sluice("cat", p.sandbox()+"_done:"+account+"/token").Fails(1, copywork.MountBoundary, "of the kind projected")

	// A subPath is followed to where the guest has moved it, and not to the link that has taken its place.
	p.sh("mv /empty/a /empty/moved; ln -s /etc /empty/a")
	rig.Equal(t, "the moved subPath", f.read(p.sandbox()+"_done:/empty-part/from-main"), "empty-part")
}

func TestFilesBelongToTheUserAndTheFSGroup(t *testing.T) {
	t.Parallel()
	f := serve(t, "/inputs", "/fixed")
	p := f.createPod(podSpec{spec: `securityContext: {runAsUser: 1234, fsGroup: 77},
		containers: [{name: main, image: IMAGE, workingDir: /srv,
			volumeMounts: [{name: a, mountPath: /inputs}, {name: a, mountPath: /fixed, readOnly: true}]}],
		volumes: [{name: a, emptyDir: {}}]`}).awaitReady()
	treetest.Plant(t, f.Dir, "tree/sub/file=text")
	testkit.Must(t, os.Chmod(f.Path("tree/sub"), 0o750))
	f.Sluice("cp", "tree", p.at("/inputs/new/tree")).OK()
	f.Sluice("cp", "tree", p.at("/tmp/")).OK()
	f.Sluice("cp", "tree/sub/file", p.at("/inputs/other"), "--owner", "5:6").OK()
	f.write(p.at("/fixed/file"), "").Fails(1, copywork.ReadOnly)

	const script = `cd /inputs; touch new/tree/sub/own; stat -c '%n %u:%g %a' new new/tree/sub new/tree/sub/own
		stat -c '%n %u:%g' new/tree/sub/file other /tmp/tree/sub/file`
	rig.Equal(t, "the owners", p.sh(script), strings.Join([]string{
		"new 1234:77 2755",
		"new/tree/sub 1234:77 2750",
		"new/tree/sub/own 1234:77 644",
		"new/tree/sub/file 1234:77",
		"other 5:6",
		"/tmp/tree/sub/file 1234:2345",
	}, "\n"))
	details, err := f.Client(f.Config).Sandbox(t.Context(), p.sandbox())
	testkit.Must(t, err)
	rig.Equal(t, "the working directory", details.Workdir.String(), "/srv")
}

func TestAWrongKubeletDirectoryServesNothing(t *testing.T) {
	t.Parallel()
	f := serve(t)
	p := f.createPod(podSpec{spec: `containers: [{name: main, image: IMAGE}]`}).awaitReady()
	doctor := func() string {
		return rig.Run(t, f.Daemon("sluice-agent", "doctor", "--config", f.Agent.ConfigFile)).Stdout
	}
	rig.Contains(t, doctor(), "containerd", "1 sandbox in pods with the label sluice="+f.label)
	f.configure(fmt.Sprintf("kubelet_dir = %q", testkit.TempDir(t)))
	f.Agent.KillAndRestart()
	f.Sluice("ls", p.at("/")).Fails(1, copywork.Unsupported, "kubelet_dir")
	rig.Contains(t, doctor(), "kubelet_dir")
}
