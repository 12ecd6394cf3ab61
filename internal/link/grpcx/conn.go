package grpcx

import (
	"net"
	"sync"
	"sync/atomic"
)

// MeteredConn is the server's end of an HTTP/2 connection. It reports the open calls and their buffered bytes to a
// [Meter], and closes itself when the meter says so.
//
// gRPC buffers a window of bytes for each stream, whether or not a handler wants them, and even after the handler has
// returned. gRPC neither limits nor reports the sum, so a MeteredConn follows the frames itself.
type MeteredConn struct {
	net.Conn
	meter Meter

	// Only the reading goroutine uses these.
	incoming   frameScanner
	lastOpened uint32 // the id of the newest stream

	outgoing frameScanner // gRPC makes one write at a time

	// These are for [StateOf].
	lastRead      Timestamp
	clientLeaving atomic.Bool
	failure       atomic.Pointer[error]

	mu sync.Mutex
	// buffered has, for each open stream, the bytes that have arrived and that no handler has received as a message.
	// It is nil once the connection is closed.
	buffered map[uint32]int
	// calls has the call of each open stream.
	calls map[uint32]*call
}

// NewMeteredConn wraps a decrypted connection from which nothing has been read yet.
func NewMeteredConn(conn net.Conn, meter Meter) *MeteredConn {
	return &MeteredConn{
		Conn:     conn,
		meter:    meter,
		incoming: frameScanner{skip: prefaceSize},
		buffered: map[uint32]int{},
		calls:    map[uint32]*call{},
	}
}

func (c *MeteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.lastRead.SetNow()
	}
	c.noteFailure(err)
	c.incoming.scan(p[:n], c.frameRead)
	if refusal := c.meter.BytesRead(n); refusal != nil {
		return 0, refusal
	}
	return n, err
}

func (c *MeteredConn) frameRead(header frameHeader) {
	var frame Frame
	switch {
	case header.kind == headersFrame && header.stream > c.lastOpened:
		frame.OpensCall = true
		c.lastOpened = header.stream
		c.openStream(header.stream)
	case header.kind == resetFrame:
		c.noteCanceled(header.stream)
		c.closeStream(header.stream)
	case header.kind == goAwayFrame:
		c.clientLeaving.Store(true)
	case header.kind == dataFrame:
		isOpen := c.addBuffered(header.stream, header.size)
		if isOpen {
			frame.DataSize = header.size
		}
	}
	c.meter.FrameRead(frame)
}

func (c *MeteredConn) Write(p []byte) (int, error) {
	c.outgoing.scan(p, c.frameWritten)
	n, err := c.Conn.Write(p)
	c.noteFailure(err)
	return n, err
}

func (c *MeteredConn) frameWritten(header frameHeader) {
	isTrailers := header.kind == headersFrame && header.flags&endStreamFlag != 0
	if isTrailers || header.kind == resetFrame {
		c.closeStream(header.stream)
	}
}

func (c *MeteredConn) openStream(stream uint32) {
	c.mu.Lock()
	if c.buffered != nil {
		c.buffered[stream] = 0
		c.meter.AddUsage(1, 0)
	}
	c.mu.Unlock()
	c.closeIfOverLimit()
}

// addCall ties a call to its stream, until the stream closes.
func (c *MeteredConn) addCall(added *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, isOpen := c.buffered[added.stream]; isOpen {
		c.calls[added.stream] = added
	}
}

func (c *MeteredConn) noteCanceled(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if canceled := c.calls[stream]; canceled != nil {
		canceled.canceled.Store(true)
	}
}

// addBuffered adds n, which may be negative, to the bytes of a stream. It ignores a stream that is not open.
func (c *MeteredConn) addBuffered(stream uint32, n int) (isOpen bool) {
	c.mu.Lock()
	_, isOpen = c.buffered[stream]
	if isOpen {
		c.buffered[stream] += n
		c.meter.AddUsage(0, n)
	}
	c.mu.Unlock()
	if n > 0 {
		c.closeIfOverLimit()
	}
	return isOpen
}

func (c *MeteredConn) closeStream(stream uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, isOpen := c.buffered[stream]; isOpen {
		delete(c.buffered, stream)
		delete(c.calls, stream)
		c.meter.AddUsage(-1, -n)
	}
}

func (c *MeteredConn) closeIfOverLimit() {
	overLimit := c.meter.CheckUsage()
	if overLimit == nil {
		return
	}
	c.noteFailure(overLimit)
	first := c.stopMetering(overLimit)
	if first {
		_ = c.Conn.Close()
	}
}

// Close closes the connection, and tells the meter.
func (c *MeteredConn) Close() error {
	c.stopMetering(nil)
	return c.Conn.Close()
}

// stopMetering takes the connection's usage off the meter, and tells the meter that the connection is closed. Only the
// first call does so, and only that call returns true.
func (c *MeteredConn) stopMetering(overLimit error) (first bool) {
	c.mu.Lock()
	buffered := c.buffered
	c.buffered = nil
	c.mu.Unlock()
	if buffered == nil {
		return false
	}
	for _, n := range buffered {
		c.meter.AddUsage(-1, -n)
	}
	c.meter.Closed(overLimit)
	return true
}
