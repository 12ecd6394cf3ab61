package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

// awaitRotation waits until the hub serves under the intermediate on its disk, which
// must not be old. It returns that one's fingerprint.
func (s fixture) awaitRotation(old string) (current string) {
	s.T.Helper()
	testkit.Eventually(s.T, "the hub serves under a new intermediate", func() bool {
		current = s.caStatus().Intermediate.Fingerprint
		return current != old && link.Fingerprint(s.served(s.Link)[1]) == current &&
			link.Fingerprint(s.served(s.URL)[1]) == current
	})
	return current
}

// takeRootKeyAway returns where it is now.
func (s fixture) takeRootKeyAway() string {
	testkit.Must(s.T, os.Rename(s.caFile("root.key"), s.Path("root.key")))
	return s.Path("root.key")
}

func TestRotationTouchesNoHost(t *testing.T) {
	s := start(t, rig.Options{})
	offline, token, before := s.Enroll("offline"), s.Token(), s.caStatus()
	oldKey := testkit.ReadFile(t, s.caFile("intermediate.key"))
	s.ca("rotate").OK()
	current := s.awaitRotation(before.Intermediate.Fingerprint)

	s.works()
	offline.Start()
	s.enrolls(s.Path("new"), "new", token, true)
	chain, err := linkclient.Identity(s.T, s.Path("new")).TLS().GetClientCertificate(nil)
	testkit.Must(t, err)
	if string(chain.Certificate[1]) != string(s.served(s.Link)[1].Raw) || strings.Contains(s.Agent.Log(), "link is down") {
		t.Errorf("a new host is under the old intermediate, or a link was cut:\n%s", s.Agent.Log())
	}
	if strings.Contains(testkit.ReadFile(t, s.caFile("intermediate.key")), oldKey) {
		t.Error("the old key is still there")
	}

	// A backup has the rotation, and needs no root key.
	s.takeRootKeyAway()
	rig.Run(t, s.Daemon("sluice-hub", "backup", "--state-dir", s.HubDir, s.Path("backup"))).OK()
	s.Hub.Stop().OK()
	clientConfig := testkit.ReadFile(t, s.ClientConfigFile())
	s.HubDir = s.Path("restored")
	rig.Run(t, s.Daemon("sluice-hub", "restore", "--state-dir", s.HubDir, s.Path("backup"))).OK()
	testkit.WriteFile(t, s.ClientConfigFile(), clientConfig)
	s.StartHub()
	if status := s.caStatus(); status.Intermediate.Fingerprint != current || status.Root != before.Root ||
		status.RootKeyOnHub ||
		!before.RootKeyOnHub {
		t.Errorf("the CA went from %+v to %+v", before, status)
	}
	s.works()
}

func TestRotationWithTheRootKeyOffTheHub(t *testing.T) {
	s := start(t, rig.Options{})
	rootKey, first := s.takeRootKeyAway(), s.caStatus().Intermediate.Fingerprint
	s.ca("rotate").Fails(1, copywork.NotFound, "--root-key", "ca request")

	rotate := s.Daemon("sluice-hub", "ca", "rotate", "--state-dir", s.HubDir, "--root-key", "-", "--ttl", "90d")
	rotate.Stdin = strings.NewReader(asPasted(testkit.ReadFile(t, rootKey)))
	rig.Run(t, rotate).OK()
	second := s.awaitRotation(first)
	if left := time.Until(s.caStatus().Intermediate.ExpiresAt).Round(24 * time.Hour); left != 90*24*time.Hour {
		t.Errorf("it lasts for %s", left)
	}

	testkit.WriteFile(t, s.Path("next.csr"), asPasted(s.ca("request").OK().Stdout))
	s.ca("request").OK() // must not void the first
	testkit.WriteFile(t, s.Path("next.pem"), asPasted(s.sign(s.CAFile(), rootKey).OK().Stdout))
	for range 2 {
		s.ca("rotate", "--cert", s.Path("next.pem")).OK()
	}
	s.awaitRotation(second)
	s.enrolls(s.Path("new"), "new", s.Token(), true)
	s.works()
	if left, _ := filepath.Glob(
		s.caFile("*"),
	); fmt.Sprint(
		left,
	) != fmt.Sprint(
		[]string{s.caFile("intermediate.key"), s.caFile("root.pem")},
	) {
		t.Errorf("the hub has %q", left)
	}
}

func asPasted(text string) string { return "\uFEFF  " + strings.ReplaceAll(text, "\n", " \r\n  ") }

func (s fixture) sign(root, rootKey string) rig.Result {
	return rig.Run(s.T, s.Daemon("sluice-hub", "ca", "sign", "--root", root, "--root-key", rootKey, s.Path("next.csr")))
}

func TestABadRotationChangesNothing(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	rig.Run(t, s.Daemon("sluice-hub", "init", "--state-dir", s.Path("other"), "--host", "localhost")).OK()
	otherRoot, otherKey, before := s.Path("other/ca/root.pem"), s.Path("other/ca/root.key"), s.caStatus()
	request := s.ca("request").OK().Stdout
	testkit.WriteFile(t, s.Path("next.csr"), request)
	testkit.WriteFile(t, s.Path("foreign.pem"), s.sign(otherRoot, otherKey).OK().Stdout)
	testkit.WriteFile(t, s.Path("empty"), "")
	testkit.WriteFile(
		t,
		s.Path("locked"),
		strings.ReplaceAll(testkit.ReadFile(t, otherKey), "PRIVATE", "ENCRYPTED PRIVATE"),
	)

	for _, c := range [][3]string{
		{"--root-key", otherKey, "not the key of the root"},
		{"--root-key", otherRoot, "no PEM private key"},
		{"--root-key", s.Path("empty"), "is empty"},
		{"--root-key", s.Path("locked"), "is encrypted"},
		{"--cert", s.Path("foreign.pem"), "does not verify under this hub's root"},
		{"--cert", s.CAFile(), "no open request"},
		{"--cert", s.Path("next.csr"), "no PEM certificate"},
	} {
		s.ca("rotate", c[0], c[1]).Fails(1, copywork.InvalidRequest, c[2])
	}
	s.ca("rotate", "--ttl", "0").Fails(2, copywork.InvalidRequest, "--ttl")
	s.sign(s.CAFile(), otherKey).Fails(1, copywork.InvalidRequest, "not the key of the root")
	testkit.WriteFile(t, s.Path("next.csr"), request[:len(request)/2])
	s.sign(otherRoot, otherKey).Fails(1, copywork.InvalidRequest, "not a whole certificate request")
	if after := s.caStatus(); after != before {
		t.Errorf("the CA went from %+v to %+v", before, after)
	}

	// A running hub outlasts a file that is wrong, and a rotation mends that.
	testkit.WriteFile(
		t,
		s.caFile("intermediate.key"),
		testkit.ReadFile(t, s.Path("other/ca/intermediate.key"))+testkit.ReadFile(t, s.Path("other/ca/intermediate.pem")),
	)
	s.Hub.AwaitLog("keeping the one in memory")
	s.enrolls(s.Path("new"), "new", s.Token(), true)
	s.ca("rotate").OK()
	s.awaitRotation(before.Intermediate.Fingerprint)
}

// A rotation writes a temporary file, renames it, and removes the first certificate.
func TestARotationThatWasKilledLeavesAWorkingCA(t *testing.T) {
	s := start(t, rig.Options{})
	first := testkit.ReadFile(t, s.caFile("intermediate.pem"))
	s.Hub.Stop().OK()
	s.ca("rotate").OK()
	rotated, temporary := s.caStatus(), s.caFile(".intermediate.key-123")
	testkit.WriteFile(t, s.caFile("intermediate.pem"), first)
	testkit.WriteFile(t, temporary, "half a key")
	s.StartHub()
	s.works()
	if got := link.Fingerprint(s.served(s.Link)[1]); got != rotated.Intermediate.Fingerprint {
		t.Errorf("the hub serves under %s", got)
	}
	s.ca("rotate").OK()
	if _, err := os.Stat(temporary); err == nil {
		t.Error("the temporary file stays")
	}
}

func TestAnIntermediateNearItsEnd(t *testing.T) {
	metrics := "127.0.0.1:" + testkit.FreePort(t)
	s := start(t, rig.Options{HubConfig: fmt.Sprintf("metrics_listen = %q", metrics)})
	checkMetric := func() {
		t.Helper()
		page := rig.Scrape(t, metrics)
		want := fmt.Sprintf(`sluice_hub_ca_expiry_timestamp_seconds{certificate="intermediate"} %g`,
			float64(s.caStatus().Intermediate.ExpiresAt.Unix()))
		if !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
	checkMetric()

	// Without the root key the hub can only warn, and once it is too late, refuse to start.
	rootKey := s.takeRootKeyAway()
	s.ca("rotate", "--root-key", rootKey, "--ttl", "12s").OK()
	short := s.caStatus().Intermediate
	s.Hub.AwaitLog("the intermediate CA must be rotated before")
	s.Hub.Stop().OK()
	testkit.Eventually(t, "it has expired", func() bool { return time.Now().After(short.ExpiresAt) })
	rig.Run(t, s.Daemon("sluice-hub", "serve", "--state-dir", s.HubDir)).
		Fails(78, copywork.InvalidRequest, "intermediate certificate expired", "ca rotate")

	// With it, the hub rotates as it starts, and then as it runs.
	testkit.Must(t, os.Rename(rootKey, s.caFile("root.key")))
	s.StartHub()
	s.Hub.AwaitLog("signing with a new intermediate")
	last := s.caStatus().Intermediate.Fingerprint
	s.ca("rotate").OK()
	s.awaitRotation(last)
	checkMetric()
	s.works()
}
