package guard_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// mockHost lays out a host in a temporary directory, and surveys it.
func mockHost(t *testing.T) (root string, g *guard.Guard) {
	root = testkit.TempDir(t)
	t.Setenv("HOME", "/var/lib/agent-home")
	t.Setenv("XDG_RUNTIME_DIR", "")
	t.Setenv("DOCKER_HOST", "unix:///opt/engine/api.sock")
	t.Setenv("CONTAINER_HOST", "")
	for path, content := range map[string]string{
		"/etc/passwd": "ann:x:1000:1000::/users/ann:/bin/false\n" +
			"ci:x:900:900::/opt/ci:/bin/bash\n" +
			"www:x:33:33::/var/www:/usr/sbin/nologin\n",
		"/etc/docker/daemon.json": `{"data-root": "/data/docker"}`,
		"/etc/containers/storage.conf": "[storage]\ngraphroot = '/data/podman'\nimagestore = '/data/images'\n" +
			"[storage.options]\nadditionalimagestores = ['/data/shared']\n",
		"/home/bob/.ssh/id": "", "/run/user/1000/file": "",
		"/keys/file":              "",
		"/state/real/file":        "",
		"/srv/sandboxes/box/file": "",
	} {
		testkit.WriteFile(t, root+path, content)
	}
	for link, target := range map[string]string{
		"/links/etc":     "/etc",
		"/links/in-etc":  "/etc/docker",
		"/links/keys":    "/home/bob/.ssh",
		"/links/fine":    "/srv/sandboxes",
		"/home/bob/.aws": "/keys",
		"/hop/to-state":  "/state",
	} {
		plantLink(t, root+target, root+link)
	}
	return root, guard.Survey(root, root+"/hop/to-state/real", root+"/conf/agent.toml")
}

func plantLink(t *testing.T, target, path string) {
	t.Helper()
	testkit.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path)))
}

func TestGuardRefuses(t *testing.T) {
	root, g := mockHost(t)
	for why, paths := range map[string]string{
		"the root directory": "/ /srv/.. /..",
		"a system directory": "/etc /etc/docker /boot /boot/efi /proc /proc/1 /sys /sys/fs /dev /dev/pts /dev/shm " +
			"/links/etc /links/in-etc /links/absent/../in-etc /links/in-etc/../absent",
		"a home directory": "/root /home /home/bob /home/bob/ /users/ann /users /opt/ci /var/lib/agent-home",
		"engine's socket":  "/run /run/docker.sock /run/podman /run/containerd/x /run/user/1000 /opt/engine",
		"engine's data": "/var/lib/docker /var/lib/docker/volumes /var/lib/docker/overlay2/x " +
			"/var/lib/containers/storage /var/lib/containerd /home/bob/.local " +
			"/data/docker /data/podman/overlay /data/images /data/shared /data",
		"own state or config": "/state/real /state/real/sub /state /conf /hop",
		"where credentials are kept": "/a/.ssh /a/.aws/b /.gnupg /.kube /.docker /.azure /.password-store " +
			"/.netrc /.git-credentials /.pypirc /.npmrc /links/keys /home/bob/.aws",
	} {
		for _, path := range strings.Fields(paths) {
			if _, err := g.Check(root + path); !errors.Is(err, copywork.Forbidden) || !strings.Contains(err.Error(), why) {
				t.Errorf("%s: %v, want a refusal that says %q", path, err, why)
			}
		}
	}
}

func TestGuardRefusesAnEmptyHomeFolder(t *testing.T) {
	root := testkit.TempDir(t)
	if _, err := guard.Survey(root).Check(root + "/home"); !errors.Is(err, copywork.Forbidden) {
		t.Errorf("got %v, though each later user's home would be a sandbox", err)
	}
}

func TestGuardAllows(t *testing.T) {
	root, g := mockHost(t)
	for _, path := range strings.Fields(`/srv/sandboxes /links/fine /etcetera /dev/shm/boxes /root/boxes /home/bob/boxes
		/var/www /var/lib/docker/volumes/v/_data /var/lib/docker/1000.1000/volumes/v
		/var/lib/containers/storage/volumes/v
		/data/docker/volumes/v /state/other /srv/.sshd /srv/not.ssh`) {
		if _, err := g.Check(root + path); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestGuardSeesThroughABindMount(t *testing.T) {
	testkit.InMountNamespace(t, func() {
		root, g := mockHost(t)
		set := source.NewSet(g)
		testkit.Must(t, set.AddDir(root+"/srv/sandboxes"))
		testkit.Mount(t, root+"/etc", root+"/srv/sandboxes/box", "", syscall.MS_BIND, "")
		if _, err := g.Check(root + "/srv/sandboxes/box"); !errors.Is(err, copywork.Forbidden) {
			t.Errorf("as a source: %v", err)
		}
		if _, err := set.Find(t.Context(), "box"); !errors.Is(err, copywork.Forbidden) {
			t.Errorf("as a sandbox: %v", err)
		}
	})
}
