package daemons

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/agent"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

type diagnosis struct {
	t        *testing.T
	findings []agent.Finding
}

// diagnose runs doctor, and checks its exit code and that every fault has a remedy.
func (h *host) diagnose(exit int, env ...string) diagnosis {
	h.t.Helper()
	result := h.launch("doctor --json", env...).Wait()
	if result.Exit != exit {
		h.t.Errorf("doctor exited %d, want %d: %s%s", result.Exit, exit, result.Stdout, result.Stderr)
	}
	d := diagnosis{h.t, rig.Decode[[]agent.Finding](h.t, result.Stdout)}
	for _, f := range d.findings {
		if (f.Verdict == agent.OK) != (f.Remedy == "") {
			h.t.Errorf("%+v", f)
		}
	}
	return d
}

func (d diagnosis) has(check string, verdict agent.Verdict, texts ...string) diagnosis {
	d.t.Helper()
	if !slices.ContainsFunc(d.findings, func(f agent.Finding) bool {
		return f.Check == check && f.Verdict == verdict &&
			!slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(f.Message+f.Remedy, text) })
	}) {
		d.t.Errorf("no %s of %s with %q in %+v", verdict, check, texts, d.findings)
	}
	return d
}

func TestDoctorChangesNothingAndLeavesTheLinkAlone(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token())
	h.diagnose(0).
		has("certificate", agent.Warn, "not enrolled").
		has("hub", agent.OK).
		has("clock", agent.OK).
		has("agent", agent.Warn, "not running")
	if _, err := os.Stat(h.stateDir); err == nil {
		t.Error("doctor made the state directory")
	}

	h.start() // with the token that doctor did not spend
	before, audit := h.status(), r.AuditText()
	d := h.diagnose(0)
	for _, check := range []string{"kernel", "config", "sources", "certificate", "hub", "clock", "agent"} {
		d.has(check, agent.OK)
	}
	if text := h.launch("doctor certificate").
		Wait().
		OK().
		Stdout; !strings.HasPrefix(text, "ok  certificate  this host is host") ||
		strings.Count(text, "\n") != 1 {
		t.Error(text)
	}
	h.launch("doctor karnel").Wait().Fails(2, copywork.InvalidRequest, "karnel")
	if after := r.AuditText(); after != audit {
		t.Errorf("the hub has noted %s", after[len(audit):])
	}
	r.Sluice("mkdir", "box:/works").OK()
	if after := h.status(); after.Since != before.Since || strings.Count(r.Hub.Log(), "provider online") != 1 {
		t.Errorf("the link was made anew:\n%s", r.Hub.Log())
	}
}

func TestDoctorNamesEachFault(t *testing.T) {
	t.Parallel()
	r, other := rig.Start(t, rig.Options{NoAgent: true}), rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token()[:40])
	h.diagnose(1).has("certificate", agent.Fail, "whole join token")
	testkit.WriteFile(t, h.tokenFile, r.Token())
	h.start().Stop().OK()

	testkit.Must(t, errors.Join(os.Chmod(h.stateDir, 0o755), os.Chmod(h.tokenFile, 0o644), os.Chmod(h.config, 0o666)))
	h.diagnose(0).
		has("permissions", agent.Warn, h.stateDir, "0755").
		has("permissions", agent.Warn, h.tokenFile).
		has("permissions", agent.Warn, h.config)

	h.configure("slotz = 1")
	h.diagnose(1).has("config", agent.Fail, "slotz")
	h.configure(`metrics_listen = "all"`)
	h.diagnose(1).has("config", agent.Fail, "metrics_listen")
	h.configure("[limits]\nmin_free_bytes = \"1000TiB\"")
	h.diagnose(1).has("disk", agent.Fail, h.sandboxes, "1000 TiB")
	h.configure("[[source]]\ntype = \"dir\"\npath = \"/etc\"")
	h.diagnose(1).has("config", agent.OK).has("sources", agent.Fail, "system directory")
	h.configure(fmt.Sprintf("hub = %q", other.Link))
	h.diagnose(1).has("hub", agent.Fail, other.Link, "CA")

	h.configure("")
	r.Sluice("provider", "revoke", "host").OK()
	h.diagnose(1).has("hub", agent.OK).has("certificate", agent.Fail, "revoked", "--replace host")
	r.Hub.Stop().OK()
	h.diagnose(1).has("hub", agent.Fail, r.Link, "refused").has("clock", agent.Warn)
	testkit.WriteFile(t, h.stateDir+"/identity.json", "{")
	h.diagnose(1).has("certificate", agent.Fail, "damaged")
}

func TestDoctorNamesAnExpiredCertificate(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true, HubConfig: `certificate_ttl = "10s"`})
	h := newHost(t, "host", r.Token())
	h.start().Stop().OK()
	expiry := h.status().CertificateExpiresAt
	testkit.Eventually(t, "the certificate has expired", func() bool { return time.Now().After(expiry) })
	h.diagnose(1).has("certificate", agent.Fail, "expired", "renews").has("hub", agent.OK).has("clock", agent.OK)
}

// The shell from which doctor runs has all that the agent lacks.
func TestDoctorLooksThroughTheRunningAgentsEyes(t *testing.T) {
	t.Parallel()
	testkit.NeedRoot(t)
	unshare, setpriv := testkit.NeedProgram(t, "unshare"), testkit.NeedProgram(t, "setpriv")
	r := rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token())
	confined := func(mount string) diagnosis {
		p := rig.Launch(t, rig.Command(unshare, nil, "--mount", "sh", "-ec", mount+`; exec "$@"`, h.sandboxes,
			setpriv, "--bounding-set=-chown", rig.Bin(t)+"/sluice-agent", "run", "--config", h.config))
		defer p.Stop()
		p.AwaitLog("linked to the hub")
		h.await(agent.Online)
		return diagnosis{t, rig.Decode[[]agent.Finding](t, h.launch("doctor --json").Wait().Stdout)}
	}
	confined(
		`mount -t tmpfs tmpfs "$0"`,
	).has("sources", agent.Fail, "sees another", "PrivateTmp=").
		has("permissions", agent.Warn, "lacks CAP_CHOWN,")
	confined(`mount --bind -o ro "$0" "$0"`).has("sources", agent.Warn, "read-only")
}
