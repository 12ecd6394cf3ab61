package daemons

import (
	"archive/tar"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/sluice/agent"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestStatusFollowsTheAgent(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token())
	h.launch("status").Wait().Fails(1, copywork.NotRunning, "systemctl start")

	p := h.start()
	got := h.status()
	if got.Provider != "host" || got.Hub != r.Link || got.PID != p.PID() ||
		time.Until(got.CertificateExpiresAt) < 23*time.Hour {
		t.Errorf("%+v", got)
	}
	if text := h.launch("status").
		Wait().
		OK().
		Stdout; !strings.Contains(text, "online") ||
		!strings.Contains(text, "0 open") {
		t.Error(text)
	}

	upload := r.Command("cp", "-", "box:/")
	stdin, err := upload.StdinPipe()
	testkit.Must(t, err)
	rig.Launch(t, upload)
	archive := tar.NewWriter(stdin)
	testkit.Must(t, archive.WriteHeader(&tar.Header{Name: "endless", Size: 1 << 30}))
	_, err = io.CopyN(archive, testkit.Noise(1), 4<<20)
	testkit.Must(t, err)
	testkit.Eventually(t, "status shows the copy", func() bool { return h.status().RunningWorks == 1 })

	r.Hub.Kill()
	h.await(agent.Offline)
	h.launch("status").Wait().Fails(75, copywork.HubUnreachable, "offline")

	p.Pause()
	testkit.Eventually(t, "a frozen agent is silent", func() bool {
		longAgo := time.Now().Add(-time.Hour)
		return os.Chtimes(h.stateDir+"/status.json", longAgo, longAgo) == nil && h.status().State == agent.Silent
	})

	p.Kill()
	if got := h.status(); got.State != agent.Stopped || got.Provider != "host" || got.PID != 0 || got.Error != nil ||
		got.OpenWorks != 1 {
		t.Errorf("after kill -9: %+v", got)
	}
	testkit.WriteFile(t, h.stateDir+"/status.json", `{"format":1,"sta`)
	if got := h.status(); got.State != agent.Stopped || got.Provider != "host" {
		t.Errorf("after a power cut: %+v", got)
	}
	testkit.WriteFile(t, h.stateDir+"/status.json", `{"format":2}`)
	h.launch("status").Wait().Fails(1, copywork.Unsupported, "version 2")
}

func TestStatusWorksWithAConfigThatWasSpoiledSinceTheStart(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token())
	p := h.start()
	h.configure("slotz = 1")
	h.launch("status").Wait().OK()
	p.Stop().OK()
	h.launch("status").Wait().Fails(78, copywork.InvalidRequest, "slotz")
}

func TestARevokedHostSaysSoAfterItsCertificateHasExpired(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true, HubConfig: `certificate_ttl = "10s"`})
	h := newHost(t, "host", r.Token())
	p := h.start()
	r.Sluice("provider", "revoke", "host").OK()
	testkit.Eventually(
		t,
		"the certificate has expired",
		func() bool { return time.Since(h.status().CertificateExpiresAt) > time.Second },
	)
	p.Stop().OK()
	h.launch("run")
	testkit.Eventually(
		t,
		"status names the ban",
		func() bool { e := h.status().Error; return e != nil && e.Code == copywork.Forbidden },
	)
}

func TestARunningAgentDoesNotUndoANewEnrollment(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: `certificate_ttl = "10s"`})
	enroll := func(stateDir string, flags ...string) rig.Result {
		return rig.Run(
			t,
			r.Daemon("sluice-agent", append([]string{"enroll", "--state-dir", stateDir, "--token-file"}, flags...)...),
		)
	}
	token := r.Token()
	if refused := enroll(
		r.Path("new"),
		token,
	).Fails(2, copywork.InvalidRequest, "not the token"); strings.Contains(
		refused.Stderr,
		token[:50],
	) {
		t.Error("the token is shown")
	}
	testkit.WriteFile(t, r.Path("token"), token)
	enroll(r.Path("new"), r.Path("token"), "--name", "new").OK()
	fresh := testkit.ReadFile(t, r.Path("new/identity.json"))
	testkit.Eventually(t, "a renewal has met the new identity", func() bool {
		if !strings.Contains(
			testkit.ReadFile(t, r.Agent.StateDir+"/identity.json"),
			`"new"`,
		) { // a renewal was just being saved
			testkit.WriteFile(t, r.Agent.StateDir+"/identity.json", fresh)
		}
		return strings.Contains(r.Agent.Log(), "no longer holds the identity")
	})
	if again := enroll(
		r.Agent.StateDir,
		r.Path("token"),
		"--name",
		"other",
	).OK(); !strings.Contains(
		again.Stderr,
		"this host is new, not other",
	) {
		t.Errorf("enroll says %s%s", again.Stdout, again.Stderr)
	}
}
