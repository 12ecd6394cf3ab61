package fleet

import (
	"context"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func TestHostsThatEnrollAtOnceGetNoMoreThanTheTokensCount(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	token := s.Token("--uses", "3")
	var hosts []*rig.Process
	for i := range 10 {
		hosts = append(hosts, rig.Launch(t, s.JoinCommand(s.Path(fmt.Sprint(i)), fmt.Sprint("host-", i), token, "--json")))
	}
	joined := 0
	for _, host := range hosts {
		if result := host.Wait(); result.Exit == 0 {
			joined++
		} else {
			result.Fails(1, copywork.Unauthenticated, "used up")
		}
	}
	if joined != 3 || s.audited("provider enrolled") != 3 {
		t.Errorf("%d hosts joined, and the hub says %d", joined, s.audited("provider enrolled"))
	}
}

func TestTheSameTokenFinishesAnEnrollmentThatWasCutShort(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true, Crashpoints: true})
	network := proxy.Start(t, s.Link)
	for _, c := range []struct {
		name, step string
		fault      func(enrolling *rig.Process)
	}{
		{"reply-lost", "hub.certified", func(*rig.Process) { network.Cut() }},
		{"hub-killed", "hub.certified", func(*rig.Process) { s.KillAndRestartHub() }},
		{"host-killed", "agent.certified", (*rig.Process).Kill},
	} {
		// The second round replaces an identity, which has to stay whole meanwhile.
		for round := range 2 {
			dir, token := s.Path(c.name), s.via(network.Addr, s.Token())
			s.Arm(t, c.step)
			enrolling := rig.Launch(t, s.JoinCommand(dir, c.name, token, "--json"))
			s.AwaitStep(t, c.step)
			c.fault(enrolling)
			if enrolling.Wait().Exit == 0 {
				t.Fatalf("%s: enroll did not notice", c.name)
			}
			s.Release(c.step)
			if round == 1 {
				linkclient.Identity(s.T, dir)
			}
			s.enroll(s.Path("rival"), "rival", token).Fails(1, copywork.Unauthenticated, "used up")
			s.enrolls(dir, c.name, token, true)
			s.Sluice("provider", "rm", c.name).OK()
		}
	}
}

func TestAValidIdentityIsLeftAlone(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	dir, spent, fresh := s.Path("host"), s.Token(), s.Token()
	s.enrolls(dir, "host", spent, true)
	record := func() string {
		return s.Sluice("provider", "ls", "--json").OK().Stdout + s.Sluice("token", "ls", "--json").OK().Stdout
	}
	before := record()
	s.enrolls(dir, "host", spent, false)
	s.enrolls(dir, "other-name", fresh, false)
	if after := record(); after != before || s.audited("certificate renewed")+s.audited("refused") > 0 {
		t.Errorf("the hub noted something, and went from\n%s to\n%s", before, after)
	}
	s.Hub.Stop().OK()
	s.enrolls(dir, "host", fresh, false)
}

// lastRenewed moves a provider's last renewal into the past.
func (s fixture) lastRenewed(name string, ago time.Duration) {
	db, err := sql.Open("sqlite", filepath.Join(s.HubDir, "hub.db")+"?_pragma=busy_timeout(10000)")
	testkit.Must(s.T, err)
	defer db.Close()
	_, err = db.Exec(
		`UPDATE providers SET record = json_set(record, '$.certified', ?) WHERE id = ?`,
		time.Now().Add(-ago).Format(time.RFC3339),
		name,
	)
	testkit.Must(s.T, err)
}

func TestADisownedHostEnrollsAgainWithANewKey(t *testing.T) {
	s := start(t, rig.Options{})
	dir := s.Agent.StateDir
	for _, c := range []struct {
		disown func()
		flags  []string
	}{
		{func() { s.Sluice("provider", "rm", "host").OK() }, nil},
		{func() { s.Sluice("provider", "revoke", "host").OK() }, []string{"--replace", "host"}},
		{func() { s.enrolls(s.Path("successor"), "host", s.Token("--replace", "host"), true) },
			[]string{"--replace", "host"}},
	} {
		s.Agent.Stop()
		old, spent := testkit.TempDir(t), s.Token()
		testkit.Must(t, os.CopyFS(old, os.DirFS(dir)))
		s.Sluice("token", "revoke", idOf(t, spent)).OK()
		c.disown()

		s.enroll(dir, "host", spent).Fails(1, copywork.Unauthenticated, "no longer accepts this host as host", "revoked")
		if c.flags != nil {
			s.enroll(dir, "host", s.Token()).Fails(1, copywork.NameTaken, "--replace host")
		}
		if !linkclient.Identity(s.T, dir).Certificate().Equal(linkclient.Identity(s.T, old).Certificate()) {
			t.Error("an enrollment that failed has changed the identity")
		}
		token := s.Token(c.flags...)
		s.enrolls(dir, "host", token, true)
		s.enrolls(dir, "host", token, false)
		s.Agent.Start()
		s.works()
		// Whoever has the old key is still out.
		s.enroll(old, "host", token).Fails(1, copywork.Unauthenticated, "no longer accepts")
	}
	if hosts := rig.Decode[[]client.Provider](t, s.Sluice("provider", "ls", "--json").OK().Stdout); len(hosts) != 1 {
		t.Errorf("the hub has %v", hosts)
	}
}

func TestAKeyThatWasRevokedBeforeItsEnrollmentEndedIsNotTriedForEver(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true, Crashpoints: true})
	s.Arm(t, "agent.certified")
	enrolling := rig.Launch(t, s.JoinCommand(s.Path("host"), "host", s.Token(), "--json"))
	s.AwaitStep(t, "agent.certified")
	enrolling.Kill()
	s.Sluice("provider", "revoke", "host").OK()
	s.enrolls(s.Path("host"), "host", s.Token("--replace", "host"), true)
}

func TestEnrolling(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	join := func(dir, token, name string) rig.Result {
		testkit.WriteFile(t, r.Path("token"), "\uFEFF "+token+" \r\n\r\n")
		return rig.Run(
			t,
			r.Daemon(
				"sluice-agent",
				"enroll",
				"--json",
				"--state-dir",
				r.Path(dir),
				"--token-file",
				r.Path("token"),
				"--name",
				name,
			),
		)
	}
	changed := func(result rig.Result) bool { return rig.Decode[struct{ Changed bool }](t, result.OK().Stdout).Changed }
	first, second := r.Token(), r.Token()

	parsed, err := link.ParseJoinToken(first)
	testkit.Must(t, err)
	join(
		"a",
		strings.Replace(first, parsed.Fingerprint, strings.Repeat("0", 64), 1),
		"a",
	).Fails(1, copywork.Unauthenticated, "token's CA", "not sent")
	join("a", first[:40], "a").Fails(1, copywork.InvalidRequest, "sluice token create")
	join("a", first, "a b").Fails(1, copywork.InvalidRequest, "provider name")
	if !changed(join("a", first, "a")) || changed(join("a", first, "a")) {
		t.Error("only the first enrollment should change anything")
	}
	join("b", first, "b").Fails(1, copywork.Unauthenticated, "used up")
	join("b", second, "a").Fails(1, copywork.NameTaken, "--name")
	join("b", second, "b").OK()

	info, err := os.Stat(r.Path("a/identity.json"))
	if testkit.Must(t, err); info.Mode().Perm() != 0o600 {
		t.Errorf("the identity has mode %v", info.Mode())
	}
	block, _ := pem.Decode([]byte(r.Config.CA))
	root, err := x509.ParseCertificate(block.Bytes)
	if testkit.Must(t, err); link.Fingerprint(root) != parsed.Fingerprint || parsed.Address != r.Link {
		t.Errorf("the token names %s at %s", parsed.Fingerprint, parsed.Address)
	}
}

func TestAJoinTokenAdmitsNoMoreThanItsCount(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	token := r.Token("--uses", "3")
	var joined atomic.Int32
	var hosts sync.WaitGroup
	for i := range 12 {
		hosts.Go(func() {
			name := fmt.Sprint("host-", i)
			if _, _, err := enroll.Join(context.Background(), r.Path(name), token, name); err == nil {
				joined.Add(1)
			} else if !errors.Is(err, copywork.Unauthenticated) {
				t.Error(err)
			}
		})
	}
	if hosts.Wait(); joined.Load() != 3 {
		t.Errorf("%d hosts joined", joined.Load())
	}
}
