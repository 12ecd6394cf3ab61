package daemons

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// bootstrapFiles returns the files for `sluice-hub serve --bootstrap`, with a new root, and the URL of the API.
func bootstrapFiles(t *testing.T) (files map[string]string, url string) {
	donor := testkit.TempDir(t)
	testkit.Must(t, hub.Init(t.Context(), hub.InitOptions{StateDir: donor, Host: "localhost"}))
	rootPEM := testkit.ReadFile(t, hub.CAFile(donor))
	block, _ := pem.Decode([]byte(rootPEM))
	root, err := x509.ParseCertificate(block.Bytes)
	testkit.Must(t, err)
	api := "127.0.0.1:" + testkit.FreePort(t)
	token := link.JoinToken{
		Secret:      secret.Mint(secret.Join, "nodes"),
		Fingerprint: link.Fingerprint(root),
		Address:     "127.0.0.1:" + testkit.FreePort(t),
	}
	const config = "host = '127.0.0.1'\napi_listen = %q\nlink_listen = %q\naudit_log = '/dev/stdout'\n"
	return map[string]string{
		"hub.toml":   fmt.Sprintf(config, api, token.Address),
		"root.pem":   rootPEM,
		"root.key":   testkit.ReadFile(t, donor+"/ca/root.key"),
		"admin.key":  secret.Mint(secret.Key, "first").Reveal() + "\n",
		"join.token": token.Reveal(),
		"join.pool":  "west",
	}, "https://" + api
}

// serveBootstrapped starts a hub from those of the files that are not empty.
func serveBootstrapped(t *testing.T, stateDir string, files map[string]string) *rig.Process {
	dir := testkit.TempDir(t)
	for name, text := range files {
		if text != "" {
			testkit.WriteFile(t, dir+"/"+name, text)
		}
	}
	return rig.Launch(t, rig.Program(t, "sluice-hub", nil, "serve", "--state-dir", stateDir, "--bootstrap", dir))
}

func TestABootstrappedHubKeepsWhatHasHappened(t *testing.T) {
	t.Parallel()
	dir := testkit.TempDir(t)
	files, url := bootstrapFiles(t)
	sluice := func(args ...string) rig.Result {
		env := []string{
			"SLUICE_URL=" + url,
			"SLUICE_KEY=" + strings.TrimSpace(files["admin.key"]),
			"SLUICE_CA_FILE=" + hub.CAFile(dir+"/hub"),
		}
		return rig.Run(t, rig.Program(t, "sluice", env, args...))
	}
	enroll := func(name string) rig.Result {
		cmd := rig.Program(t, "sluice-agent", nil, "enroll", "--state-dir", dir+"/"+name, "--token-file", "-", "--name", name)
		cmd.Stdin = strings.NewReader(files["join.token"])
		return rig.Run(t, cmd)
	}
	first := serveBootstrapped(t, dir+"/hub", files)
	first.AwaitLog("serving")
	enroll("one").OK()
	enroll("two").OK()
	sluice("token", "revoke", "nodes").OK()
	rig.Contains(t, first.Stop().OK().Stdout, `"event":"join token revoked"`)
	rig.Equal(t, "whether there is a file for the audit log", rig.Exists(dir+"/hub/audit.log"), false)

	files["admin.key"] = secret.Mint(secret.Key, "second").Reveal()
	serveBootstrapped(t, dir+"/hub", files).AwaitLog("serving")
	rig.Contains(t, sluice("provider", "show", "two", "--json").OK().Stdout, `"west"`, `"ephemeral"`)
	rig.Contains(t, enroll("three").Stderr, "has been revoked")
}

func TestBootstrapRefusesBadFiles(t *testing.T) {
	t.Parallel()
	stateDir := testkit.TempDir(t)
	good, _ := bootstrapFiles(t)
	other, _ := bootstrapFiles(t)
	refused := func(message string, changes map[string]string) {
		t.Helper()
		files := maps.Clone(good)
		maps.Copy(files, changes)
		result := serveBootstrapped(t, stateDir, files).Wait().Fails(78, copywork.InvalidRequest, message)
		rig.Equal(t, "whether the error shows a secret", strings.Contains(result.Stderr, "hunter2"), false)
	}
	refused("root.key", map[string]string{"root.key": ""})
	refused("not the key of the root", map[string]string{"root.key": other["root.key"]})
	refused("admin.key", map[string]string{"admin.key": "sluice_key_first_hunter2"})
	refused("join.token", map[string]string{"join.token": "hunter2"})
	refused("it needs join.token", map[string]string{"join.token": ""})
	refused("store and spool", map[string]string{"store.url": "postgres://sluice:hunter2@127.0.0.1/sluice"})
	refused("limits.audit_bytes", map[string]string{"hub.toml": good["hub.toml"] + "limits.audit_bytes = '1GiB'"})

	// None of those attempts keeps the hub from being made.
	made := serveBootstrapped(t, stateDir, good)
	made.AwaitLog("serving")
	made.Stop().OK()
	refused("holds a CA with another root", other)
	refused("a hub with another root", map[string]string{"join.token": other["join.token"]})
	refused("another key with the id first", map[string]string{"admin.key": other["admin.key"]})
	refused("another pool needs a new token", map[string]string{"join.pool": "east"})
}

func TestARemovedHostEnrollsAgainIfItMay(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Path("token"), "not yet a token")
	r.Agent.Stop().OK()
	r.Agent.Configure("reenroll = true")
	rig.Run(t, r.Agent.Command()).Fails(78, copywork.InvalidRequest, "it needs token_file")
	r.Agent.Configure(fmt.Sprintf("reenroll = true\nname = 'host'\ntoken_file = %q", r.Path("token")))
	r.Agent.Start()

	testkit.Must(t, os.WriteFile(r.Path("token"), []byte(r.Token("--uses", "5")), 0o600))
	r.Sluice("provider", "rm", "host").OK()
	r.Agent.AwaitLog("enrolled again")
	r.Sluice("mkdir", "box@host:/made").OK()

	r.Sluice("provider", "revoke", "host").OK()
	r.Agent.AwaitLog("revoked")
	rig.Equal(t, "the enrollments", r.Audit().Count(rig.AuditEvent{Event: "provider enrolled"}), 2)
}
