//go:build systemd

package packaging

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// operator follows the docs on one machine, which is the hub, the host and their own.
type operator struct{ *machine }

func (o operator) follow(t *testing.T) {
	run(t, rig.Command("cp", nil, "-r", rig.ModuleDir()+"/deploy", rig.ModuleDir()+"/README.md", o.shared))
	o.sh(t, `echo 127.0.0.1 hub.example.com >>/etc/hosts
		printf '#!/bin/sh\nshift\nexec sh -c "$*"\n' >/usr/bin/ssh; chmod +x /usr/bin/ssh
		printf '[sandbox_hosts]\nhost-1 ansible_connection=local\n' >/shared/hosts
		ln -s . /shared/dist; mkdir /backups`).OK()
	inTurn(t, []step{
		{"a hub and a host", o.setUp},
		{"a fleet, and its upgrade", o.fleet},
		{"a host is replaced", o.replace},
		{"the intermediate is rotated", o.rotate},
		{"backup and restore", o.restore},
		{"the hub moves to PostgreSQL and S3", o.move},
		{"without a package", o.makeInstall},
	})
}

// types runs commands as a person would, with no setting of the test's.
func (o operator) types(t *testing.T, commands string) rig.Result {
	t.Helper()
	return o.sh(t, "unset SLUICE_CONFIG; cd /shared\n"+strings.ReplaceAll(commands, "amd64", runtime.GOARCH)).OK()
}

func (o operator) copies(t *testing.T) {
	t.Helper()
	o.types(
		t,
		"head -c 100000 /dev/urandom >noise; sluice cp noise job-7@host-1:/; sluice cat job-7@host-1:/noise | cmp - noise",
	)
}

func (o operator) setUp(t *testing.T) {
	o.types(t, manual.Block(t, "docs/operating/operations.md", "sluice-hub init"))
	o.types(t, "apt install "+pkg("sluice", first, "deb")+" "+pkg("sluice-agent", first, "deb"))
	o.types(t, manual.Block(t, "docs/operating/operations.md", "mkdir -p ~/.config/sluice")+"test ! -e "+adminConfig)
	testkit.WriteFile(t, o.path("/etc/sluice/agent.toml"), manual.Block(t, "docs/operating/operations.md", "[[source]]"))
	o.types(
		t,
		manual.Block(t, "docs/operating/operations.md", "sluice cp README.md")+"cmp README.md /srv/sandboxes/job-7/README.md",
	)
	o.types(t, manual.Block(t, "docs/operating/certificates.md", "sluice-agent enroll"))
	o.types(t, "sudo sluice-agent status; sudo sluice-agent doctor")
}

func (o operator) fleet(t *testing.T) {
	for _, c := range []struct{ commands, version string }{
		{manual.Block(t, "docs/operating/operations.md", "sluice_agent_version=1.4.0"), first},
		{manual.Block(t, "docs/operating/upgrading.md", "sluice_agent_version=1.5.0"), second},
	} {
		_, list, _ := strings.Cut(o.types(t, c.commands).Stdout, "PLAY RECAP")
		if !strings.Contains(list, "online") || !strings.Contains(list, c.version) {
			t.Errorf("no host is online with version %s:\n%s", c.version, list)
		}
	}
	o.copies(t)
}

func (o operator) replace(t *testing.T) {
	o.types(t, "sluice provider revoke host-1")
	for _, query := range []string{
		manual.Block(t, "docs/operating/operations.md", "endswith"),
		"cd /var/lib/sluice-hub\n" + manual.Block(t, "docs/operating/audit.md", "@tsv"),
	} {
		if found := o.types(t, query).Stdout; !strings.Contains(found, "/noise") {
			t.Errorf("%s finds %q", query, found)
		}
	}
	replace := manual.Block(t, "docs/operating/operations.md", "--replace host-1 |")
	o.types(t, replace)
	o.copies(t)
	o.types(t, manual.Block(t, "docs/operating/operations.md", "sluice provider drain")+"! sluice provider show host-1")
	o.types(t, manual.Adapt(t, replace, " --replace host-1", ""))
	o.copies(t)
}

func (o operator) rotate(t *testing.T) {
	rotates := func(commands string) {
		t.Helper()
		const show = "sluice-hub ca show --state-dir /var/lib/sluice-hub --json"
		before := o.types(t, show).Stdout
		if o.types(t, commands); o.types(t, show).Stdout == before {
			t.Errorf("the intermediate is the same after:\n%s", commands)
		}
		o.types(t, "systemctl restart sluice-hub") // its user must be able to read what root wrote
		o.copies(t)
	}
	rotates(manual.Block(t, "docs/operating/certificates.md", "ca show"))
	o.types(t, `mv /var/lib/sluice-hub/ca/root.key .; cp /var/lib/sluice-hub/ca/root.pem .
		gpg --batch --passphrase '' --quick-generate-key operator future-default; gpg --encrypt --recipient operator root.key`)
	rotates(manual.Block(t, "docs/operating/certificates.md", "gpg -d"))
	rotates(manual.Block(t, "docs/operating/certificates.md", "ca request"))
}

func (o operator) restore(t *testing.T) {
	o.types(t, manual.Block(t, "docs/operating/backup.md", "# while the hub runs"))
	o.types(t, "systemctl stop sluice-hub; rm -r /var/lib/sluice-hub")
	o.types(t, manual.Block(t, "docs/operating/backup.md", "sluice-hub restore"))
	o.copies(t)
	key := o.types(t, manual.Block(t, "docs/operating/backup.md", "admin-key")).Line()
	o.types(t, "SLUICE_KEY="+key+" sluice key ls")
}

func (o operator) move(t *testing.T) {
	postgres, s3 := servers.StartPostgres(t), servers.StartS3(t)
	o.forward(t, postgres.Address)
	o.forward(t, s3.Address)
	settings := manual.Adapt(
		t,
		manual.Block(t, "docs/operating/scaling.md", "store ="),
		"db.example.com/sluice?sslmode=verify-full",
		postgres.Address+"/"+servers.NewDatabase(t, postgres.Address)+"?sslmode=disable",
		"example-spool",
		servers.S3Bucket,
	)
	config := o.path("/var/lib/sluice-hub/hub.toml")
	testkit.WriteFile(
		t,
		config,
		settings+fmt.Sprintf("s3_endpoint = \"http://%s\"\n", s3.Address)+testkit.ReadFile(t, config),
	)
	testkit.WriteFile(
		t,
		o.path("/etc/sluice/hub.env"),
		strings.Join(servers.S3Env, "\n")+"\nPGPASSWORD="+servers.PostgresPassword+"\n",
	)
	o.types(
		t,
		manual.Block(t, "docs/operating/scaling.md", "sluice-hub migrate")+"test -e /var/lib/sluice-hub/hub.db.migrated",
	)
	o.copies(t)
	o.types(t, "systemctl stop sluice-hub")
}

func (o operator) makeInstall(t *testing.T) {
	o.types(t, "dpkg --purge sluice sluice-agent sluice-hub; rm -r /var/lib/sluice-hub; userdel sluice-hub")
	// The machine has no Go, so make runs outside it.
	sudo := fmt.Sprintf(`sudo() { if [ "$1" = make ]; then DESTDIR=%s "$@"; else %s "$@"; fi; }`, o.path(""),
		strings.Join(o.enter(), " "))
	outside(t, sudo+"\n"+manual.Block(t, "docs/operating/installing.md", "sudo make install"))
	o.types(t, "sudo sluice-hub init --state-dir /var/lib/sluice-hub --host localhost; systemctl start sluice-hub")
}
