package daemons

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/hub"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestTheHubHonoursOrRefusesEachSetting(t *testing.T) {
	t.Parallel()
	r := rig.Start(
		t,
		rig.Options{HubConfig: "[limits]\nticket_ttl = \"2h\"\nmax_ticket_ttl = \"1m\"\nmin_free_bytes = 0\n"},
	)
	request := client.TicketRequest{Sandbox: "box", Path: "/f", Direction: copywork.KindIn}
	ticket, err := r.Client(r.Config).CreateTicket(t.Context(), request)
	testkit.Must(t, err)
	if life := time.Until(ticket.ExpiresAt); life > time.Minute {
		t.Errorf("a ticket lasts %s, beyond max_ticket_ttl", life)
	}

	config := r.Path("hub.toml")
	check := func(setting string) rig.Result {
		testkit.WriteFile(t, config, "host = \"localhost\"\n[limits]\n"+setting)
		return rig.Run(t, r.Daemon("sluice-hub", "ca", "check", "--state-dir", r.HubDir, "--config", config))
	}
	rig.Run(t, r.Daemon("sluice-hub", "ca", "check", "--state-dir", r.HubDir, "--config=")).OK()
	check("quota_bytes = 0").OK() // 0 stands for the default
	if hub.CheckCA(t.Context(), hub.Config{StateDir: r.HubDir, Host: "localhost", Limits: hub.Limits{Keep: -1}}) == nil {
		t.Error("a negative keep is accepted")
	}

	intermediate := filepath.Join(r.HubDir, "ca", "intermediate.key")
	before := testkit.ReadFile(t, intermediate)
	for _, args := range [][]string{{"rotate", "--cert="}, {"rotate", "--root-key="}} {
		cmd := r.Daemon("sluice-hub", "ca", args[0], args[1], "--state-dir", r.HubDir)
		rig.Run(t, cmd).Fails(2, copywork.InvalidRequest, "empty")
	}
	if testkit.ReadFile(t, intermediate) != before {
		t.Error("a refused rotation replaced the intermediate")
	}
}

func TestAMistakeInTheHubsAddressesOrLogIsBadConfig(t *testing.T) {
	t.Parallel()
	dir := testkit.TempDir(t)
	hub := func(args ...string) rig.Result {
		return rig.Run(t, rig.Program(t, "sluice-hub", nil, append(args, "--state-dir", dir+"/hub")...))
	}
	hub("init", "--host", "localhost").OK()
	testkit.WriteFile(t, dir+"/logs/other", "stays")
	api := "127.0.0.1:" + testkit.FreePort(t)
	for setting, says := range map[string]string{
		`audit_log = "../logs"`: "not a regular file", `link_address = ":7444"`: "link_address",
		`metrics_listen = "` + api + `"`: "a port of its own",
	} {
		testkit.WriteFile(
			t,
			dir+"/hub/hub.toml",
			fmt.Sprintf("host = \"localhost\"\napi_listen = %q\nlink_listen = \"127.0.0.1:0\"\n%s", api, setting),
		)
		hub("serve").Fails(78, copywork.InvalidRequest, says)
	}
	rig.Contains(t, testkit.ReadFile(t, dir+"/logs/other"), "stays")
}
