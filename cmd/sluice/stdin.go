package main

import (
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// watchStdin warns once if stdin has input, which the command will not get. It reads nothing, since the
// input may be meant for the script that called sluice. Call finish when the command has ended.
func watchStdin(remedy string) (finish func()) {
	info, err := os.Stdin.Stat()
	if err != nil || info.Mode()&fs.ModeDevice != 0 { // a terminal, or /dev/null
		return func() {}
	}
	var warned sync.Once
	check := func() {
		if stdinHasInput() {
			warned.Do(func() {
				warn("stdin is not passed on to the command. %s, "+
					"or redirect stdin from /dev/null if the input is not meant for the command.", remedy)
			})
		}
	}
	check()
	if info.Mode()&fs.ModeNamedPipe == 0 {
		return check
	}

	// The writer of a pipe can be slower than the command. It gets a short time, counted from the start, since an idle
	// pipe may stay open for ever.
	const writerGrace = 30 * time.Millisecond
	graceOver := time.After(writerGrace)
	decided := make(chan struct{})
	go func() {
		defer close(decided)
		awaitStdin()
		check()
	}()
	return func() {
		select {
		case <-decided:
		case <-graceOver:
		}
		check()
	}
}

// stdinHasInput reports whether a read of stdin would return bytes now.
func stdinHasInput() bool {
	info, err := os.Stdin.Stat()
	if err != nil {
		return false
	}
	if !info.Mode().IsRegular() {
		return streamHasInput(info)
	}
	offset, err := os.Stdin.Seek(0, io.SeekCurrent)
	return err == nil && offset < info.Size()
}
