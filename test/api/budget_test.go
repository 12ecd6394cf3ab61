package api

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func needOpenFiles(t *testing.T, n uint64) {
	var limit syscall.Rlimit
	testkit.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Cur < n {
		testkit.Lacks(t, "it needs a higher limit on open files")
	}
}

func TestIdleConnectionsCannotTakeTheDescriptorsOfAcknowledgedUploads(t *testing.T) {
	t.Parallel()
	const uploads, idle = 400, 1100
	needOpenFiles(t, 8*idle)
	c := start(t, rig.Options{Descriptors: 1024, Crashpoints: true}).admin(t)
	content := large[:blob.InlineSize]
	c.do("PUT "+box+"/file?path=/first", content).is(200) // the agent has its connection for transfers from here on

	// The first upload stops in the agent, and the others wait behind it.
	c.Arm(t, "agent.begun")
	replies := make([]reply, uploads)
	var senders errgroup.Group
	senders.SetLimit(8)
	for i := range replies {
		senders.Go(func() error {
			replies[i] = c.do(fmt.Sprintf("PUT %s/file?path=/%d&detach=true", box, i), content)
			return nil
		})
		if i == 0 {
			testkit.Must(t, senders.Wait())
			c.AwaitStep(t, "agent.begun")
		}
	}
	testkit.Must(t, senders.Wait())
	for _, address := range []string{c.APIAddress(), c.Link} {
		for range idle {
			conn, err := net.Dial("tcp", address)
			testkit.Must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
		}
	}
	c.Release("agent.begun")

	c.Sluice("mkdir", "box:/newcomer").OK()
	for i, r := range replies {
		if outcome := c.outcome("/v1/work/" + r.is(202).receipt().ID); outcome.Error != nil {
			t.Fatalf("upload %d failed: %v", i, outcome.Error)
		}
		c.has(fmt.Sprint(i), content)
	}
	c.Enroll("second").Start()
	if log := c.Hub.Log(); strings.Contains(log, "too many open files") {
		t.Errorf("the hub ran out of descriptors:\n%s", log)
	}
}

func TestAKeyGetsABoundedShareOfTheHubsRequests(t *testing.T) {
	t.Parallel()
	const descriptors = 256
	admin := start(t, rig.Options{Descriptors: descriptors}).admin(t)
	greedy := admin.as(t, admin.newKey(`{"allow":["read","write"]}`).Secret)
	ticket := greedy.ticket("in", "/by-ticket")
	begun := "/v1/work/" + greedy.do("PUT "+box+"/file?path=/begun&detach=true", "x").is(202).receipt().ID

	// A request that has been admitted is asked for its body, and then waits for it.
	var stalled []rawConn
	for admitted := true; admitted; {
		if len(stalled) > descriptors/2 {
			t.Fatalf("one key has %d requests under way", len(stalled))
		}
		conn := greedy.raw("POST /v1/work HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer " + greedy.secret +
			"\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n")
		status, err := bufio.NewReader(conn).ReadString('\n')
		testkit.Must(t, err)
		admitted = strings.Contains(status, "100 Continue")
		stalled = append(stalled, conn)
	}
	greedy.do("GET /v1/work", "").fails(429, copywork.Busy, "share", "open files")
	greedy.do("PUT "+ticket.Link, "x").fails(429, copywork.Busy, "share", "open files")
	for _, request := range []string{"GET " + begun, "DELETE " + begun, "PUT " + begun + "/content",
		"POST " + begun + "/seal"} {
		greedy.do(request, "").fails(503, copywork.HubUnreachable, "share", "open files")
	}
	admin.do("PUT "+box+"/file?path=/other", large).is(200)

	for _, conn := range stalled {
		testkit.Must(t, conn.Close())
	}
	testkit.Eventually(t, "the key has room again", func() bool { return greedy.do("GET /v1/work", "").status == 200 })
	greedy.do("PUT "+ticket.Link, "x").is(200)
}
