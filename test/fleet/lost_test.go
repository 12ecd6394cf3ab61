package fleet

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// proxiedHost is an online host whose link passes through a proxy.
type proxiedHost struct {
	*rig.Agent
	rig   *rig.Rig
	proxy *proxy.Proxy
	// The host last answered the hub between asked and answered.
	asked, answered time.Time
}

func startProxiedHost(r *rig.Rig, name string) proxiedHost {
	h := proxiedHost{Agent: r.Enroll(name), rig: r, proxy: proxy.Start(r.T, r.Link)}
	h.Configure(fmt.Sprintf("hub = %q", h.proxy.Addr))
	h.Sandbox("box")
	h.Start()
	h.asked = time.Now().Truncate(time.Millisecond) // The log has only milliseconds.
	r.Sluice("stat", "box@"+name+":/").OK()
	h.answered = time.Now()
	return h
}

// awaitOffline checks the first line in which the hub logs the host as offline, and returns its last contact.
func (h proxiedHost) awaitOffline(level, cause string) time.Time {
	t := h.rig.T
	t.Helper()
	marker := fmt.Sprintf(`"provider offline","provider":%q`, h.Name)
	h.rig.Hub.AwaitLog(marker)
	var entry struct {
		Level, Cause string
		LastContact  string `json:"last_contact"`
	}
	for line := range strings.Lines(h.rig.Hub.Log()) {
		if strings.Contains(line, marker) {
			testkit.Must(t, json.Unmarshal([]byte(line), &entry))
			break
		}
	}
	if entry.Level != level || !strings.Contains(entry.Cause, cause) {
		t.Errorf("%s is logged as %+v, want %q at the level %s", h.Name, entry, cause, level)
	}
	lastContact, err := time.Parse("2006-01-02T15:04:05.000Z0700", entry.LastContact)
	testkit.Must(t, err)
	if lastContact.Before(h.asked) {
		t.Errorf("the last contact of %s is %s, but it answered after %s", h.Name, lastContact, h.asked)
	}
	return lastContact
}

// checkLastContact checks that the log and the API agree on a last contact, which is no later than silentSince.
func (h proxiedHost) checkLastContact(logged, silentSince time.Time) {
	t := h.rig.T
	t.Helper()
	if logged.After(silentSince) {
		t.Errorf("the last contact of %s is %s, but it has been silent since %s", h.Name, logged, silentSince)
	}
	shown := rig.Decode[client.Provider](t, h.rig.Sluice("provider", "show", "--json", h.Name).OK().Stdout)
	if !shown.SeenAt.Truncate(time.Millisecond).Equal(logged) {
		t.Errorf("%s is shown as seen at %s, and logged with %s", h.Name, shown.SeenAt, logged)
	}
}

func TestAHostGoesOfflineWithItsCause(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})

	killed := startProxiedHost(r, "killed")
	killed.Pause()
	stopped := startProxiedHost(r, "stopped")
	killed.Kill()
	lastContact := killed.awaitOffline("warn", "the connection was closed without notice")
	killed.checkLastContact(lastContact, stopped.asked)

	stopped.Stop().OK()
	stopped.awaitOffline("info", "the agent closed the link")

	cut := startProxiedHost(r, "cut")
	cut.proxy.Cut()
	cut.awaitOffline("warn", "the connection was reset")

	revoked := startProxiedHost(r, "revoked")
	r.Sluice("provider", "revoke", "revoked").OK()
	revoked.awaitOffline("info", "was revoked")

	replaced := startProxiedHost(r, "replaced")
	replaced.proxy.Blackhole()
	replaced.KillAndRestart()
	replaced.awaitOffline("warn", "a newer one has taken its place")

	left := startProxiedHost(r, "left")
	r.Hub.Stop().OK()
	left.awaitOffline("info", "the hub is stopping")
}

func TestASilentHostIsLost(t *testing.T) {
	// The hosts fall silent before t.Parallel, so that their 35 seconds pass while other tests run.
	unplugged := startProxiedHost(rig.Start(t, rig.Options{NoAgent: true}), "unplugged")
	unplugged.proxy.Blackhole()
	unplugged.Kill()
	// This hub's connections reach their maximum age, after which gRPC sends no pings, before the first ping is due.
	frozen := startProxiedHost(rig.Start(t, rig.Options{NoAgent: true, HubConfig: `certificate_ttl = "90s"`}), "frozen")
	frozen.Pause()
	t.Parallel()

	for _, h := range []proxiedHost{unplugged, frozen} {
		lastContact := h.awaitOffline("warn", "sent nothing for 35s, and did not answer a keepalive ping")
		// The margin is for bytes that were still on their way.
		h.checkLastContact(lastContact, h.answered.Add(10*time.Second))
	}
}
