//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// resizeEvents returns a channel that has a value whenever the terminal may have been resized.
func resizeEvents() (_ <-chan os.Signal, stop func()) {
	events := make(chan os.Signal, 1)
	signal.Notify(events, syscall.SIGWINCH)
	return events, func() { signal.Stop(events) }
}
