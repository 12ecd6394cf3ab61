package blob

import "time"

// Pace sizes a connection's messages by its speed. Messages are large on a fast connection, and small enough on a very
// slow one that each still arrives within the deadline on progress. The zero Pace starts small.
type Pace struct{ size int }

// Send passes the start of p to send, and returns how much that was.
func (pace *Pace) Send(p []byte, send func([]byte) error) (int, error) {
	const step, slow = 32 << 10, time.Second
	p = p[:min(len(p), max(pace.size, step))]
	start := time.Now()
	if err := send(p); err != nil {
		return 0, err
	}
	if time.Since(start) > slow {
		pace.size /= 4
	} else {
		// Growth is gentle, because buffers make the first sends look fast.
		pace.size = min(pace.size+len(p)/8, ChunkSize)
	}
	return len(p), nil
}
