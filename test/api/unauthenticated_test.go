package api

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestACrowdOfStrangersPushesOutOnlyStrangers(t *testing.T) {
	t.Parallel()
	const limit = 4096
	if files := new(syscall.Rlimit); syscall.Getrlimit(syscall.RLIMIT_NOFILE, files) != nil || files.Cur < 4*limit {
		testkit.Lacks(t, "it needs a higher limit on open files")
	}
	c := start(t, rig.Options{}).admin(t)
	withKey := c.head("GET /v1/work", "Accept: */*")
	withTicket := "HEAD " + strings.TrimPrefix(
		c.ticket("in", "/f").Link,
		c.URL,
	) + " HTTP/1.1\r\nHost: hub\r\nContent-Length: 0\r\n\r\n"
	known := []rawConn{c.raw(withKey), c.raw(withTicket)}
	stranger := c.raw(c.as(t, "wrong").head("GET /v1/work", "Accept: */*"))
	for _, conn := range append(known, stranger) {
		_, err := conn.Read(make([]byte, 64<<10)) // each answer is one record
		testkit.Must(t, err)
	}

	// Those that say nothing are dropped after a while anyway, so a slow machine needs more.
	for crowd := 0; !isClosed(stranger); crowd += limit / 8 {
		if crowd > 3*limit {
			t.Fatalf("a stranger's connection has outlasted %d later ones", crowd)
		}
		for range limit / 8 {
			conn, err := net.Dial("tcp", stranger.RemoteAddr().String())
			testkit.Must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
		}
		c.raw(withKey).reply().is(200)
	}
	for _, conn := range known {
		rig.Equal(t, "whether a caller's connection is closed", isClosed(conn), false)
	}
}

func isClosed(conn rawConn) bool {
	testkit.Must(conn.t, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	_, err := conn.Read(make([]byte, 1))
	return err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestTicketsAreBounded(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Options{HubConfig: "[limits]\nmax_tickets = 2\nmax_ticket_transfers = 2\n"}).admin(t)
	first := c.ticket("in", "/first")
	c.ticket("in", "/second")
	c.do("POST /v1/tickets", ticketRequest("in", "/third")).fails(429, copywork.Busy, "max_tickets")
	c.Agent.Sandbox("other")
	c.ticket("in", "other:/f")
	c.do("PUT "+first.Link, "x").is(200)
	c.ticket("in", "/third")

	// It is more than the sockets hold, so a reader that pauses keeps its transfer open.
	c.put("large", strings.Repeat("x", 32<<20))
	link := c.ticket("out", "/large", `"reusable":true`).Link
	var paused io.Closer
	for range 2 {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, link, nil)
		testkit.Must(t, err)
		resp, err := c.HTTP().Do(req)
		testkit.Must(t, err)
		defer resp.Body.Close()
		rig.Equal(t, "a download's status", resp.StatusCode, 200)
		paused = resp.Body
	}
	c.do("GET "+link, "").fails(429, copywork.Busy, "max_ticket_transfers")
	testkit.Must(t, paused.Close())
	testkit.Eventually(
		t,
		"there is room again",
		func() bool { return c.do("GET "+link, "", "Range: bytes=0-0").status == 206 },
	)
}
