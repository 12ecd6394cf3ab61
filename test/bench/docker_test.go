package bench

import (
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// dockerCP starts an engine, with a container that has the sandbox's folder as a bind mount. docker cp needs no process
// in it. Without root or Docker, there is no such rival.
func (s *fixture) dockerCP(b *testing.B, w way) []rival {
	if alone {
		return nil
	}
	if !rig.CanStartDocker() {
		b.Log("docker cp is left out: it needs root and dockerd")
		return nil
	}
	e := rig.StartDocker(b)
	testkit.WriteFile(b, e.Dir+"/empty.tar", string(make([]byte, 1024)))
	e.Do("import", e.Dir+"/empty.tar", "empty")
	e.Do("create", "--name", "box", "--network", "none", "--volume", s.Box+":"+s.Box, "empty", "none")
	return []rival{{contender{name: "`docker cp`, local", copy: func(src, dst string) {
		e.Do(append([]string{"cp"}, w.ends(src, dst, func(path string) string { return "box:" + path })...)...)
	}}, 0}}
}
