//go:build containers

package containers

import (
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// awaitOutput waits until a command that goes on running has printed each text.
func awaitOutput(t *testing.T, p *rig.Process, texts ...string) {
	t.Helper()
	for _, text := range texts {
		testkit.Eventually(t, "the command has printed "+text, func() bool {
			exited := p.Exited()
			found := strings.Contains(p.Stdout(), text)
			if exited && !found {
				t.Fatalf("the command ended before it printed %q:\n%s%s", text, p.Stdout(), p.Log())
			}
			return found
		})
	}
}

func TestLiveCallsOnAContainer(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/srv/data"))
		b := e.run(t, "--workdir /srv -v /srv/data -v /srv/closed")
		const imageFile, volumeFile = "/srv/from-image/file", "/srv/data/log"
		b.sh("printf 0123 >" + volumeFile)
		readsTheVolume := func(state string) {
			t.Helper()
			shown := rig.Decode[client.SandboxDetails](t, s.Sluice("sandbox", "show", "--json", b.name).OK().Stdout)
			rig.Equal(t, "the state", string(shown.State), state)
			rig.Equal(t, "the working directory", shown.Workdir.String(), "/srv")
			if len(shown.Mounts) != 1 || shown.Mounts[0].String() != "/srv/data" {
				t.Errorf("the mounts are %v, want only /srv/data", shown.Mounts)
			}
			entry := rig.Decode[copywork.Entry](t, s.Sluice("stat", "--json", b.at(volumeFile)).OK().Stdout)
			rig.Equal(t, "the type", entry.Type, copywork.TypeFile)
			rig.Equal(t, "the range", s.Sluice("cat", "--bytes", "1-2", b.at(volumeFile)).OK().Stdout, "12")
		}
		readsTheVolume("running")
		rig.Equal(t, "the range", s.Sluice("cat", "--bytes", "5-7", b.at(imageFile)).OK().Stdout, "the")

		watch := rig.Launch(t, s.Command("watch", b.at("/srv")))
		inImage := rig.Launch(t, s.Command("cat", "--follow", b.at(imageFile)))
		inVolume := rig.Launch(t, s.Command("cat", "--follow", b.at(volumeFile)))
		awaitOutput(t, watch, "ready\n")
		awaitOutput(t, inImage, "from the image")
		awaitOutput(t, inVolume, "0123")
		// The first write to a file of the image copies it to the overlay's upper layer, which is no rotation.
		b.sh("cd /srv; : >closed/unseen; printf ' and more' >>from-image/file; printf 45 >>data/log; " +
			"mkdir data/new; : >data/new/f")
		awaitOutput(t, watch, "modified from-image/file\n", "modified data/log\n", "created data/new/f\n")
		awaitOutput(t, inImage, "from the image and more")
		awaitOutput(t, inVolume, "012345")
		b.sh("mv /srv/from-image/file /srv/from-image/file.1; printf ', rotated' >" + imageFile)
		awaitOutput(t, inImage, ", rotated")
		rig.Equal(t, "what was followed", inImage.Stdout(), "from the image and more, rotated")
		if strings.Contains(watch.Stdout(), "unseen") {
			t.Errorf("the watch has entered a mount that is not listed:\n%s", watch.Stdout())
		}

		b.do("kill")
		watch.Wait().Fails(1, copywork.NotRunning)
		inImage.Wait().Fails(1, copywork.NotRunning)
		readsTheVolume("stopped")

		// A volume outlives its container's processes, so it can still be followed and watched.
		watch = rig.Launch(t, s.Command("watch", b.at("/srv/data")))
		awaitOutput(t, watch, "ready\n")
		s.Sluice("cp", "file", b.at(volumeFile)).OK()
		awaitOutput(t, watch, "created log\n")
		awaitOutput(t, inVolume, "012345local")
		b.do("rm", "--volumes")
		watch.Wait().Fails(1, copywork.SandboxNotFound)
		inVolume.Wait().Fails(1, copywork.SandboxNotFound)
	}, docker)
}
