package agent

import (
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestSourcesInTheConfig(t *testing.T) {
	dir := testkit.TempDir(t)
	testkit.WriteFile(t, dir+"/box/file", "")
	const docker = `type = "docker"; socket = "DIR/engine/api.sock"; label = "sluice=on"`
	for source, want := range map[string]string{
		docker: "",
		docker + `; mounts = ["/inputs/", "/a//b"]; exec = true`:   "",
		`type = "single"; name = "vm"; path = "DIR/box"`:           "",
		docker + `; mounts = ["inputs"]`:                           "source.mounts",
		docker + `; mounts = ["/a/../b"]`:                          "source.mounts",
		docker + `; mounts = [""]`:                                 "source.mounts",
		docker + `; mounts = ["/"]`:                                "needs no entry",
		docker + `; mounts = ["/dev/shm"]`:                         "never entered",
		docker + `; path = "DIR/box"`:                              "source.path",
		docker + `; [[source]]; ` + docker:                         "two sources",
		`type = "dir"; path = "DIR/engine"; [[source]]; ` + docker: "engine's socket",
		`type = "docker"; socket = "/run/x.sock"`:                  "source.label",
		`type = "docker"; socket = "/run/x.sock"; label = "a = b"`: "source.label",
		`type = "docker"; socket = "unix:///x"; label = "a"`:       "source.socket",
		`type = "podman"`:                                          "for Podman too",
		`type = "dir"; path = "DIR/box"; exec = true`:              "source.exec",
		`type = "single"; path = "DIR/box"`:                        "source.name",
		`type = "single"; name = "vm"; path = "/etc"`:              "a system directory",
	} {
		text := strings.NewReplacer("DIR", dir, "; ", "\n").Replace(`state_dir = "DIR/state"; [[source]]; ` + source)
		testkit.WriteFile(t, dir+"/conf/agent.toml", text)
		_, err := LoadConfig(dir + "/conf/agent.toml")
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", source, err, want)
		}
	}
}
