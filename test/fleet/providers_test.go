package fleet

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func show(r *rig.Rig, name string) client.Provider {
	r.T.Helper()
	return rig.Decode[client.Provider](r.T, r.Sluice("provider", "show", "--json", name).OK().Stdout)
}

// slowCopy starts a copy to box:/in whose bytes flow, and that ends only once finish is called.
func slowCopy(t *testing.T, r *rig.Rig) (copying *rig.Process, finish func()) {
	t.Helper()
	in, out, err := os.Pipe()
	testkit.Must(t, err)
	t.Cleanup(func() { _ = out.Close() })
	cmd := r.Command("cp", "--compress", "never", "-", "box:/in")
	cmd.Stdin = in
	copying = rig.Launch(t, cmd)
	testkit.Must(t, in.Close())
	dir := testkit.TempDir(t)
	testkit.WriteFile(t, filepath.Join(dir, "big"), testkit.NoiseString(1, 4<<20))
	archive := rig.Run(t, rig.Command("tar", nil, "-C", dir, "-cf", "-", "big")).OK().Stdout
	_, err = io.WriteString(out, archive[:3<<20])
	testkit.Must(t, err)
	testkit.Eventually(t, "the agent is staging", func() bool {
		entries, _ := os.ReadDir(r.Box)
		return len(entries) > 0
	})
	return copying, func() {
		_, _ = io.WriteString(out, archive[3<<20:]) // a copy that has failed reads no more
		_ = out.Close()
	}
}

func TestLsAndShow(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	slowCopy(t, r)
	p := show(r, "host")
	life := time.Until(p.CertificateExpiresAt)
	if p.State != "online" || p.Version == "" || p.QueueDepth != 1 || p.Address != "127.0.0.1" || life < 23*time.Hour ||
		life > 25*time.Hour {
		t.Errorf("the provider is %+v", p)
	}
	rig.Contains(t, r.Sluice("token", "ls").OK().Stdout, p.Token+"  spent")
	rig.Contains(
		t,
		strings.Join(strings.Fields(r.Sluice("provider", "ls").OK().Stdout), " "),
		"NAME STATE SEEN VERSION EXPIRES QUEUE POOL HUB host online now",
	)
	r.Agent.Stop().OK()
	testkit.Eventually(t, "it is offline", func() bool { return show(r, "host").State == "offline" })
	rig.Contains(t, r.Sluice("provider", "show", "host").OK().Stdout, "offline", "certificate expires")
	for _, verb := range []string{"show", "drain", "undrain", "revoke", "rm"} {
		r.Sluice("provider", verb, "nosuch").Fails(1, copywork.NotFound, "no provider named nosuch")
		r.Sluice("provider", verb, "host/../x").Fails(1, copywork.InvalidRequest, "provider name")
	}
}

func TestRevokeBansTheIdentity(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: `certificate_ttl = "24s"`})
	copying, finish := slowCopy(t, r)
	ticket := rig.Decode[client.Ticket](t, r.Sluice("ticket", "put", "--json", "box:/later").OK().Stdout)

	r.Sluice("provider", "revoke", "host").OK()
	if p := show(r, "host"); p.State != "revoked" || p.Online || p.QueueDepth != 0 {
		t.Errorf("the provider is %+v", p)
	}
	r.Sluice("work", "wait", ticket.Work).Fails(1, copywork.Forbidden, "revoked")
	finish()
	copying.Wait().Fails(1, copywork.Forbidden, "the provider host was revoked")
	r.Sluice("ls", "box@host:/").Fails(1, copywork.Forbidden, "revoked", "token create --replace host")
	r.Sluice("provider", "undrain", "host").Fails(1, copywork.Forbidden, "revoked")
	testkit.Eventually(t, "it is refused a link and a renewal", func() bool {
		lines := r.Audit()
		return lines.Count(rig.AuditEvent{Event: "refused", Route: "Pull", Provider: "host", Code: "forbidden"}) > 0 &&
			lines.Count(rig.AuditEvent{Event: "refused", Route: "Enroll", Provider: "host", Code: "forbidden"}) > 0
	})
	if _, err := os.Stat(filepath.Join(r.Box, "in")); err == nil {
		t.Error("the copy was published")
	}

	// It no longer makes a bare name ambiguous.
	other := r.Enroll("other")
	other.Sandbox("box")
	other.Start()
	r.Sluice("ls", "box:/").OK()
}

// With a day's certificate and a frozen agent, nothing but the revocation ends the link.
func TestRevokeCutsTheLinkAndFailsStagedWork(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	testkit.WriteFile(t, r.Path("f"), "content")
	r.Arm(t, "agent.begun")
	staged := r.Sluice("cp", "--json", "--detach", "f", "box:/f").OK().Receipt()
	r.Agent.Pause()
	r.Sluice("provider", "revoke", "host").OK()
	r.Hub.AwaitLog(`"provider offline","provider":"host","cause":"the provider host was revoked`)
	r.Sluice("work", "wait", staged.ID).Fails(1, copywork.OutcomeUnknown, "revoked")
}

func TestDrainLetsOpenWorkEnd(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Sluice("mkdir", "--id", "before", "box:/").OK()
	copying, finish := slowCopy(t, r)
	rig.Contains(t, r.Sluice("provider", "drain", "host").OK().Stdout, "open works: 1")
	draining := rig.Launch(t, r.Command("provider", "drain", "--wait", "host"))
	r.Sluice("ls", "box:/").Fails(75, copywork.ProviderOffline, "draining", "provider undrain host")
	r.Sluice("ticket", "put", "box:/t").Fails(75, copywork.ProviderOffline, "draining")
	r.Sluice("mkdir", "--id", "before", "box:/").OK() // a repeat is no new work
	if draining.Exited() {
		t.Fatal("drain --wait did not wait")
	}
	finish()
	copying.Wait().OK()
	rig.Contains(t, draining.Wait().OK().Stdout, "Drained provider host.")

	r.RestartHub()
	r.Sluice("ls", "box:/").Fails(75, copywork.ProviderOffline, "draining")
	r.Sluice("provider", "undrain", "host").OK()
	rig.Contains(t, r.Sluice("ls", "box:/in").OK().Stdout, "big")
}

func TestRebuildAHostUnderItsOldName(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	old, stateDir := r.Agent, testkit.TempDir(t)
	r.Join(stateDir, "host", r.Token()).Fails(1, copywork.NameTaken, "sluice token create --replace host")
	r.Sluice("token", "create", "--replace", "nosuch").Fails(1, copywork.NotFound, "nosuch")
	r.Sluice("token", "create", "--replace", "host", "--uses", "2").Fails(1, copywork.InvalidRequest, "one use")

	token := r.Token("--replace", "host")
	r.Sluice("ls", "box:/").OK() // until the token is used, nothing changes
	rig.Contains(t, r.Join(stateDir, "any-name", token).OK().Stdout, "Enrolled as host")
	old.AwaitLog("belongs to no enrolled provider")
	r.Join(testkit.TempDir(t), "host", token).Fails(1, copywork.Unauthenticated, "used up")

	rebuilt := *old
	rebuilt.StateDir, rebuilt.Sandboxes, rebuilt.ConfigFile = stateDir, testkit.TempDir(t), r.Path("rebuilt.toml")
	rebuilt.Configure("")
	rebuilt.Sandbox("fresh")
	rebuilt.Start()
	r.Sluice("ls", "fresh@host:/").OK()
	r.Sluice("ls", "box@host:/").Fails(1, copywork.SandboxNotFound)
}

func TestRemoveFreesTheName(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	copying, finish := slowCopy(t, r)
	r.Sluice("provider", "rm", "host").OK()
	finish()
	copying.Wait().Fails(1, copywork.SandboxNotFound, "the provider host was removed")
	r.Sluice("provider", "show", "host").Fails(1, copywork.NotFound)
	r.Enroll("host")
	refusals := func() int {
		return r.Audit().Count(rig.AuditEvent{Event: "refused", Route: "Pull", Code: "unauthenticated"})
	}
	before := refusals()
	testkit.Eventually(
		t,
		"the old certificate is refused, though it has the name",
		func() bool { return refusals() > before },
	)
}

func TestAnEphemeralProviderGoesOnceItIsGone(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true, HubConfig: "[limits]\nephemeral_ttl = \"8s\""})
	token := r.Token("--ephemeral", "--uses", "3")
	running := r.Enroll("lasting")
	running.StateDir = testkit.TempDir(t)
	running.Configure("")
	r.Join(running.StateDir, "running", token).OK()
	running.Start()
	r.Join(testkit.TempDir(t), "banned", token).OK()
	r.Sluice("provider", "revoke", "banned").OK()
	r.Join(testkit.TempDir(t), "gone", token).OK()

	testkit.Eventually(
		t,
		"gone is removed",
		func() bool { return r.Audit().Count(rig.AuditEvent{Event: "provider removed", Provider: "gone"}) == 1 },
	)
	r.Sluice("provider", "show", "gone").Fails(1, copywork.NotFound)
	if show(r, "lasting").Ephemeral || !show(r, "running").Ephemeral || show(r, "running").State != "online" ||
		show(r, "banned").State != "revoked" {
		t.Error(r.Sluice("provider", "ls", "--json").Stdout)
	}
}

func TestACloneIsNamedAndStops(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Agent.Stop().OK()
	clone := *r.Agent
	clone.StateDir, clone.Sandboxes, clone.ConfigFile = testkit.TempDir(t), testkit.TempDir(t), r.Path("clone.toml")
	testkit.Must(t, os.CopyFS(clone.StateDir, os.DirFS(r.Agent.StateDir)))
	clone.Configure("")
	r.Agent.Start()

	rig.Run(t, clone.Command()).
		Fails(78, copywork.NameTaken, "identity of host is in use", "clone", "enroll it under a name of its own")
	r.Sluice("ls", "box:/").OK()
	if links := strings.Count(r.Agent.Log(), "linked to the hub"); links != 1 {
		t.Errorf("the first host has linked %d times", links)
	}
	rig.Contains(t, r.Sluice("provider", "show", "host").OK().Stdout, "a second host showed this identity")

	// A link that only looks alive, as after a power cut, is no clash.
	r.Agent.Pause()
	clone.Start()
	r.Agent.Signal(syscall.SIGCONT)
	r.Agent.Wait().Fails(78, copywork.NameTaken)
}
