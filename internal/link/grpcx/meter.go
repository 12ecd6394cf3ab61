package grpcx

// Meter is told what one connection does, and decides whether to slow the connection or to close it.
type Meter interface {
	// FrameRead is called for each HTTP/2 frame that arrives, and BytesRead after each read, when that read's frames
	// have been reported. Only the connection's reading goroutine calls them. BytesRead may block to slow the peer,
	// and an error from it fails the read, which ends the connection.
	FrameRead(frame Frame)
	BytesRead(n int) error

	// AddUsage reports a change in the number of open calls, and in the bytes that gRPC buffers for those calls. The
	// changes add up to zero by the time that Closed is called. AddUsage must not block.
	AddUsage(calls, bytes int)
	// CheckUsage is called after the usage has grown. An error closes the connection.
	CheckUsage() error

	// MessageReceived is called when a handler receives a message, with the message's size on the wire. It may block
	// to slow the handler.
	MessageReceived(size int)
	// FirstReplySent is called when a call has sent its first message. A Send that outlives the handler is ignored.
	FirstReplySent(method string)
	// CallEnded is called when a handler has returned err. replied says whether FirstReplySent is called for this call.
	// CallEnded may block.
	CallEnded(method string, replied bool, err error)

	// Closed is called once, when the connection closes. If CheckUsage closed it, overLimit is CheckUsage's error.
	Closed(overLimit error)
}

// Frame describes an HTTP/2 frame that has arrived.
type Frame struct {
	// OpensCall says that the frame begins a new call.
	OpensCall bool
	// DataSize is how many bytes the frame carries for a call that is open. It is 0 for every other frame.
	DataSize int
}
