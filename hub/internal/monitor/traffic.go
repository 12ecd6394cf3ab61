package monitor

import (
	"net"

	"github.com/prometheus/client_golang/prometheus"
)

// Traffic counts the bytes that cross one of the hub's ports.
type Traffic struct{ received, sent prometheus.Counter }

// Traffic adds the counters of a port. Call it once for each port.
func (m *Monitor) Traffic(port Port) Traffic {
	counter := func(direction string) prometheus.Counter {
		labels := map[string]string{"door": string(port), "direction": direction}
		return m.FixedCounter("network_bytes_total", "Bytes that have crossed a port, including TLS.", labels)
	}
	return Traffic{received: counter("received"), sent: counter("sent")}
}

// Conn returns conn with its bytes counted.
func (t Traffic) Conn(conn net.Conn) net.Conn { return &countedConn{Conn: conn, traffic: t} }

// Listener returns listener with the bytes of its connections counted.
func (t Traffic) Listener(listener net.Listener) net.Listener {
	return countedListener{Listener: listener, traffic: t}
}

type countedListener struct {
	net.Listener
	traffic Traffic
}

func (l countedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.traffic.Conn(conn), nil
}

type countedConn struct {
	net.Conn
	traffic Traffic
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.received.Add(float64(n))
	return n, err
}

func (c *countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.traffic.sent.Add(float64(n))
	return n, err
}
