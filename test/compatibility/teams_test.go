//go:build releases

package compatibility

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// newKey takes the flags of `sluice key create`.
func (s *fixture) newKey(flags ...string) client.Key {
	s.t.Helper()
	return rig.Decode[client.Key](s.t, s.sluice(append([]string{"key", "create", "--json"}, flags...)...).OK().Stdout)
}

// issueKeyToRotate makes a key and a work of that key. The returned function needs today's hub and client.
func (s *fixture) issueKeyToRotate(host *rig.Agent) (rotate func()) {
	t, box := s.t, "box@"+host.Name
	key := s.newKey("--allow", "read,write", "--sandbox", box)
	earlier := s.as(key.Secret).sluice("cp", "--detach", box+":/").OK().Line()
	return func() {
		s.as(key.Secret).sluice("mkdir", box+":/before-rotation").OK()
		rotated := s.as(s.sluice("key", "rotate", "--grace", "0", key.ID).OK().Line())
		s.as(key.Secret).sluice("stat", box+":/").Fails(1, copywork.Unauthenticated)
		rotated.sluice("work", "show", earlier).OK()
		rotated.sluice("mkdir", box+":/after-rotation").OK()
		rotated.sluice("stat", "other@"+host.Name+":/").Fails(1, copywork.Forbidden)
		for _, path := range []string{"/before-rotation", "/after-rotation"} {
			rig.Contains(t, s.sluice("audit", "--key", key.ID, "--path", path).OK().Stdout, "mkdir "+box+":"+path)
		}
	}
}

// The first release's agent knows no path limits, so it must get no work of a key that has some.
func TestTheFirstAgentGetsNoWorkOfAKeyWithPaths(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, today, today)
	defer s.addFiles(s.addHost("host", first))()
	limited := s.as(s.newKey("--allow", "read,write", "--path", "/dir").Secret)
	testkit.WriteFile(t, s.Path("tree/file"), "new")
	limited.sluice("bundle", "create", "tree", "--name", "tree").OK()
	for _, command := range []string{
		"cat box:/dir/f",
		"stat box:/dir/f",
		"ls box:/dir",
		"cp box:/dir/f fetched",
		"sync box:/dir fetched",
		"bundle create box:/dir",
		"cp tree/file box:/dir/f",
		"cp box:/dir/f box:/dir/copy",
		"sync --delete tree box:/dir",
		"bundle place tree box:/dir/placed",
		"mkdir box:/dir/made",
		"mv box:/dir/f box:/dir/moved",
		"rm box:/dir/f",
		"ticket get box:/dir/f",
		"ticket put box:/dir/f",
	} {
		refused := limited.sluice(strings.Fields(command)...).Fails(1, copywork.Unsupported, "Upgrade sluice-agent")
		same(t, "the output of "+command, refused.Stdout, "")
	}
	isAbsent(t, s.Path("fetched"))
}

// A host can go back to the first release's agent after the hub has taken on work of a key with paths.
func TestADowngradedAgentGetsNoWorkOfAKeyWithPaths(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, today, today)
	host := s.addHost("host", today)
	limited := s.as(s.newKey("--allow", "write", "--path", "/dir").Secret)
	ticket := limited.sluice("ticket", "put", "box:/dir/by-ticket").OK().Line()

	// The hub stores this work, and the agent dies before it has queued it.
	host.Pause()
	change := rig.Launch(t, limited.command("mkdir", "box@host:/dir/made"))
	testkit.Eventually(t, "the hub has the work", func() bool {
		return strings.Contains(s.sluice("work", "ls", "--kind", "mkdir").OK().Stdout, "/dir/made")
	})
	host.Kill()
	s.startHost(host, first)

	rig.Contains(t, change.Wait().Stderr, "does not support request.within")
	rig.Contains(t, s.do(http.StatusUnprocessableEntity, "PUT "+ticket, "new").body, "Upgrade sluice-agent")
	isAbsent(t, inBox(host, "dir"))
}

// The first release's client does not repeat a call that is refused as busy, but it must finish a copy that has begun.
// At one request a second, an upload must also resume although the limit never allows two requests in a row.
func TestTheFirstClientFinishesItsCopiesUnderARateLimit(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, today, today)
	host := s.addHost("host", today)
	testkit.WriteFile(t, s.Path("large"), large)
	key := s.newKey("--allow", "read,write", "--rate", "1")
	limited := s.as(key.Secret)
	limited.cli = first
	limited.repeatUntil(http.StatusTooManyRequests, http.MethodGet, "/v1/whoami")
	limited.repeatUntil(http.StatusServiceUnavailable, http.MethodHead, "/v1/work/none/content")
	// A seal follows its bytes at once, so it must not depend on the allowance that those have used up.
	for range 3 {
		status := limited.statusOf(http.MethodPost, "/v1/work/none/seal")
		rig.Equal(t, "the status of a seal for no work", status, http.StatusNotFound)
	}

	// Each copy begins as soon as the limit allows one request, so its further requests come too soon.
	for _, command := range []string{"cp large box:/large", "cp box:/large back"} {
		testkit.Eventually(t, command+" is let in", func() bool {
			result := limited.sluice(strings.Fields(command)...)
			if result.Exit != 0 {
				result.Fails(75, copywork.Busy, "rate limit")
			}
			return result.Exit == 0 || t.Failed()
		})
	}
	holds(t, inBox(host, "large"), large)
	holds(t, s.Path("back"), large)
	works := rig.Decode[[]copywork.Receipt](t, s.sluice("work", "ls", "--json", "--key", key.ID).OK().Stdout)
	rig.Equal(t, "the number of works that were begun", len(works), 2)
}

// repeatUntil makes a request with the fixture's key until the hub answers with a status.
func (s *fixture) repeatUntil(status int, method, path string) {
	testkit.Eventually(s.t, fmt.Sprint(method, " ", path, " gives ", status), func() bool {
		return s.statusOf(method, path) == status
	})
}

// statusOf makes one request with the fixture's key.
func (s *fixture) statusOf(method, path string) int {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, nil)
	testkit.Must(s.t, err)
	req.Header.Set("Authorization", "Bearer "+s.key)
	resp, err := s.http.Do(req)
	testkit.Must(s.t, err)
	testkit.Must(s.t, resp.Body.Close())
	return resp.StatusCode
}
