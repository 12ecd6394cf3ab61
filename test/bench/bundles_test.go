package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func BenchmarkBundleBytes(b *testing.B) {
	const size, sandboxes = 100 << 20, 20
	r := rig.Start(b, rig.Options{NoAgent: true})
	hops := map[string]*proxy.Proxy{"client to hub": proxy.Start(b, r.APIAddress()), "hub to host": proxy.Start(b, r.Link)}
	r.SetUpAgent(testkit.TempDir(b), testkit.TempDir(b))
	r.Agent.Configure(fmt.Sprintf("hub = %q", hops["hub to host"].Addr))
	r.Agent.Start()
	s := &fixture{r}
	source := s.randomFile(b, local, size)
	place := []string{"bundle", "place", "data"}
	var copies []string
	for range sandboxes {
		name, dir := s.NewSandbox()
		place = append(place, name+":/data")
		copies = append(copies, dir+"/data")
	}
	used := s.measure(func() {
		for _, args := range [][]string{{"bundle", "create", source, "--name", "data"}, place} {
			cmd := s.Command(args...)
			cmd.Env = append(cmd.Env, "SLUICE_URL=https://"+hops["client to hub"].Addr)
			rig.Run(b, cmd).OK()
		}
	})
	for _, path := range copies {
		testkit.Same(b, testkit.Snap(b, path), testkit.Snap(b, source))
	}
	for _, hop := range []string{"client to hub", "hub to host"} {
		measure := fmt.Sprintf("100 MiB to %d sandboxes on one host in %s s: %s", sandboxes, number(used.wall.Seconds()), hop)
		figure(b, measure, float64(hops[hop].Bytes())/size, "copies", used.cpu, atMost(1.05))
	}
}

// cachedBundle makes a bundle of source. The warm-up of a race brings it into the cache.
func (s *fixture) cachedBundle(source string) contender {
	id := s.Sluice("bundle", "create", source).OK().Line()
	return contender{name: "sluice bundle place", exact: true, copy: func(_, dst string) {
		s.Sluice("bundle", "place", id, s.remote(dst).String()).OK()
	}}
}

func BenchmarkBundleClone(b *testing.B) {
	testkit.NeedRoot(b)
	image, disk := filepath.Join(testkit.TempDir(b), "image"), testkit.TempDir(b)
	testkit.WriteFile(b, image, "")
	testkit.Must(b, os.Truncate(image, 4<<30))
	rig.Run(b, exec.Command(testkit.NeedProgram(b, "mkfs.xfs"), "-q", image)).OK()
	rig.Run(b, exec.Command("mount", "-o", "loop", image, disk)).OK()
	b.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	testkit.Must(b, os.Mkdir(disk+"/sandboxes", 0o755))
	r := rig.Start(
		b,
		rig.Options{NoAgent: true, AgentConfig: fmt.Sprintf("cache_dir = %q\ncache_bytes = \"2GiB\"", disk+"/cache")},
	)
	r.SetUpAgent(testkit.TempDir(b), disk+"/sandboxes")
	r.Agent.Start()
	s := &fixture{r}
	source := s.randomFile(b, local, 1<<30)
	course{fixture: s, way: in, source: source, runs: 3}.
		against(b, "A cached 1 GiB file, on XFS", s.cachedBundle(source), rival{s.sluice("cp", in), 0.1})
}

func BenchmarkBundleTree(b *testing.B) {
	s := newFixture(b)
	source := s.goTree(b, local)
	localCopy := contender{name: "`cp -a` and `sync`, local", exact: true, copy: func(src, dst string) {
		rig.Run(b, rig.Command("cp", nil, "-a", src, dst)).OK()
		rig.Run(b, rig.Command("sync", nil)).OK()
	}}
	course{fixture: s, way: in, source: source, runs: 5}.
		against(b, "Go's source tree, cached", s.cachedBundle(source), rival{localCopy, 1})
}
