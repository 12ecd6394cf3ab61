package bench

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// BenchmarkStalled has one key stall 1,000 transfers, and fails if a daemon takes more than 512 MiB or if another
// copy no longer gets through. The cases on a bucket need PostgreSQL and SeaweedFS.
func BenchmarkStalled(b *testing.B) {
	const transfers, mib = 1000, 1 << 20
	cases := []struct {
		name, work string
		stall      func(*stalledFixture, int) error
	}{
		{
			"uploads-at-start",
			"uploads stalled at their start",
			func(s *stalledFixture, i int) error { return s.upload(i, 1) },
		},
		{"uploads-midway", "uploads stalled after 3 MiB", func(s *stalledFixture, i int) error { return s.upload(i, 3*mib) }},
		{"downloads", "stalled downloads", func(s *stalledFixture, _ int) error { return s.download() }},
	}
	for _, spool := range []string{"directory", "bucket"} {
		for _, c := range cases {
			b.Run(spool+"/"+c.name, func(b *testing.B) {
				s := newStalledFixture(b, spool == "bucket")
				callers, ctx := errgroup.WithContext(b.Context())
				callers.SetLimit(32)
				took := s.measure(func() {
					for i := 0; i < transfers && ctx.Err() == nil; i++ {
						callers.Go(func() error { return c.stall(s, i) })
					}
					testkit.Must(b, callers.Wait())
				})
				s.Sluice("cp", "box:/source", "beside").OK()
				s.Sluice("cp", "beside", "other:/beside").OK()
				testkit.Same(b, testkit.Snap(b, s.Path("beside")), testkit.Snap(b, filepath.Join(s.Box, "source")))

				s.reportPeaks(b, fmt.Sprintf("1,000 %s, with a %s", c.work, spool), took)
			})
		}
	}
}

// stalledFixture is a fixture whose clients and agent all reach one hub process.
type stalledFixture struct {
	fixture
	noise string
	// output is the work of a detached copy out, which is larger than the sockets can hold.
	output string
}

func newStalledFixture(b *testing.B, onBucket bool) *stalledFixture {
	const size = 16 << 20
	r := rig.Start(b, rig.Options{HubConfig: "[limits]\nno_progress = \"10m\"\n"})
	if onBucket {
		r.Hub.Stop().OK()
		r.PlanCluster(rig.Engines{Postgres: servers.StartPostgres(b).Address, S3: servers.StartS3(b).Address})
		r.StartCluster()
		r.Cluster.API.Prefer(0)
		r.Config.URL = r.Cluster.Replicas[0].URL
	}
	s := &stalledFixture{fixture: fixture{r}, noise: testkit.NoiseString(1, size)}
	r.Agent.Sandbox("other")
	testkit.WriteFile(b, filepath.Join(r.Box, "source"), s.noise)
	s.output = r.Sluice("cp", "--detach", "box:/source").OK().Line()
	return s
}

// begin sends the head of a request, and returns the connection once the hub has answered with that status.
func (s *stalledFixture) begin(line, headers string, status int) (*tls.Conn, error) {
	conn, err := tls.Dial("tcp", strings.TrimPrefix(s.Config.URL, "https://"), s.TLS())
	if err != nil {
		return nil, err
	}
	s.T.Cleanup(func() { _ = conn.NetConn().Close() })
	if err := conn.SetDeadline(time.Now().Add(3 * testkit.Patience)); err != nil {
		return nil, err
	}
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer %s\r\n%s\r\n", line, s.Config.Key,
		headers)
	if err != nil {
		return nil, err
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && !strings.HasPrefix(answer, fmt.Sprint("HTTP/1.1 ", status)) {
		err = fmt.Errorf("%s was answered with %q", line, answer)
	}
	return conn, err
}

func (s *stalledFixture) upload(i, sent int) error {
	headers := fmt.Sprintf("Content-Length: %d\r\nExpect: 100-continue\r\n", 2*sent+1<<20)
	conn, err := s.begin(fmt.Sprint("PUT /v1/sandboxes/box/file?path=/", i), headers, http.StatusContinue)
	if err == nil {
		_, err = io.WriteString(conn, s.noise[:sent])
	}
	return err
}

func (s *stalledFixture) download() error {
	_, err := s.begin("GET /v1/work/"+s.output+"/content", "", http.StatusOK)
	return err
}
