package kubelet

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
)

// The test cluster has no CSI driver, so this lays out the directories as the kubelet's CSI plugin does.
func TestCSIVolumes(t *testing.T) {
	testkit.InMountNamespace(t, func() {
		top := testkit.TempDir(t)
		const volumes = "real/pods/uid/volumes/kubernetes.io~csi/"
		treetest.Plant(t, top, "kubelet->real", volumes+"unmounted/mount/",
			volumes+`unmounted/vol_data.json={"volumeLifecycleMode": "Persistent"}`)
		records := map[string]string{
			"claim":   `{"driverName": "disk", "volumeLifecycleMode": "Persistent"}`,
			"inline":  `{"driverName": "secrets-store.csi.k8s.io", "volumeLifecycleMode": "Ephemeral"}`,
			"silent":  `{"driverName": "disk"}`,
			"damaged": `{"volumeLifecycleMode": "Persistent"`,
		}
		for name, record := range records {
			dir := top + "/" + volumes + name
			subpath := top + "/real/pods/uid/volume-subpaths/" + name + "/main/0"
			treetest.Plant(t, "/", dir[1:]+"/mount/", dir[1:]+"/vol_data.json="+record, subpath[1:]+"/")
			testkit.Mount(t, "tmpfs", dir+"/mount", "tmpfs", 0, "")
			treetest.Plant(t, dir+"/mount", "a/b/")
			testkit.Mount(t, dir+"/mount/a/b", subpath, "", syscall.MS_BIND, "")
		}
		// The kubelet may name its directory with or without the symlink.
		pod, err := OpenPod(top+"/kubelet", "uid")
		testkit.Must(t, err)
		whole := func(name string) string {
			return top + "/kubelet/pods/uid/volumes/kubernetes.io~csi/" + name + "/mount"
		}
		part := func(name string) string { return top + "/real/pods/uid/volume-subpaths/" + name + "/main/0" }

		for path, subpath := range map[string]string{whole("claim"): "", part("claim"): "a/b"} {
			volume, err := pod.Identify(path)
			if err != nil || volume.Dir != top+"/"+volumes+"claim/mount" || volume.Subpath != subpath {
				t.Errorf("%s: got %+v, %v", path, volume, err)
			}
		}
		for path, want := range map[string]string{
			whole("inline"):       "inline CSI",
			part("inline"):        "inline CSI",
			whole("silent"):       "cannot identify",
			part("damaged"):       "cannot identify",
			whole("claim") + "/a": "cannot identify",
			top + "/real/pods/other/volumes/kubernetes.io~empty-dir/a": "the kubelet's own directory",
		} {
			if _, err := pod.Identify(path); !errors.As(err, new(Closed)) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", path, err, want)
			}
		}
		if _, err := pod.Identify(whole("unmounted")); !errors.Is(err, ErrRemoved) {
			t.Errorf("got %v for the directory that an unmounted volume leaves", err)
		}
	})
}
