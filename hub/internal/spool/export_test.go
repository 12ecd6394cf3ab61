package spool

import "time"

// SetHandOver sets how long a bucket waits for a writer's previous connection. A directory never has to wait.
func SetHandOver(s Spool, wait time.Duration) {
	if b, ok := s.(*Bucket); ok {
		b.handOver = wait
	}
}
