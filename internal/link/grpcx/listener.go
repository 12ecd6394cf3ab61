package grpcx

import (
	"net"
	"sync"
)

// handshakeListener creates a [Handshake] for each connection that it accepts.
type handshakeListener struct {
	net.Listener
	handshakes *handshakeTable
}

func (l handshakeListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.handshakes.add(conn)
	return conn, nil
}

// handshakeTable carries each connection's [Handshake] from the listener to serverCreds. A wrapper around the
// connection cannot carry it, because gRPC sets TCP_USER_TIMEOUT only on a plain [net.TCPConn].
type handshakeTable struct {
	create func(net.Conn) Handshake
	byConn sync.Map
}

func (t *handshakeTable) add(conn net.Conn) { t.byConn.Store(conn, t.create(conn)) }

func (t *handshakeTable) take(conn net.Conn) Handshake {
	handshake, _ := t.byConn.LoadAndDelete(conn)
	return handshake.(Handshake)
}
