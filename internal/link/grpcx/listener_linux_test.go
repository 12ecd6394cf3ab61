package grpcx

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"example.com/sluice/internal/testkit"
)

func TestAcceptedSocketsGetAUserTimeout(t *testing.T) {
	const timeout = 7 * time.Second
	pings := grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: timeout})
	server := (&testServer{options: []grpc.ServerOption{pings}}).start(t)
	testkit.Must(t, report(t, server.dial(t), 0))

	accepted := <-server.accepted
	socket, err := accepted.raw.(*net.TCPConn).SyscallConn()
	testkit.Must(t, err)
	testkit.Must(t, socket.Control(func(fd uintptr) {
		got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)
		if err != nil || int64(got) != timeout.Milliseconds() {
			t.Errorf("TCP_USER_TIMEOUT is %d ms, want %s: %v", got, timeout, err)
		}
	}))
}
