package daemons

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"example.com/sluice/agent"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// host is a machine that has a config and a token, and has not enrolled.
type host struct {
	t                                      *testing.T
	config, tokenFile, stateDir, sandboxes string
}

func newHost(t *testing.T, name, token string) *host {
	dir := testkit.TempDir(t)
	h := &host{t, dir + "/agent.toml", dir + "/token", dir + "/state", dir + "/sandboxes"}
	testkit.Must(t, os.MkdirAll(h.sandboxes+"/box", 0o755))
	testkit.Must(t, os.WriteFile(h.tokenFile, []byte(token), 0o600))
	h.configure(fmt.Sprintf("name = %q\ntoken_file = %q", name, h.tokenFile))
	return h
}

func (h *host) configure(settings string) {
	testkit.WriteFile(
		h.t,
		h.config,
		fmt.Sprintf("state_dir = %q\n%s\n[[source]]\ntype = \"dir\"\npath = %q\n", h.stateDir, settings, h.sandboxes),
	)
}

func (h *host) launch(command string, env ...string) *rig.Process {
	return rig.Launch(h.t, rig.Program(h.t, "sluice-agent", env, append(strings.Fields(command), "--config", h.config)...))
}

// start runs the agent until it says that it is online.
func (h *host) start(env ...string) *rig.Process {
	h.t.Helper()
	p := h.launch("run", env...)
	p.AwaitLog("linked to the hub")
	h.await(agent.Online)
	return p
}

func (h *host) status() agent.Status {
	h.t.Helper()
	return rig.Decode[agent.Status](h.t, h.launch("status --json").Wait().Stdout)
}

func (h *host) await(state agent.State) {
	h.t.Helper()
	testkit.Eventually(h.t, "the agent is "+string(state), func() bool { return h.status().State == state })
}

func asUTF16(text string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestRunEnrollsFromFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	for name, save := range map[string]func(string) string{
		"notepad":    func(text string) string { return "\ufeff" + strings.ReplaceAll(text+"\n", "\n", "\r\n") },
		"powershell": func(text string) string { return asUTF16(text + "\r\n") },
		"pasted":     func(text string) string { return "\n  " + text + " \t\n\n" },
	} {
		h := newHost(t, name, save(r.Token()))
		testkit.WriteFile(t, h.config, save(testkit.ReadFile(t, h.config)))
		h.start()
		r.Sluice("mkdir", "box@"+name+":/works").OK()
	}
}

func TestATokenLeftInPlaceChangesNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token())
	h.start().Stop().OK()
	identity, fresh := testkit.ReadFile(t, h.stateDir+"/identity.json"), r.Token()
	tokens := r.Sluice("token", "ls").OK().Stdout
	for _, change := range []func(){
		func() {},
		func() { testkit.WriteFile(t, h.tokenFile, fresh) },
		func() { testkit.WriteFile(t, h.tokenFile, "shredded") },
		func() { testkit.Must(t, os.Remove(h.tokenFile)) },
	} {
		change()
		h.start().Stop().OK()
	}
	if testkit.ReadFile(t, h.stateDir+"/identity.json") != identity || r.Sluice("token", "ls").OK().Stdout != tokens {
		t.Error("the identity has changed, or a token was used")
	}
}

func TestRunEnrollsFromACredential(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	h, credentials := newHost(t, "", ""), testkit.TempDir(t)
	h.configure("")
	env := "CREDENTIALS_DIRECTORY=" + credentials
	h.launch("run", env).Wait().Fails(78, copywork.Unauthenticated, "has not enrolled")
	testkit.WriteFile(t, filepath.Join(credentials, "sluice.token"), r.Token())
	h.start(env)
	if name, _ := os.Hostname(); h.status().Provider != name {
		t.Errorf("it is %s, on the host %s", h.status().Provider, name)
	}
}

func TestRunEnrollsAtTheAddressInItsConfig(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true, HubConfig: `link_address = "127.0.0.1:` + testkit.FreePort(t) + `"`})
	h := newHost(t, "host", r.Token())
	h.configure(fmt.Sprintf("token_file = %q\nhub = %q", h.tokenFile, r.Link))
	h.start()
}

func TestAHubThatIsDownAtFirstBootIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	h := newHost(t, "host", r.Token())
	r.Hub.Stop().OK()
	waiting := func() *rig.Process {
		manager := newManager(t)
		p := h.launch("run", manager.env()...)
		manager.await("READY=1")
		h.launch("status").Wait().Fails(75, copywork.HubUnreachable, "enrolling", r.Link)
		return p
	}
	waiting().Stop().OK()
	p := waiting()
	r.StartHub()
	p.AwaitLog("linked to the hub")
	r.Sluice("mkdir", "box:/works").OK()
}

func TestABadTokenNamesItsCauseAndExits78(t *testing.T) {
	t.Parallel()
	r, other := rig.Start(t, rig.Options{NoAgent: true}), rig.Start(t, rig.Options{NoAgent: true})
	expired, good, spent := r.Token("--ttl", "1ms"), r.Token(), r.Token()
	newHost(t, "taken", spent).start()
	revoked := rig.Decode[struct{ ID, Token string }](t, r.Sluice("token", "create", "--json").OK().Stdout)
	r.Sluice("token", "revoke", revoked.ID).OK()
	for _, c := range []struct {
		name, token, settings string
		code                  copywork.Code
		says                  string
	}{
		{"empty", "", "", copywork.InvalidRequest, "token"},
		{"cut", good[:len(good)/2], "", copywork.InvalidRequest, "whole join token"},
		{"binary", "\x00\x01", "", copywork.InvalidRequest, "not text"},
		{"a-key", r.Config.Key, "", copywork.InvalidRequest, "token create"},
		{"expired", expired, "", copywork.Unauthenticated, "has expired"},
		{"spent", spent, "", copywork.Unauthenticated, "used up"},
		{"revoked", revoked.Token, "", copywork.Unauthenticated, "revoked"},
		{"foreign", other.Token(), fmt.Sprintf("hub = %q", r.Link), copywork.Unauthenticated, "the token's CA"},
		{"taken", good, "", copywork.NameTaken, "--replace taken"},
	} {
		h := newHost(t, c.name, c.token)
		testkit.WriteFile(t, h.config, c.settings+"\n"+testkit.ReadFile(t, h.config))
		if log := h.launch("run").
			Wait().
			Fails(78, c.code, c.says).
			Stderr; len(c.token) > 10 &&
			strings.Contains(log, c.token[:min(60, len(c.token))]) {
			t.Errorf("%s: the token is shown: %s", c.name, log)
		}
		// Whoever comes later can still learn why.
		h.launch("status").Wait().Fails(1, c.code, c.says)
	}
	newHost(t, "last", good).start()
}

func TestABadConfigNamesItsCauseAndExits78(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	token := r.Token()
	h := newHost(t, "host", token)
	for settings, says := range map[string]string{
		`token_file = "/no/such/file"`:                       "/no/such/file",
		fmt.Sprintf("token_file = %q", h.sandboxes+"/token"): "the agent's own",
		fmt.Sprintf("token_file = %q", token):                "absolute path",
		fmt.Sprintf("token = %q", token):                     "token_file",
		`hub = "127.0.0.1:744444"`:                           "host and port",
		`hub = "https://hub.example.com"`:                    "host and port",
		`name = "two words"`:                                 "name",
		`metrics_listen = "9445"`:                            "HOST:PORT",
		`metrics_listen = ":70000"`:                          "HOST:PORT",
		`metrics_listen = 9445`:                              "line 2",
	} {
		h.configure(settings)
		if result := h.launch("run").
			Wait(); result.Exit != 78 || !strings.Contains(result.Stderr, says) ||
			strings.Contains(result.Stderr, token[:50]) {
			t.Errorf("%s: exit %d: %s", settings, result.Exit, result.Stderr)
		}
	}
	if _, err := os.Stat(h.stateDir); err == nil {
		t.Error("a start that was refused made a state directory")
	}
}
