//go:build releases

package compatibility

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// TestVersionsWorkTogether tries each mix of a release's programs with today's. An upgrade passes
// through those in which the hub is today's. The others hold while both share a link protocol, and
// an operator meets them after going back to a hub's backup.
func TestVersionsWorkTogether(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		both := []version{release, today}
		for _, hub := range both {
			for _, agent := range both {
				for _, cli := range both {
					if hub == agent && agent == cli {
						continue
					}
					t.Run(fmt.Sprintf("hub=%s,agent=%s,cli=%s", hub.name, agent.name, cli.name), func(t *testing.T) {
						t.Parallel()
						s := newFixture(t, hub, cli)
						host := s.addHost("host", agent)
						s.copies(host)
						s.syncs(host)
						s.edits(host)
						s.tickets(host)
						s.administers(host)
					})
				}
			}
		}
	})
}

func (s *fixture) copies(host *rig.Agent) {
	t := s.t
	testkit.WriteFile(t, s.Path("tree/large"), large)
	testkit.WriteFile(t, s.Path("tree/sub/日本語.txt"), "small")
	testkit.Must(t, os.Chmod(s.Path("tree/large"), 0o750))
	testkit.Must(t, os.Symlink("large", s.Path("tree/link")))
	s.sluice("cp", "--strict", "tree", "box:/").OK()
	s.sluice("cp", "--replace", "--no-fsync", "--compress", "always", "tree", "box:/").OK()
	s.sluice("cp", "box:/tree", "back").OK()
	testkit.Same(t, testkit.Snap(t, s.Path("back")), testkit.Snap(t, s.Path("tree")))
	same(t, "the output of cat", s.sluice("cat", "box:/tree/large").OK().Stdout, large)

	s.sluice("cp", "--include", "**/*.txt", "box:/tree/.", "some").OK()
	holds(t, s.Path("some/sub/日本語.txt"), "small")
	isAbsent(t, s.Path("some/large"))

	unpack := s.command("cp", "-", "box:/unpacked")
	unpack.Stdin = strings.NewReader(s.sluice("cp", "box:/tree/.", "-").OK().Stdout)
	rig.Run(t, unpack).OK()
	holds(t, inBox(host, "unpacked/large"), large)

	s.sluice("stage", "box", "tree/large", "tree/sub").OK()
	s.sluice("collect", "--dir", "/inputs", "box", "collected").OK()
	holds(t, s.Path("collected/sub/日本語.txt"), "small")

	s.sluice("work", "wait", s.sluice("cp", "--detach", "tree/large", "box:/detached").OK().Line()).OK()
	s.sluice("work", "get", s.sluice("cp", "--detach", "--keep", "5m", "box:/detached").OK().Line(), "fetched").OK()
	holds(t, s.Path("fetched"), large)
}

func (s *fixture) syncs(host *rig.Agent) {
	t := s.t
	testkit.WriteFile(t, inBox(host, "synced/stale"), "")
	testkit.WriteFile(t, inBox(host, "synced/spared.log"), "spared")
	s.sluice("sync", "--delete", "--checksum", "--exclude", "*.log", "tree", "box:/synced").OK()
	isAbsent(t, inBox(host, "synced/stale"))
	holds(t, inBox(host, "synced/spared.log"), "spared")
	if again := s.sluice("sync", "--json", "tree", "box:/synced").OK().Receipt(); again.Files != 0 {
		t.Errorf("a second sync sent %d files", again.Files)
	}
	s.sluice("sync", "--delete", "--strict", "--exclude", "*.log", "box:/synced", "mirror").OK()
	testkit.Same(t, testkit.Snap(t, s.Path("mirror")).Below(), testkit.Snap(t, s.Path("tree")).Below())

	// Today's client asks for a delta here, and must send the file whole if the hub or the agent cannot make one.
	testkit.WriteFile(t, s.Path("tree/large"), "inserted"+large)
	s.sluice("sync", "tree", "box:/synced").OK()
	s.sluice("sync", "box:/synced", "mirror").OK()
	holds(t, s.Path("mirror/large"), "inserted"+large)
	if s.cli.name != "today" {
		return
	}
	s.sluice("sync", "--gitignore", "tree", "box:/synced").Fails(1, copywork.Unsupported)
	s.sluice("sync", "--watch", "box:/synced", "mirror").Fails(1, copywork.Unsupported)
	watch := rig.Launch(t, s.command("sync", "--watch", "tree", "box:/synced"))
	watch.AwaitLog("Watching")
	testkit.WriteFile(t, s.Path("tree/watched"), "")
	testkit.Eventually(t, "the new file arrives", func() bool { return rig.Exists(inBox(host, "synced/watched")) })
	watch.Stop().OK()
}

func (s *fixture) edits(host *rig.Agent) {
	t := s.t
	s.sluice("mkdir", "--owner", fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), "box:/made/").OK()
	s.sluice("mv", "box:/tree/sub/", "box:/made/").OK()
	same(t, "the listing", s.sluice("ls", "-R", "box:/made/").OK().Stdout, "sub\nsub/日本語.txt\n")
	entry := rig.Decode[copywork.Entry](t, s.sluice("stat", "--json", "box:/tree/link").OK().Stdout)
	same(t, "the link's target", entry.Target, "large")
	s.sluice("rm", "box:/made").Fails(1, copywork.IsADirectory)
	s.sluice("rm", "-r", "--id", "once", "box:/made/").OK()
	s.sluice("rm", "-r", "--id", "once", "box:/made/").OK()
	isAbsent(t, inBox(host, "made"))
	s.sluice("cat", "box:/made").Fails(1, copywork.NotFound, "/made")
	// A folder runs no commands, so this refusal shows that the request came through to the agent.
	s.sluice("exec", "--env", "A=b", "--timeout", "1m", "box", "--", "true").Fails(125, copywork.Unsupported)
}

func (s *fixture) tickets(host *rig.Agent) {
	s.do(200, "PUT "+s.sluice("ticket", "put", "--max-bytes", "1MiB", "box:/by-ticket").OK().Line(), large)
	holds(s.t, inBox(host, "by-ticket"), large)
	link := s.sluice("ticket", "get", "--filename", "saved", "box:/by-ticket").OK().Line()
	same(s.t, "the download", s.do(200, "GET "+link, "").body, large)
}

func (s *fixture) administers(host *rig.Agent) {
	t := s.t
	type record struct{ ID, Key, Name, State string }
	key := rig.Decode[record](t,
		s.sluice("key", "create", "--json", "--allow", "read", "--sandbox", "b*", "--ttl", "1h").OK().Stdout)
	withKey := s.as(key.Key).sluice
	withKey("ls", "box:/").OK()
	withKey("mkdir", "box:/forbidden").Fails(1, copywork.Forbidden)
	s.sluice("key", "revoke", key.ID).OK()
	withKey("ls", "box:/").Fails(1, copywork.Unauthenticated)

	s.sluice("token", "revoke", rig.Decode[record](t, s.sluice("token", "create", "--json").OK().Stdout).ID).OK()
	for _, kind := range []string{"key", "token", "sandbox", "provider", "work"} {
		if len(rig.Decode[[]record](t, s.sluice(kind, "ls", "--json").OK().Stdout)) == 0 {
			t.Errorf("sluice %s ls lists nothing", kind)
		}
	}
	s.sluice("provider", "drain", "--wait", host.Name).OK()
	s.sluice("provider", "undrain", host.Name).OK()
	shown := rig.Decode[record](t, s.sluice("provider", "show", "--json", host.Name).OK().Stdout)
	same(t, "the provider's state", shown.State, "online")
}
