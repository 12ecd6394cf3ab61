package main

import "time"

// resizeEvents returns a channel that ticks, because Windows has no signal for a resized console.
func resizeEvents() (_ <-chan time.Time, stop func()) {
	ticker := time.NewTicker(250 * time.Millisecond)
	return ticker.C, ticker.Stop
}
