//go:build releases

package compatibility

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// TestAnUpgradeLosesNothing follows docs/operating/upgrading.md: the hub first, then the agents, then the clients.
func TestAnUpgradeLosesNothing(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		s := newFixture(t, release, release)
		// The host "up" stays up while the hub is upgraded. The other two are down with staged work,
		// and one of them comes back as it was.
		up, lagging, upgraded := s.addHost("up", release), s.addHost("lagging", release), s.addHost("upgraded", release)
		repeatKeys := s.useIdempotencyKeys(up)
		fetchOutput := s.keepOutput(up)
		ticketsForHub, ticketsForAgent := s.issueTickets(up, "hub"), s.issueTickets(up, "agent")
		checkCredentials, rotateKey := s.issueCredentials(), s.issueKeyToRotate(up)
		laggingLanded, upgradedLanded := s.stageAndStop(lagging), s.stageAndStop(upgraded)
		finishCopy := s.beginCopy(up, "across-hub")

		s.Hub.Stop().OK()
		s.startHub(today)
		finishCopy()
		s.startHost(lagging, release)
		laggingLanded()
		repeatKeys()
		fetchOutput()
		ticketsForHub()

		finishCopy = s.beginCopy(up, "across-agent")
		up.Stop().OK()
		s.startHost(up, today)
		finishCopy()
		s.startHost(upgraded, today)
		upgradedLanded()
		ticketsForAgent()

		s.cli = today
		repeatKeys()
		fetchOutput()
		checkCredentials(today)
		rotateKey()
	})
}

// Each of the methods below leaves something in flight, and returns a function that checks it later.

func (s *fixture) useIdempotencyKeys(host *rig.Agent) (repeat func()) {
	t, box := s.t, "box@"+host.Name+":"
	testkit.WriteFile(t, s.Path("repeated/small"), "small")
	testkit.WriteFile(t, s.Path("repeated/large"), large)
	testkit.WriteFile(t, inBox(host, "once/doomed"), "")
	commands := [][]string{
		{"cp", "repeated/small", box + "/once/small"},
		{"cp", "repeated/large", box + "/once/large"},
		{"cp", "--exclude", "*.log", "repeated", box + "/once/tree"},
		{"sync", "--delete", "repeated", box + "/once/synced"},
		{"mkdir", box + "/once/made"},
		{"mv", box + "/once/made", box + "/once/moved"},
		{"rm", box + "/once/doomed"},
	}
	run := func() string {
		var ids []string
		for i, command := range commands {
			ids = append(
				ids,
				s.sluice(slices.Concat(command, []string{"--json", "--id", fmt.Sprint("key-", i)})...).OK().Receipt().ID,
			)
		}
		put := "PUT /v1/sandboxes/box@" + host.Name + "/file?path=/once/by-http"
		ids = append(ids, rig.Decode[copywork.Receipt](t, s.do(200, put, large, "Idempotency-Key: by-http").body).ID)
		return strings.Join(ids, " ")
	}
	first := run()
	testkit.Must(t, os.RemoveAll(inBox(host, "once")))
	return func() {
		if again := run(); again != first {
			t.Errorf("the repeats gave the works %s, want %s", again, first)
		}
		isAbsent(t, inBox(host, "once"))
		s.sluice("mkdir", "--id", "key-0", box+"/other").Fails(1, copywork.Conflict)
	}
}

func (s *fixture) keepOutput(host *rig.Agent) (fetch func()) {
	kept := map[string]string{}
	for _, content := range []string{"small", large} {
		testkit.WriteFile(s.t, inBox(host, "output"), content)
		kept[s.sluice("cp", "--detach", "box@"+host.Name+":/output").OK().Line()] = content
	}
	testkit.Must(s.t, os.Remove(inBox(host, "output")))
	return func() {
		for id, content := range kept {
			same(s.t, "the kept output", s.sluice("work", "get", id, "-").OK().Stdout, content)
		}
	}
}

func (s *fixture) issueTickets(host *rig.Agent, dir string) (use func()) {
	const claim, half = "Sluice-Claim: mine", 100_000
	ticket := func(direction, name string) string {
		return s.sluice("ticket", direction, "--ttl", "1h", fmt.Sprintf("box@%s:/%s/%s", host.Name, dir, name)).OK().Line()
	}
	testkit.WriteFile(s.t, inBox(host, dir+"/source"), large)
	download := ticket("get", "source")
	unused := ticket("put", "unused")
	begun := ticket("put", "begun")
	spent := ticket("put", "spent")
	s.do(204, "PUT "+begun, large[:half], claim, fmt.Sprint("Upload-Length: ", len(large)))
	s.do(200, "PUT "+spent, "first")
	return func() {
		same(s.t, "the download", s.do(200, "GET "+download, "").body, large)
		s.do(200, "PUT "+unused, large)
		holds(s.t, inBox(host, dir+"/unused"), large)
		s.do(200, "PATCH "+begun, large[half:], claim, fmt.Sprint("Upload-Offset: ", half))
		holds(s.t, inBox(host, dir+"/begun"), large)
		s.do(404, "PUT "+spent, "second")
	}
}

func (s *fixture) issueCredentials() (check func(agent version)) {
	newKey := func() (key struct{ ID, Key string }) {
		created := s.sluice("key", "create", "--json", "--allow", "read", "--sandbox", "box@up").OK()
		return rig.Decode[struct{ ID, Key string }](s.t, created.Stdout)
	}
	live, revoked, token := newKey(), newKey(), s.sluice("token", "create").OK().Stdout
	s.sluice("key", "revoke", revoked.ID).OK()
	return func(agent version) {
		s.do(200, "GET /v1/sandboxes/box@up/stat?path=/", "", "Authorization: Bearer "+live.Key)
		s.do(403, "GET /v1/sandboxes/box@lagging/stat?path=/", "", "Authorization: Bearer "+live.Key)
		s.do(401, "GET /v1/sandboxes/box@up/stat?path=/", "", "Authorization: Bearer "+revoked.Key)
		s.UseDaemons(agent.bin)
		s.Join(testkit.TempDir(s.t), "late", token).OK()
	}
}

// stageAndStop has a host accept three uploads, stops it, and then gives the hub their bytes.
// Two of them write one path, so the order must hold too.
func (s *fixture) stageAndStop(host *rig.Agent) (landed func()) {
	uploads := []struct{ path, content, work string }{
		{
			path:    "/staged",
			content: large + "older",
		},
		{path: "/staged", content: large + "newer"},
		{path: "/small", content: "small"},
	}
	for i, upload := range uploads {
		const submission = `{"sandbox":"box@%s","detach":true,"request":{"kind":"in","path":%q,"shape":{"format":"file"}}}`
		answer := s.do(201, "POST /v1/work", fmt.Sprintf(submission, host.Name, upload.path))
		uploads[i].work = rig.Decode[copywork.Receipt](s.t, answer.body).ID
	}
	host.Stop().OK()
	for _, upload := range uploads {
		s.do(202, "PUT /v1/work/"+upload.work+"/content", upload.content)
	}
	return func() {
		for _, upload := range uploads {
			s.sluice("work", "wait", upload.work).OK()
		}
		holds(s.t, inBox(host, "staged"), large+"newer")
		holds(s.t, inBox(host, "small"), "small")
	}
}

// beginCopy starts `sluice cp -`, and returns once the hub has some of its bytes.
func (s *fixture) beginCopy(host *rig.Agent, dir string) (finish func()) {
	t, content := s.t, testkit.NoiseString(2, 4<<20)
	cmd := s.command("cp", "-", "box@"+host.Name+":/"+dir)
	stdin, err := cmd.StdinPipe()
	testkit.Must(t, err)
	copying, archive := rig.Launch(t, cmd), tar.NewWriter(stdin)
	testkit.Must(t, archive.WriteHeader(&tar.Header{Name: "file", Mode: 0o644, Size: int64(len(content))}))
	_, err = archive.Write([]byte(content[:len(content)/2]))
	testkit.Must(t, err)
	testkit.Eventually(t, "the hub has some of the copy", func() bool {
		newest := rig.Decode[struct{ Items []copywork.Receipt }](t, s.do(200, "GET /v1/work?limit=1", "").body).Items[0]
		return newest.Path == "/"+dir &&
			s.do(200, "HEAD /v1/work/"+newest.ID+"/content", "").header.Get("Upload-Offset") != "0"
	})
	return func() {
		_, err := archive.Write([]byte(content[len(content)/2:]))
		testkit.Must(t, errors.Join(err, archive.Close(), stdin.Close()))
		copying.Wait().OK()
		holds(t, inBox(host, dir+"/file"), content)
	}
}

// TestTheWayBackIsTheBackup restores the backup that an upgrade begins with, after today's hub has run.
func TestTheWayBackIsTheBackup(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		s := newFixture(t, release, release)
		host := s.addHost("host", release)
		backup := s.Path("hub.tar")
		rig.Run(t, s.Daemon("sluice-hub", "backup", "--state-dir", s.HubDir, backup)).OK()
		clientConfig := testkit.ReadFile(t, s.HubDir+"/client.toml")
		s.Hub.Stop().OK()
		s.startHub(today)
		s.sluice("mkdir", "box:/upgraded").OK()

		// Today's hub restores a release's backup too.
		for _, hub := range []version{release, today} {
			s.Hub.Stop().OK()
			testkit.Must(t, os.RemoveAll(s.HubDir))
			s.UseDaemons(hub.bin)
			rig.Run(t, s.Daemon("sluice-hub", "restore", "--state-dir", s.HubDir, backup)).OK()
			testkit.WriteFile(t, s.HubDir+"/client.toml", clientConfig)
			s.StartHub()
			s.do(200, "PUT /v1/sandboxes/box/file?path=/"+hub.name, large)
			holds(t, inBox(host, hub.name), large)
		}
	})
}
