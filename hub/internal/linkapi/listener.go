package linkapi

import (
	"net"
	"sync"

	"example.com/sluice/hub/internal/budget"
)

// budgetListener counts its connections against the budget of descriptors.
type budgetListener struct {
	net.Listener
	slots *acceptedSlots
}

func (l budgetListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.slots.byConn.Store(conn, budget.Connections.Add(budget.Link, conn))
	return conn, nil
}

// acceptedSlots carries each connection's slot from the listener to the handshake. A wrapper around the connection
// cannot carry it, because gRPC sets TCP_USER_TIMEOUT only on a plain [net.TCPConn].
type acceptedSlots struct{ byConn sync.Map }

func (s *acceptedSlots) take(conn net.Conn) *budget.Slot {
	slot, _ := s.byConn.LoadAndDelete(conn)
	return slot.(*budget.Slot)
}
