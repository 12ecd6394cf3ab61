//go:build containers

package containers

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

// layerless shows no layers of an image, as with containerd's image store.
var layerless = &engine{name: "docker-vfs", flags: []string{"--storage-driver", "vfs"}}

func TestOwnersWhereTheEngineShowsNoLayers(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/inputs", "/var/run/data"))
		for user, want := range map[string]copywork.Owner{"root": {}, "1234:root": {UID: 1234}, "1234": {UID: 1234}} {
			b := e.create(t, "-v /inputs --user "+user)
			warned := strings.Contains(s.Sluice("stage", b.name, "file").OK().Stderr, "group 0 was assumed")
			rig.Equal(t, "whether there is a warning for "+user, warned, user == "1234")
			rig.Equal(t, "the owner for "+user, s.ownerOf(b.at("/inputs/file")), want)
		}
		s.Sluice("stage", e.create(t, "-v /inputs --user app").name, "file").Fails(1, copywork.NotRunning, "--owner")

		// The image's links cannot be read either, so only the destination names a volume before the start.
		b := e.create(t, "-v /var/run/data")
		s.Sluice("cp", "file", b.at("/run/data/")).Fails(1, copywork.NotRunning, "destination")
		s.Sluice("cp", "file", b.at("/var/run/data/")).OK()
		b.do("start")
		s.holds(b.at("/run/data/file"), "local")
	}, layerless)
}
