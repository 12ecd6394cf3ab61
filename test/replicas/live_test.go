//go:build cluster

package replicas

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/proxy"
)

// routeAt returns the URL of one of the sandbox's routes, on one replica.
func (s *fixture) routeAt(replica int, route string) string {
	return s.Replicas[replica].URL + "/v1/sandboxes/box/" + route
}

// open starts a GET, and leaves its body unread.
func (s *fixture) open(url string) io.ReadCloser {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, url, nil)
	testkit.Must(s.t, err)
	req.Header.Set("Authorization", "Bearer "+s.Config.Key)
	req.Header.Set("Want-Repr-Digest", "sha-256=0")
	resp, err := s.http.Do(req)
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { _ = resp.Body.Close() })
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(resp.Body)
		s.t.Fatalf("%s answered %d: %s", url, resp.StatusCode, body)
	}
	return resp.Body
}

func (w backends) durableWorks(s *fixture) int64 {
	return w.rows(s, `SELECT FROM work WHERE seq >= 0`)
}

func (w backends) liveReadsCrossReplicas(t *testing.T) {
	s := start(t, w.engines(), "")
	large := testkit.NoiseString(1, 48*mib)
	testkit.WriteFile(t, filepath.Join(s.Box, "dir/large"), large)
	testkit.WriteFile(t, filepath.Join(s.Box, "dir/lines"), "one\ntwo\nthree\n")

	s.want(s.do("GET "+s.routeAt(1, "stat?path=/dir/lines"), nil), 200, `"size":14`)
	s.want(s.do("GET "+s.routeAt(1, "stat?path=/missing"), nil), 404, "not_found")
	s.want(s.do("GET "+s.routeAt(1, "list?path=/dir"), nil), 200, `"large"`, `"lines"`)
	if got := s.want(s.do("GET "+s.fileAt(1, "dir/lines&lines=2-2"), nil), 200).body; got != "two\n" {
		t.Errorf("the second line is %q", got)
	}
	if got := s.want(
		s.do("GET "+s.fileAt(2, "dir/large"), nil, "Range: bytes=-100"),
		206,
	).body; got != large[len(large)-100:] {
		t.Errorf("the last bytes are %q", got)
	}
	s.aReceiptIsFoundEverywhere()
	s.aSlowReaderIsBounded(large)
	if works := w.durableWorks(s); works != 0 || w.s3.Keys(t, s.Prefix) != nil {
		t.Errorf("the reads made %d durable works, and the objects %v", works, w.s3.Keys(t, s.Prefix))
	}
}

func (s *fixture) aReceiptIsFoundEverywhere() {
	for _, replica := range s.Replicas {
		id := s.want(s.do("GET "+s.fileAt(1, "dir/lines"), nil), 200).header.Get(wire.HeaderWork)
		s.want(s.do("GET "+replica.URL+"/v1/work/"+id, nil), 200, `"done"`, `"bytes":14`)
	}
}

// agentHasRead returns how many bytes the agent's process has read so far.
func (s *fixture) agentHasRead() int {
	counters := testkit.ReadFile(s.t, fmt.Sprintf("/proc/%d/io", s.Agent.PID()))
	count, err := strconv.Atoi(regexp.MustCompile(`rchar: (\d+)`).FindStringSubmatch(counters)[1])
	testkit.Must(s.t, err)
	return count
}

// aSlowReaderIsBounded stalls one read while another, on the same relay, shows how far the first could have come.
func (s *fixture) aSlowReaderIsBounded(large string) {
	t := s.t
	huge := filepath.Join(s.Box, "huge")
	testkit.WriteFile(t, huge, "")
	testkit.Must(t, os.Truncate(huge, 256*mib))
	before := s.agentHasRead()
	stalled := s.open(s.fileAt(1, "huge"))
	if got := s.want(s.do("GET "+s.fileAt(1, "dir/large"), nil, "Want-Repr-Digest: sha-256=0"), 200).body; got != large {
		t.Errorf("%d other bytes came", len(got))
	}
	const windowAndSockets = 20 * mib
	if ahead := s.agentHasRead() - before - len(large); ahead > windowAndSockets {
		t.Errorf("the agent has read %d MiB for a caller that takes nothing", ahead/mib)
	}
	_, err := io.CopyN(io.Discard, stalled, 2*windowAndSockets)
	testkit.Must(t, err)

	// The agent must hear that the caller has left, or it would hold the file for good.
	testkit.Must(t, stalled.Close())
	testkit.Eventually(t, "the agent has closed the file", func() bool {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.Agent.PID()))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == huge {
				return false
			}
		}
		return true
	})
}

// Without notifications, the agent's replica would learn of a staged write only at its next poll.
func (w backends) aReadSeesAStagedWrite(t *testing.T) {
	s := start(t, w.engines(), "", shadowing(`pg_notify(text, text) RETURNS int AS 'SELECT 1'`)...)
	testkit.WriteFile(t, filepath.Join(s.Box, "f"), "old")
	for round := range byte(2) {
		content := testkit.NoiseString(round, 100_000)
		s.want(s.do("PUT "+s.fileAt(1, "f&detach=true"), strings.NewReader(content)), 202, `"staged"`)
		if got := s.want(s.do("GET "+s.fileAt(2, "f"), nil), 200).body; got != content {
			t.Fatalf("write %d was staged, and a read then got %d other bytes", round, len(got))
		}
	}
	if works := w.durableWorks(s); works != 2 {
		t.Errorf("two writes and their reads made %d durable works", works)
	}
}

var relaySetting = regexp.MustCompile(`(?m)^relay_address = .*\n`)

// relayAt restarts the agent's replica with a relay_address, and has the agent link to it again.
func (s *fixture) relayAt(address string) {
	s.t.Helper()
	first := s.Replicas[0]
	s.Agent.Stop()
	first.Stop().OK()
	config := filepath.Join(first.Dir, "hub.toml")
	rest := relaySetting.ReplaceAllString(testkit.ReadFile(s.t, config), "")
	testkit.WriteFile(s.t, config, fmt.Sprintf("relay_address = %q\n", address)+rest)
	first.Start()
	s.Agent.Start()
}

func (w backends) unreachableReplicas(t *testing.T) {
	s := start(t, w.engines(), "")
	testkit.WriteFile(t, filepath.Join(s.Box, "f"), "one\ntwo\n")
	// The bare name now needs a hint to be confirmed, which must also work without the relay.
	s.Sluice("provider", "set", "host", "--pool", "ci").OK()
	for address, reason := range map[string]string{
		"127.0.0.1:" + testkit.FreePort(t): "connection refused",
		s.Replicas[2].Link:                 "a different replica answers",
	} {
		s.relayAt(address)
		before := w.durableWorks(s)
		s.want(s.do("GET "+s.routeAt(1, "stat?path=/f"), nil), 200, `"size":8`)
		s.want(s.do("GET "+s.routeAt(1, "list?path=/"), nil), 200, `"f"`)
		s.want(s.do("GET "+s.fileAt(1, "f"), nil, "Range: bytes=4-"), 206, "two")
		if works := w.durableWorks(s) - before; works != 3 {
			t.Errorf("three reads made %d durable works", works)
		}
		for _, route := range []string{"search?path=/&pattern=one", "watch?path=/", "file?path=/f&follow=true"} {
			r := s.want(s.do("GET "+s.routeAt(1, route), nil), 422, "unsupported", reason, "relay_address")
			if strings.Contains(r.body, "127.0.0.1") {
				t.Errorf("a caller is told of the hub's insides: %s", r.body)
			}
		}
		s.Replicas[1].AwaitLog(address)
	}

	// The setting is what the others dial, and they dial it without their proxy.
	line := proxy.Start(t, s.Replicas[0].Link)
	s.Replicas[1].Stop().OK()
	s.Replicas[1].Env = []string{"HTTPS_PROXY=http://127.0.0.1:" + testkit.FreePort(t)}
	s.Replicas[1].Start()
	s.relayAt(line.Addr)
	s.want(s.do("GET "+s.fileAt(1, "f&tail=1"), nil), 200, "two")

	// A relay that breaks midway fails its read as worth retrying, so the client goes on where it was.
	content := testkit.NoiseString(1, 24*mib)
	testkit.WriteFile(t, filepath.Join(s.Box, "large"), content)
	line.After(8*mib, line.Cut)
	var got strings.Builder
	_, err := s.on(1).Read(t.Context(), inBox("large"), &got, client.ReadOptions{})
	if err != nil || got.String() != content || line.Bytes() < int64(len(content)) {
		t.Errorf("%d bytes came, %d of them through the relay: %v", got.Len(), line.Bytes(), err)
	}
	testkit.Eventually(t, "the cut read has its receipt", func() bool {
		return w.rows(s, `SELECT FROM work WHERE seq = -2 AND record LIKE '%`+string(copywork.ProviderOffline)+`%'`) == 1
	})
}
