package fleet

import (
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

const shortLives = `certificate_ttl = "9s"` + "\n"

func (s fixture) outlive(cert *x509.Certificate) {
	testkit.Eventually(s.T, "a certificate has expired", func() bool { return time.Now().After(cert.NotAfter) })
}

func (s fixture) checkProfile(cert *x509.Certificate, subject, name string) {
	s.T.Helper()
	got := fmt.Sprint(cert.Subject.CommonName, cert.URIs, cert.DNSNames, cert.IPAddresses, cert.IsCA)
	if got != subject+"[sluice://provider/"+name+"] [] [] false" ||
		!slices.Equal(cert.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		s.T.Errorf("the certificate says %s, for %v", got, cert.ExtKeyUsage)
	}
}

func TestACertificateNamesItsHostForADay(t *testing.T) {
	s := start(t, rig.Options{NoAgent: true})
	s.enrolls(s.Path("host"), "sluice-hub", s.Token(), true)
	cert := linkclient.Identity(s.T, s.Path("host")).Certificate()
	s.checkProfile(cert, "sluice-hub", "sluice-hub")
	if life := cert.NotAfter.Sub(cert.NotBefore); life != 24*time.Hour+5*time.Minute {
		t.Errorf("it lasts for %s", life)
	}
}

func TestTransfersOutlastEveryCertificate(t *testing.T) {
	s := start(t, rig.Options{HubConfig: shortLives})
	content := testkit.NoiseString(1, 8<<20)
	testkit.WriteFile(t, s.Path("in"), content)
	testkit.WriteFile(t, filepath.Join(s.Box, "out"), content)
	archive := rig.Run(t, rig.Command("tar", nil, "-C", s.Dir, "-cf", "-", "in")).OK().Stdout

	upload, download := s.Command("cp", "--compress", "never", "-", "box:/dir"), s.Command("cat", "box:/out")
	feed, err := upload.StdinPipe()
	testkit.Must(t, err)
	drain, sink, err := os.Pipe()
	testkit.Must(t, err)
	download.Stdout = sink
	uploading, downloading := rig.Launch(t, upload), rig.Launch(t, download)
	testkit.Must(t, sink.Close())
	_, err = io.WriteString(feed, archive[:4<<20])
	testkit.Must(t, err)
	testkit.Eventually(t, "the agent is staging", func() bool {
		entries, _ := os.ReadDir(s.Box)
		return len(entries) > 1
	})

	certificates := func() []*x509.Certificate {
		return []*x509.Certificate{
			linkclient.Identity(s.T, s.Agent.StateDir).Certificate(),
			s.served(s.Link)[0],
			s.served(s.URL)[0],
		}
	}
	first := certificates()
	for _, cert := range first {
		s.outlive(cert)
	}
	testkit.Eventually(t, "all are renewed", func() bool {
		return !slices.ContainsFunc(
			certificates(),
			func(cert *x509.Certificate) bool { return slices.ContainsFunc(first, cert.Equal) },
		)
	})

	_, err = io.WriteString(feed, archive[4<<20:])
	testkit.Must(t, err)
	testkit.Must(t, feed.Close())
	got, err := io.ReadAll(drain)
	testkit.Must(t, err)
	uploading.Wait().OK()
	downloading.Wait().OK()
	if string(got) != content || testkit.ReadFile(t, filepath.Join(s.Box, "dir/in")) != content {
		t.Error("a copy differs")
	}
}

func TestAHostThatWasOffComesBackWithinTheWindow(t *testing.T) {
	const day = 24 * time.Hour
	s := start(t, rig.Options{HubConfig: shortLives})
	s.Agent.Stop().OK()
	lapsed, revoked := s.Enroll("lapsed"), s.Enroll("revoked")
	s.Sluice("provider", "revoke", "revoked").OK()
	s.outlive(linkclient.Identity(s.T, revoked.StateDir).Certificate())
	s.enrolls(s.Agent.StateDir, "host", s.Token(), false)
	s.lastRenewed("host", 89*day)
	s.lastRenewed("lapsed", 91*day)

	s.Agent.Start()
	s.works()
	for agent, why := range map[*rig.Agent]string{lapsed: "has not renewed its certificate since",
		revoked: "was revoked at"} {
		agent.Launch(agent.Command())
		agent.AwaitLog(why)
		agent.Kill()
	}
	s.enroll(lapsed.StateDir, "lapsed", s.Token()).Fails(1, copywork.NameTaken, "--replace lapsed")
	s.enrolls(lapsed.StateDir, "lapsed", s.Token("--replace", "lapsed"), true)
	lapsed.Start()
}

func TestCertificatesRenew(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: `certificate_ttl = "12s"`})
	outlive := func() {
		expiry := certificateOf(t, r.Agent.StateDir).Leaf.NotAfter
		testkit.Eventually(t, "the certificate has expired", func() bool { return time.Now().After(expiry.Add(time.Second)) })
	}
	outlive()
	r.Sluice("mkdir", "box:/renewed-in-time").OK()
	r.Agent.Stop().OK()
	outlive()
	r.Agent.Start()
	r.Sluice("mkdir", "box:/back-after-expiry").OK()
}
