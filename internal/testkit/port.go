package testkit

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
)

// FreePort returns a loopback port that no other test is given, and that stays
// free while its server restarts: it is below the range of outgoing connections,
// and an abstract socket named after it is held until the test ends.
func FreePort(t testing.TB) string {
	t.Helper()
	for range 1000 {
		number := 12000 + rand.N(20000)
		port := strconv.Itoa(number)
		reservation, err := net.Listen("unix", "@sluice-test-port-"+port)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if canBind(t, number) {
			return port
		}
	}
	t.Fatal("no free port")
	return ""
}

// canBind reports whether a server could have a loopback port. It does not listen, because a child that another test
// starts meanwhile keeps the socket for a moment, and a listening socket would then stand in the server's way.
func canBind(t testing.TB, port int) bool {
	t.Helper()
	syscall.ForkLock.RLock() // No program that is started may keep the socket.
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	Must(t, err)
	defer func() { _ = syscall.Close(socket) }()
	Must(t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
