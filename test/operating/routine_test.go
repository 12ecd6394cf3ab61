package operating

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestTheHubReloadsItsConfig(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Box+"/log", "first\n")
	follow := launch(r, "follow", "cat", "--follow", "box:/log")
	testkit.Eventually(t, "the follow has begun", func() bool { return follow.Stdout() != "" })
	file := filepath.Join(r.HubDir, "hub.toml")
	original := testkit.ReadFile(t, file)
	reload := func(settings, logged string) rig.Result {
		t.Helper()
		before := strings.Count(r.Hub.Log(), logged)
		testkit.WriteFile(t, file, original+settings)
		r.Hub.Signal(syscall.SIGHUP)
		testkit.Eventually(t, "the hub logs "+logged, func() bool { return strings.Count(r.Hub.Log(), logged) > before })
		return rig.Run(t, r.Daemon("sluice-hub", "check", "--state-dir", r.HubDir))
	}
	addressSeen := func() string {
		get(r, r.URL+"/v1/whoami", "X-Forwarded-For: 192.0.2.1")
		return audit(r, "--event", "refused", "--limit", "1")[0].From
	}
	longTicket := func() rig.Result { return r.Sluice("ticket", "put", "box:/new", "--ttl", "1h") }
	rig.Equal(t, "the address without trusted proxies", addressSeen(), "127.0.0.1")
	longTicket().OK()

	const good = "trusted_proxies = ['127.0.0.0/8']\ncertificate_ttl = '1h'\n[limits]\nmax_ticket_ttl = '10m'\n"
	reload(good, `"changed":["trusted_proxies","limits.max_ticket_ttl"]`).OK()
	rig.Contains(t, r.Hub.Log(), `need a restart","settings":["certificate_ttl"]`)
	for _, bad := range []string{"trusted_proxies = ['the proxy']", "no_such_key = 1", "[limits", "audit_log = '/'", "limits.audit_retention = 30"} {
		reload(bad, "keeping the old one").Fails(78, copywork.InvalidRequest)
	}
	rig.Equal(t, "the address behind a trusted proxy", addressSeen(), "192.0.2.1")
	longTicket().Fails(1, copywork.InvalidRequest, "max_ticket_ttl")
	reload(good, `need a restart","settings":["certificate_ttl"]`).OK()
	rig.Equal(t, "the count of recorded reloads", len(audit(r, "--event", "settings changed")), 1)
	rig.Equal(t, "the count of links", strings.Count(r.Hub.Log(), "provider online"), 1)
	rig.Equal(t, "the follow has ended", follow.Exited(), false)
}

func providers(r *rig.Rig, flags ...string) (names string) {
	r.T.Helper()
	listed := r.Sluice(append([]string{"provider", "ls", "--json"}, flags...)...).OK().Stdout
	for _, p := range rig.Decode[[]client.Provider](r.T, listed) {
		names += p.Name + " "
	}
	return strings.TrimSpace(names)
}

func TestACordonLetsOutputsBeCollected(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	treetest.Plant(t, r.Box, "outputs/result=42")
	treetest.Plant(t, r.Dir, "input=1")
	r.Sluice("provider", "cordon", "host").OK()
	rig.Equal(t, "the cordoned hosts", providers(r, "--state", "cordoned"), "host")
	for _, line := range []string{"stage box input", "mkdir box:/dir", "rm -r box:/outputs", "ticket put box:/new"} {
		r.Sluice(strings.Fields(line)...).Fails(75, copywork.ProviderOffline, "cordoned", "uncordon host")
	}
	r.Sluice("exec", "box", "--", "true").Fails(125, copywork.ProviderOffline, "cordoned")
	r.Sluice("collect", "box", "results").OK()
	treetest.Holds(t, r.Path("results"), "result=42")
	rig.Equal(t, "the output", r.Sluice("cat", "box:/outputs/result").OK().Stdout, "42")
	r.Sluice("provider", "uncordon", "host").OK()
	r.Sluice("stage", "box", "input").OK()
}

func TestDrainingTakesATimeout(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	r.Arm(t, "agent.staged")
	treetest.Plant(t, r.Dir, "input=1")
	r.Sluice("stage", "--detach", "box", "input").OK()
	r.Sluice("provider", "drain", "host", "--timeout", "100ms").
		Fails(75, copywork.Timeout, "1 open work", "--provider host")
	rig.Equal(t, "the draining hosts", providers(r, "--state", "draining"), "host")
	r.Release("agent.staged")
	rig.Contains(t, r.Sluice("provider", "drain", "host", "--timeout", "1m").OK().Stdout, "Drained")
}

func TestProviderListsHaveFilters(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.EnrollWith("gpu-1", r.Token("--pool", "gpu"))
	for filter, want := range map[string]string{
		"--state online":               "host",
		"--state offline --pool gpu":   "gpu-1",
		"--name gpu-*":                 "gpu-1",
		"--name gpu-* --state revoked": "",
		"--older-than 999.0.0":         "gpu-1 host",
	} {
		rig.Equal(t, filter, providers(r, strings.Fields(filter)...), want)
	}
	r.Sluice("provider", "ls", "--state", "up").Fails(2, copywork.InvalidRequest, "online")
	r.Sluice("provider", "ls", "--older-than", "latest").Fails(1, copywork.InvalidRequest, "1.4.0")
	host := rig.Decode[client.Provider](t, r.Sluice("provider", "show", "host", "--json").OK().Stdout)
	rig.Contains(t, rig.Run(t, r.Daemon("sluice-hub", "--version")).OK().Stdout, "sluice-hub "+host.HubVersion+"\n")
}

func TestARestoreCanHoldLinks(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	stolen := r.Enroll("stolen")
	rig.Run(t, r.Daemon("sluice-hub", "backup", "--state-dir", r.HubDir, r.Path("backup.tar"))).OK()
	r.Sluice("provider", "revoke", "stolen").OK()
	r.Hub.Stop().OK()
	restore := func(dir string, flags ...string) string {
		args := append([]string{"restore", "--state-dir", dir, r.Path("backup.tar")}, flags...)
		return rig.Run(t, r.Daemon("sluice-hub", args...)).OK().Stderr
	}
	rig.Contains(t, restore(r.Path("plain")), "Hosts that were revoked", "trusted again", "--hold-links")

	config := testkit.ReadFile(t, r.ClientConfigFile())
	r.HubDir = r.Path("held")
	rig.Contains(t, restore(r.HubDir, "--hold-links"), "Held hosts: 2.")
	testkit.WriteFile(t, r.ClientConfigFile(), config)
	r.StartHub()
	stolen.Launch(stolen.Command())
	stolen.AwaitLog("until an operator has admitted it")
	rig.Equal(t, "the held hosts", providers(r, "--state", "held"), "host stolen")
	r.Sluice("ls", "box@host:/").Fails(75, copywork.ProviderOffline, "provider admit host")

	r.Sluice("provider", "revoke", "stolen").OK()
	rig.Equal(t, "the output", r.Sluice("provider", "admit", "--all").OK().Line(), "Provider host may link.")
	r.Sluice("ls", "box@host:/").OK()
	if strings.Contains(stolen.Log(), "linked to the hub") {
		t.Error("the stolen host has linked")
	}
	rig.Equal(t, "the count of restores in the store", len(audit(r, "--event", "hub restored")), 1)
	rig.Equal(t, "the count of restores in the log", r.Audit().Count(rig.AuditEvent{Event: "hub restored"}), 1)
}
