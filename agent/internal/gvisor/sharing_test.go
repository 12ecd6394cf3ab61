package gvisor

import (
	"strings"
	"testing"

	"example.com/sluice/agent/internal/container"
)

func TestWhichMountsAreShared(t *testing.T) {
	const hint = "dev.gvisor.spec.mount.out."
	const forced = " dev.gvisor.empty-dir.out.force-shared=true"
	const emptyDir = hint + "type=bind " + hint + "share=container"
	const recent = "gofer --gofer-mount-confs=lisafs:self,lisafs:none"
	for _, c := range []struct {
		flags, annotations string
		stopped            bool
		// private is a part of the reason, or empty for a mount that is shared.
		private string
	}{
		{flags: "--root=/run boot --bundle=/b --overlay-filestore-fd=-1"},
		{flags: "--overlay2=root:self --overlay=false --file-access=exclusive --file-access-mounts=shared"},
		{flags: "--overlay2 none"},
		{flags: "--overlay2=all:memory", private: "--overlay2=all:memory"},
		{flags: "-overlay2 all:dir=/tmp", private: "--overlay2=all:dir=/tmp"},
		{flags: "--overlay2=none gofer --overlay2=all:self", private: "--overlay2=all:self"},
		{flags: "--overlay2=later:syntax", private: "--overlay2"},
		{flags: "--overlay --debug", private: "--overlay"},
		{flags: "--file-access-mounts exclusive", private: "--file-access-mounts=exclusive"},
		{annotations: "dev.gvisor.flag.overlay2=all:self", private: "--overlay2=all:self"},
		{annotations: "dev.gvisor.spec.mount.other.type=tmpfs"},
		{annotations: hint + "type=bind " + hint + "share=shared"},
		{annotations: hint + "type=tmpfs " + hint + "share=shared", private: hint},
		{annotations: "dev.gvisor.spec.mount.x.type=tmpfs dev.gvisor.spec.mount.x.source=/srv/out/", private: "mount.x."},
		{flags: recent, annotations: emptyDir, private: hint},
		{flags: recent, annotations: emptyDir + forced},
		{flags: recent, annotations: emptyDir + forced, stopped: true, private: hint},
		{annotations: emptyDir + forced, private: hint},
	} {
		annotations := map[string]string{}
		for annotation := range strings.FieldsSeq(c.annotations) {
			key, value, _ := strings.Cut(annotation, "=")
			annotations[key] = value
		}
		mount := container.Mount{Type: container.TypeBind, Name: "out", Source: "/srv/out"}
		why, _ := WhyPrivate(mount, strings.Fields(c.flags), annotations, !c.stopped)
		if (why == "") != (c.private == "") || !strings.Contains(why, c.private) {
			t.Errorf("%+v: got %q", c, why)
		}
	}
}

func TestAMountIsPrivateIfAnyOfItsHintsSaysSo(t *testing.T) {
	annotations := map[string]string{
		"dev.gvisor.spec.mount.out.type":     "bind",
		"dev.gvisor.spec.mount.out.share":    "shared",
		"dev.gvisor.spec.mount.other.type":   "tmpfs",
		"dev.gvisor.spec.mount.other.source": "/srv/out",
	}
	mount := container.Mount{Type: container.TypeBind, Name: "out", Source: "/srv/out"}
	for range 100 { // Go visits a map in a new order each time.
		if why, _ := WhyPrivate(mount, nil, annotations, true); !strings.Contains(why, "mount.other.") {
			t.Fatalf("got %q", why)
		}
	}
}
