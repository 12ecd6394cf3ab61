//go:build systemd

package packaging

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/sluice/agent"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const first, second = "1.4.0", "1.5.0" // as in the docs

func liveAsAHost(t *testing.T, m *machine) {
	h := &host{machine: m, vars: vars{
		Version:  first,
		Settings: json.RawMessage(`{"slots": 8, "metrics_listen": "127.0.0.1:9445", "limits": {"max_bytes": "10GiB"}}`),
		Environment: map[string]string{
			"HTTPS_PROXY": "http://agent:" + proxyPassword + "@127.0.0.1:3128",
		}, // loopback needs none
	}}
	inTurn(t, []step{
		{"the hub starts from its package", h.installHub},
		{"check mode changes nothing", h.checkMode},
		{"a spent token is named", h.spentToken},
		{"the role brings the host online, once", h.installAgent},
		{"a tree is copied through the unit", h.copyTree},
		{"a reload applies a good config, and only that", h.reload},
		{"a killed daemon comes back", h.kill},
		{"the watchdog ends a frozen daemon", h.freeze},
		{"an upgrade keeps identity, queue and a running copy", h.upgrade},
		{"a bad config does not loop", h.badConfig},
		{"removal keeps the identity", h.remove},
		{"cloud-init enrolls before the hub is up", h.cloudInit},
		{"the rpm enrolls from a credential", h.rpm},
	})
}

type host struct {
	*machine
	vars vars
}

func (h *host) status(t *testing.T) agent.Status {
	t.Helper()
	return rig.Decode[agent.Status](t, h.sh(t, "sluice-agent status --json").Stdout)
}

func (h *host) installHub(t *testing.T) {
	h.sh(t, "cd /shared; sha256sum --check sluice_"+first+"_SHA256SUMS").OK()
	h.sh(t, "dpkg --install "+pkg("sluice", first, "deb")+" "+pkg("sluice-hub", first, "deb")).OK()
	for _, program := range []string{"sluice", "sluice-hub"} {
		rig.Contains(t, h.sh(t, program+" --version").OK().Stdout, first)
	}
	h.refusesToLoop(t, "sluice-hub", "sluice-hub init")
	// A unit of Type=notify has started only when it serves.
	h.sh(t, "sluice-hub init --state-dir /var/lib/sluice-hub --host localhost; systemctl enable --now sluice-hub; sluice provider ls").
		OK()
	if got := h.capabilities(t, "sluice-hub"); got != "sluice-hub 0000000000000000" {
		t.Errorf("the hub runs as %s", got)
	}
	h.sh(t, `zcat /usr/share/man/man1/sluice-cp.1.gz | grep -q -- --exclude; bash -n /usr/share/bash-completion/completions/sluice`).
		OK()
}

// capabilities returns a daemon's user and its effective capabilities.
func (h *host) capabilities(t *testing.T, unit string) string {
	pid := h.show(t, unit, "MainPID")
	return h.sh(t, "echo $(ps -o user:20= "+pid+") $(grep CapEff /proc/"+pid+"/status | cut -f2)").OK().Line()
}

// refusesToLoop starts a unit that must fail for good, and say why.
func (h *host) refusesToLoop(t *testing.T, unit, says string) {
	t.Helper()
	if h.sh(t, "systemctl restart "+unit).Exit == 0 {
		t.Fatalf("%s started", unit)
	}
	// One that is to be restarted is "activating".
	state := h.show(t, unit, "ActiveState")
	code := h.show(t, unit, "ExecMainStatus")
	if state != "failed" || code != "78" {
		t.Errorf("%s is %s after exit %s", unit, state, code)
	}
	h.await(t, "journalctl --identifier "+unit+" | grep -F '"+says+"'")
}

func (h *host) checkMode(t *testing.T) {
	if !changes(t, h.play(t, h.vars, "--check")) {
		t.Error("it sees nothing to do on a new host")
	}
	h.sh(t, `test -z "$(find /etc /srv /usr/bin /var/cache -name '*agent*' -path '*sluice*' -o -name sandboxes)$(sluice token ls | tail -n +2)"`).
		OK()
}

func (h *host) spentToken(t *testing.T) {
	spent := h.vars
	spent.Token = h.sh(t, "sluice token create").OK().Line()
	h.sh(t, "dpkg-deb --extract "+pkg("sluice-agent", first, "deb")+" /tmp/other; echo "+spent.Token+
		" | /tmp/other/usr/bin/sluice-agent enroll --state-dir /tmp/other/state --token-file - --name other; sluice provider rm other").OK()
	if result := h.play(t, spent); result.Exit == 0 || !strings.Contains(result.Stdout, "has been used up") {
		t.Errorf("exit %d:\n%s", result.Exit, result.Stdout)
	}
	h.sh(t, "test ! -e /etc/sluice/token").OK()
}

func (h *host) installAgent(t *testing.T) {
	if !changes(t, h.play(t, h.vars)) {
		t.Error("it reports no change")
	}
	before := h.status(t)
	if before.State != agent.Online || before.Provider != "host-1" || before.Version != first {
		t.Fatalf("%+v", before)
	}
	h.vars.Token = h.sh(t, "sluice token create --ttl 1s").OK().Line() // of no use from here on, and not needed
	if changes(t, h.play(t, h.vars)) || h.status(t) != before {
		t.Errorf("a second run made a change; the agent was %+v and is %+v", before, h.status(t))
	}
	if got := h.capabilities(t, "sluice-agent"); got != "sluice-agent 000000000000000b" {
		t.Errorf("with folders alone to serve, the agent runs as %s", got)
	}
	h.sh(t, "test ! -e /etc/sluice/token; systemctl is-enabled sluice-agent; sluice-agent doctor").OK()
	h.sh(t, "curl --silent --fail 127.0.0.1:9445/metrics | grep -x 'sluice_agent_running_works_limit 8'").OK()
}

func (h *host) copyTree(t *testing.T) {
	tree := filepath.Join(h.shared, "tree")
	testkit.WriteFile(t, tree+"/locked/large", testkit.NoiseString(1, 3<<20))
	testkit.WriteFile(t, tree+"/run.sh", "#!/bin/sh\n")
	testkit.Must(
		t,
		errors.Join(
			os.Chmod(tree+"/run.sh", 0o755),
			os.Link(tree+"/run.sh", tree+"/twin"),
			os.Symlink("run.sh", tree+"/link"),
			os.Chmod(tree+"/locked", 0o555),
		),
	)
	// The sandbox is another user's alone, on a filesystem that is mounted after the agent started.
	h.sh(t, "mkdir /srv/sandboxes/box; mount -t tmpfs -o uid=1234,gid=1234,mode=700 tmpfs /srv/sandboxes/box").OK()
	h.sh(t, "sluice cp /shared/tree box:/; sluice cp box:/tree /shared/back").OK()
	testkit.Same(t, testkit.Snap(t, h.path("/srv/sandboxes/box/tree")), testkit.Snap(t, tree))
	testkit.Same(t, testkit.Snap(t, h.shared+"/back"), testkit.Snap(t, tree))
	if others := h.sh(t, "find /srv/sandboxes/box ! -uid 1234 -o ! -gid 1234").OK().Line(); others != "" {
		t.Errorf("not the guest's:\n%s", others)
	}
}

var units = []string{"sluice-agent", "sluice-hub"}

// comesBack signals a daemon, and waits until another serves in its place.
func (h *host) comesBack(t *testing.T, unit, signal string) {
	t.Helper()
	pid := h.show(t, unit, "MainPID")
	h.sh(t, "kill -"+signal+" "+pid).OK()
	testkit.Eventually(t, unit+" is back", func() bool {
		return h.show(t, unit, "MainPID") != pid && h.show(t, unit, "SubState") == "running"
	})
	h.sh(t, "sluice stat box:/tree/run.sh").OK()
}

func (h *host) kill(t *testing.T) {
	for _, unit := range units {
		h.comesBack(t, unit, "KILL")
	}
}

func (h *host) freeze(t *testing.T) {
	for _, unit := range units {
		dropIn := "/run/systemd/system/" + unit + ".service.d/watchdog.conf"
		testkit.WriteFile(t, h.path(dropIn), "[Service]\nWatchdogSec=12\n")
		h.sh(t, "systemctl daemon-reload; systemctl restart "+unit).OK()
		run, fed := h.show(t, unit, "InvocationID"), map[string]bool{}
		testkit.Eventually(t, unit+" feeds its watchdog", func() bool {
			fed[h.show(t, unit, "WatchdogTimestampMonotonic")] = true
			return len(fed) > 2
		})
		if h.show(t, unit, "InvocationID") != run {
			t.Errorf("%s was restarted though it was well", unit)
		}
		h.sh(t, "rm "+dropIn+"; systemctl daemon-reload").OK() // for the next process
		h.comesBack(t, unit, "STOP")
		h.await(t, "journalctl --unit "+unit+" | grep 'Watchdog timeout'")
	}
}

// feed writes files into a tar until finish is closed, and returns the digest of each.
func feed(out io.WriteCloser, finish <-chan struct{}) (sums string) {
	defer out.Close()
	archive := tar.NewWriter(out)
	defer archive.Close()
	for i := 0; ; i++ {
		name, data := fmt.Sprint("part-", i), []byte(testkit.NoiseString(byte(i), 256<<10))
		// If a write fails, the copy has, and says why.
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))})
		_, _ = archive.Write(data)
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256(data), name)
		select {
		case <-finish:
			return sums
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (h *host) upgrade(t *testing.T) {
	const identity = "sha256sum /var/lib/sluice-agent/identity.json"
	before := h.sh(t, identity).OK().Line()
	copyIn := h.command("sluice cp --json - box:/upload")
	stdin, err := copyIn.StdinPipe()
	testkit.Must(t, err)
	copying, sums := rig.Launch(t, copyIn), make(chan string, 1)
	feeding, finish := context.WithCancel(t.Context())
	defer finish()
	go func() { sums <- feed(stdin, feeding.Done()) }()
	testkit.Eventually(t, "the copy runs", func() bool { return h.status(t).RunningWorks == 1 })

	h.sh(t, "dpkg --install "+pkg("sluice-hub", second,
		"deb")+`; journalctl --sync; journalctl -u sluice-hub | grep serving | grep -F `+second).
		OK()
	h.vars.Version = second
	if !changes(t, h.play(t, h.vars, "--check")) || h.status(t).Version != first {
		t.Error("check mode does not foresee the upgrade, or makes it")
	}
	h.play(t, h.vars).OK()
	if got := h.status(t); got.Version != second || got.OpenWorks != 1 || copying.Exited() {
		t.Fatalf("after the upgrade the agent is %+v, and the copy has said: %s", got, copying.Log())
	}

	finish()
	want := <-sums
	if receipt := copying.Wait().OK().Receipt(); receipt.Files != int64(strings.Count(want, "\n")) {
		t.Errorf("%+v", receipt)
	}
	testkit.WriteFile(t, h.shared+"/sums", want)
	h.sh(t, "cd /srv/sandboxes/box/upload; sha256sum --check --quiet /shared/sums; sluice provider show host-1 | grep -F "+second).
		OK()
	if h.sh(t, identity).OK().Line() != before {
		t.Error("the identity has changed")
	}
}

func (h *host) badConfig(t *testing.T) {
	before, bad := h.status(t).PID, h.vars
	bad.Sources = []map[string]string{{"type": "dir", "path": "/etc"}}
	result := h.play(t, bad)
	if result.Exit == 0 || !strings.Contains(result.Stdout, "a system directory") ||
		h.status(t).PID != before {
		t.Errorf("the role exits %d:\n%s", result.Exit, result.Stdout)
	}
	h.sh(t, "sed -i s/^slots/slotz/ /etc/sluice/agent.toml").OK()
	h.refusesToLoop(t, "sluice-agent", `unknown key "slotz"`)
	h.sh(t, "sed -i s/^slotz/slots/ /etc/sluice/agent.toml; systemctl start sluice-agent").OK()
}

func (h *host) remove(t *testing.T) {
	h.sh(t, "dpkg --purge sluice-agent; test -s /var/lib/sluice-agent/identity.json").OK()
	h.isGone(t)
}

// isGone checks that no agent is left, and makes the machine a new host.
func (h *host) isGone(t *testing.T) {
	t.Helper()
	if left := h.sh(
		t,
		"pgrep -a sluice-agent || true; find /etc/systemd/system -name sluice-agent.service",
	).Stdout; left != "" {
		t.Errorf("left behind: %s", left)
	}
	h.sh(t, "rm -rf /var/lib/sluice-agent /etc/systemd/system/sluice-agent.service.d /etc/sluice/token; sluice provider rm host-1").
		OK()
}

// cloudConfig has cloud-init read only the seed on the disk, and leave the rest of the machine alone.
const cloudConfig = `datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [write-files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
`

func (h *host) cloudInit(t *testing.T) {
	deb := pkg("sluice-agent", second, "deb")
	userData := strings.NewReplacer(
		"JOIN_TOKEN", h.sh(t, "sluice token create --ephemeral --ttl 1h").OK().Line(),
		"PACKAGE_URL", "file://"+deb,
		"PACKAGE_SHA256", h.sh(t, "sha256sum "+deb+" | cut -c-64").OK().Line(),
	).Replace(testkit.ReadFile(t, rig.ModuleDir()+"/deploy/cloud-init.yaml"))
	testkit.WriteFile(t, h.path("/var/lib/cloud/seed/nocloud/user-data"), userData)
	testkit.WriteFile(t, h.path("/var/lib/cloud/seed/nocloud/meta-data"), "instance-id: host-1\nlocal-hostname: host-1\n")
	testkit.WriteFile(t, h.path("/etc/cloud/cloud.cfg.d/99-test.cfg"), cloudConfig)
	h.sh(t, `systemctl stop sluice-hub; rm /etc/sluice/agent.*
		cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data
		cloud-init init --local; cloud-init init; cloud-init modules --mode config; cloud-init modules --mode final
		systemctl is-active sluice-agent`).OK()
	if got := h.status(t); got.State != agent.Enrolling {
		t.Errorf("%+v", got)
	}
	h.sh(t, "systemctl start sluice-hub").OK()
	h.await(t, "sluice-agent status")
	h.sh(t, "sluice stat box:/tree/run.sh; dpkg --purge sluice-agent").OK()
	h.isGone(t)
}

func (h *host) rpm(t *testing.T) {
	h.sh(t, "userdel sluice-agent; rpm --install --nodeps "+pkg("sluice-agent", first, "rpm")+`
		sed -i /token_file/d /etc/sluice/agent.toml
		mkdir -p -m 700 /etc/credstore; sluice token create >/etc/credstore/sluice.token
		systemctl enable --now sluice-agent
		systemctl reload sluice-agent`).OK()
	if got := h.capabilities(t, "sluice-agent"); got != "sluice-agent 00000000000800fb" {
		t.Errorf("the agent runs as %s", got)
	}
	h.sh(t, "rpm --upgrade --nodeps "+pkg("sluice-agent", second,
		"rpm")+"; systemctl is-enabled sluice-agent; sluice stat box:/tree/run.sh").
		OK()
	if got := h.status(t); got.Version != second {
		t.Errorf("%+v", got)
	}
	h.sh(t, "rpm --erase --nodeps sluice-agent").OK()
	h.isGone(t)
}
