//go:build systemd

package packaging

import (
	"os"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// configChange is a change that a daemon can reload.
type configChange struct {
	unit, file string
	// top and bottom are added to the file.
	top, bottom string
	// inForce is a script that succeeds only with the change, and undone is one that succeeds only without it.
	inForce, undone string
}

func (h *host) reload(t *testing.T) {
	h.sh(t, "mkdir -p /srv/more/extra").OK()
	h.reloads(t, configChange{
		unit:    "sluice-agent",
		file:    "/etc/sluice/agent.toml",
		bottom:  "[[source]]\ntype = 'dir'\npath = '/srv/more'\n",
		inForce: "sluice stat extra:/",
		undone:  "sluice stat extra:/ 2>&1 | grep sandbox_not_found",
	})
	h.reloads(t, configChange{
		unit:    "sluice-hub",
		file:    "/var/lib/sluice-hub/hub.toml",
		top:     "max_key_ttl = '1h'\n",
		inForce: "sluice key create --allow read --ttl 2h 2>&1 | grep max_key_ttl",
		undone:  "sluice key create --allow read --ttl 2h",
	})
}

// reloads applies a change, tries a bad config, and goes back to the original. One process must serve throughout.
func (h *host) reloads(t *testing.T, change configChange) {
	unit, pid := change.unit, h.show(t, change.unit, "MainPID")
	original := testkit.ReadFile(t, h.path(change.file))
	configure := func(text string) { testkit.Must(t, os.WriteFile(h.path(change.file), []byte(text), 0)) }

	configure(change.top + original + change.bottom)
	h.sh(t, "systemctl reload "+unit).OK()
	h.await(t, change.inForce)

	configure("misspelt = 1\n" + original)
	rig.Equal(t, "the exit code of a bad reload of "+unit, h.sh(t, "systemctl reload "+unit).Exit, 1)
	h.await(t, "journalctl --identifier "+unit+` | grep -F 'unknown key "misspelt"'`)
	h.sh(t, "kill -HUP "+pid).OK()
	h.await(t, "journalctl --identifier "+unit+" | grep 'keeping the old one'")
	h.sh(t, change.inForce).OK()

	configure(original)
	h.sh(t, "kill -HUP "+pid).OK()
	h.await(t, change.undone)
	h.sh(t, "systemctl is-active "+unit+"; sluice stat box:/tree/run.sh").OK()
	rig.Equal(t, "the PID of "+unit, h.show(t, unit, "MainPID"), pid)
}
