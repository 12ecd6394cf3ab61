package bench

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
)

// alone leaves the peers out, for tuning: BENCH_ALONE=1 make bench.
var alone = os.Getenv("BENCH_ALONE") != ""

// rival is a peer, and the most that Sluice may take of its time, or 0.
type rival struct {
	contender
	target float64
}

// against races sluice and its rivals, and reports a row for each rival. Of those that
// share a target, only the fastest is held against Sluice.
func (c course) against(b *testing.B, work string, sluice contender, rivals ...rival) {
	if alone {
		mine := c.race(b, sluice)[0]
		compare(b, work, c.way, mine, mine, 0)
		return
	}
	contenders := []contender{sluice}
	for _, r := range rivals {
		contenders = append(contenders, r.contender)
	}
	results := c.race(b, contenders...)
	mine, theirs := results[0], results[1:]
	order := make([]int, len(rivals))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(theirs[i].median(), theirs[j].median()) })
	taken := map[float64]bool{}
	for _, i := range order {
		target := rivals[i].target
		if taken[target] {
			target = 0
		}
		taken[target] = true
		compare(b, work, c.way, mine, theirs[i], target)
	}
}

const (
	largeSize        = 512 << 20
	largeWork        = "512 MiB of random bytes"
	treeWork         = "Go's source tree"
	smallCommandWork = "4 KiB, one command"
)

func BenchmarkLargeFile(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newFixture(b), startPeers(b, w, nil)
		target := map[way]float64{in: 0.6, out: 0.7}[w]
		rivals := append(s.dockerCP(b, w),
			rival{p.cat(relayed), target}, rival{p.scp(relayed), target}, rival{p.rsync(relayed), target},
			rival{p.cat(direct), 0}, rival{once(p.scp(direct)), 0}, rival{once(p.rsync(direct)), 0})
		c := course{fixture: s, way: w, source: s.randomFile(b, w.from(), largeSize), runs: 3}
		c.against(b, largeWork, s.sluice("cp", w), rivals...)
	})
}

func BenchmarkTree(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newFixture(b), startPeers(b, w, nil)
		rivals := append(s.dockerCP(b, w),
			rival{p.tar(relayed), 0.75}, rival{once(p.rsync(relayed, "--fsync")), 0},
			rival{p.tar(direct), 0}, rival{once(p.rsync(direct, "--fsync")), 0})
		c := course{fixture: s, way: w, source: s.goTree(b, w.from()), runs: 3}
		c.against(b, treeWork, s.sluice("cp", w), rivals...)
	})
}

const smallSize = 4 << 10

func BenchmarkSmallCommand(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newFixture(b), startPeers(b, w, nil)
		course{
			fixture: s,
			way:     w,
			source:  s.randomFile(b, w.from(), smallSize),
			runs:    15,
		}.against(
			b,
			smallCommandWork,
			s.sluice("cp", w),
			append(s.dockerCP(b, w), rival{p.scp(relayed), 0.15}, rival{p.scp(direct), 0})...)
	})
}

func BenchmarkSmallCall(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newFixture(b), startPeers(b, w, nil)
		c := course{fixture: s, way: w, source: s.randomFile(b, w.from(), smallSize), runs: 41}
		rivals := []rival{{p.openSCP(relayed), 0.35}, {p.openSCP(direct), 0}}
		b.Run("go", func(b *testing.B) { c.against(b, "4 KiB, Go call", s.goCall(w), rivals...) })
		b.Run("http", func(b *testing.B) { c.against(b, "4 KiB, HTTP call", s.httpCall(w), rivals...) })
	})
}

// goCall copies with a Go client that stays connected.
func (s *fixture) goCall(w way) contender {
	c := s.Client(s.Config)
	return contender{name: "Go call", exact: true, copy: func(src, dst string) {
		var err error
		if w == in {
			_, err = c.CopyIn(s.T.Context(), []string{src}, s.remote(dst), client.Options{})
		} else {
			_, err = c.CopyOut(s.T.Context(), s.remote(src), dst, client.Options{})
		}
		testkit.Must(s.T, err)
	}}
}

// httpCall copies with one PUT or GET on a connection that stays open.
func (s *fixture) httpCall(w way) contender {
	c := s.HTTP()
	call := func(method, path string, body []byte) []byte {
		at := s.remote(path)
		req, err := http.NewRequestWithContext(s.T.Context(), method,
			s.Config.URL+"/v1/sandboxes/"+at.Sandbox+"/file?path="+url.QueryEscape(at.Path), bytes.NewReader(body))
		testkit.Must(s.T, err)
		req.Header.Set("Authorization", "Bearer "+s.Config.Key)
		resp, err := c.Do(req)
		testkit.Must(s.T, err)
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		if err != nil || resp.StatusCode != http.StatusOK {
			s.T.Fatalf("%s: %v: %s", resp.Status, err, reply)
		}
		return reply
	}
	return contender{name: "HTTP call", copy: func(src, dst string) {
		if w == in {
			call(http.MethodPut, dst, []byte(testkit.ReadFile(s.T, src)))
		} else {
			testkit.Must(s.T, os.WriteFile(dst, call(http.MethodGet, src, nil), 0o644))
		}
	}}
}
