// Package tlsbatch saves system calls on bulk writes. crypto/tls makes one for each
// record of 16 KiB, and with the wake-ups that those cause, they cost as much as
// the cipher.
package tlsbatch

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
)

// Conn goes under TLS, and gathers the records of a write that was announced.
type Conn struct {
	net.Conn
	expected atomic.Int64
	// TLS guards gathered and failed, since it makes one write at a time.
	gathered []byte
	failed   error
}

const (
	bufferSize = 256 << 10
	// minGathered is the smallest write that is gathered. A smaller one would save one system call at most, and
	// would keep a whole buffer for as long as its peer stalls.
	minGathered = 32 << 10
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Expect announces that at least n bytes are about to be written through TLS, with
// no wait between. Records are longer than their contents, so the count runs out, and
// all is sent, within that write. c may be nil.
func (c *Conn) Expect(n int) {
	if c != nil && n >= minGathered {
		c.expected.Store(int64(n))
	}
}

func (c *Conn) Write(record []byte) (int, error) {
	more := c.expected.Add(-int64(len(record))) > 0
	if !more && c.gathered == nil {
		return c.send(record)
	}
	if c.gathered == nil {
		c.gathered = buffers.Get().(*[bufferSize]byte)[:0]
	}
	buffer := (*[bufferSize]byte)(c.gathered[:bufferSize])
	c.gathered = append(c.gathered, record...)
	if more && len(c.gathered)+maxRecord <= bufferSize {
		return len(record), nil
	}
	_, err := c.send(c.gathered)
	c.gathered = nil
	buffers.Put(buffer)
	if err != nil {
		return 0, err
	}
	return len(record), nil
}

// send fails at once after one failure, from which TLS cannot recover. Otherwise, closing a connection whose peer has
// stalled would wait five seconds to send a last record.
func (c *Conn) send(records []byte) (n int, err error) {
	if c.failed == nil {
		n, c.failed = c.Conn.Write(records)
	}
	return n, c.failed
}

// maxRecord is the longest TLS record.
const maxRecord = 5 + 16<<10 + 2<<10

// Over returns secure, which is TLS over c, with each of its writes announced.
func (c *Conn) Over(secure net.Conn) net.Conn { return announcing{secure, c} }

type announcing struct {
	net.Conn
	under *Conn
}

func (a announcing) Write(p []byte) (int, error) {
	a.under.Expect(len(p))
	return a.Conn.Write(p)
}

// Under returns the Conn under a TLS connection, or nil if there is none.
func Under(secure net.Conn) *Conn {
	if conn, isTLS := secure.(*tls.Conn); isTLS {
		under, _ := conn.NetConn().(*Conn)
		return under
	}
	return nil
}
