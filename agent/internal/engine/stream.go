package engine

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"regexp"
	"sync"
	"syscall"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
)

// duplex is a connection that an engine has taken over from HTTP.
type duplex interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// stream implements [container.Stream].
type stream struct {
	duplex
	// raw says that the command has a terminal, whose output comes without frames.
	raw bool
	// reportsUnreadInput says that the engine may add an error of its own to stderr. See [attachErrorFilter].
	reportsUnreadInput bool
}

func (s *stream) CopyOutput(stdout, stderr io.Writer, exited func() bool) error {
	output := &readAhead{from: s.duplex}
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() { output.watch(done, exited) })
	defer watcher.Wait()
	defer s.Close()
	defer close(done)
	if s.raw {
		return copyRaw(output, stdout)
	}
	if !s.reportsUnreadInput {
		return demultiplex(output, stdout, stderr)
	}
	filter := &attachErrorFilter{to: stderr}
	err := demultiplex(output, stdout, filter)
	if err == nil && filter.found {
		return container.ErrInputUnread
	}
	return err
}

// attachErrorFilter takes one of Podman's errors out of stderr. If a command exits with input unread, Podman's
// connection to its monitor, conmon, is reset. Podman then writes this error in place of any output still under way.
type attachErrorFilter struct {
	to    io.Writer
	found bool
}

var attachError = regexp.MustCompile(`^Error: (read|write) unixpacket \S+/attach: [a-z: ]+\n$`)

func (f *attachErrorFilter) Write(p []byte) (int, error) {
	if attachError.Match(p) {
		f.found = true
		return len(p), nil
	}
	return f.to.Write(p)
}

var errBrokeOff = copywork.Errorf(copywork.OutcomeUnknown, "the container engine broke off the command's output")

// isEnd reports whether a read has found the end of the output. If the engine has not read all of the input when it
// closes the connection, the kernel reports a reset after the last byte.
func isEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

func copyRaw(stream io.Reader, to io.Writer) error {
	buf := make([]byte, 16<<10)
	for {
		n, readErr := stream.Read(buf)
		if _, err := to.Write(buf[:n]); err != nil || isEnd(readErr) {
			return err
		}
		if readErr != nil {
			return errBrokeOff
		}
	}
}

// demultiplex reads frames: a stream's number, three zeros, and a big-endian length.
func demultiplex(stream io.Reader, stdout, stderr io.Writer) error {
	const systemError = 3 // Docker's own message
	in := bufio.NewReader(stream)
	for {
		var header [8]byte
		if n, err := io.ReadFull(in, header[:]); n == 0 && isEnd(err) {
			return nil
		} else if err != nil || header[0] > systemError {
			return errBrokeOff
		}
		size := int64(binary.BigEndian.Uint32(header[4:]))
		to := stderr
		switch header[0] {
		case systemError:
			message, _ := io.ReadAll(io.LimitReader(in, min(size, payloadBufferSize))) // A part is better than none.
			return container.Refusal{Status: http.StatusInternalServerError, Message: string(message)}
		case 0, 1:
			to = stdout
		}
		if err := copyPayload(to, in, size); err != nil {
			return err
		}
	}
}

const payloadBufferSize = 64 << 10

// payloadBuffers are borrowed for one frame at a time, so that an idle command holds none.
var payloadBuffers = sync.Pool{New: func() any { return new([payloadBufferSize]byte) }}

func copyPayload(to io.Writer, from io.Reader, size int64) error {
	buf := payloadBuffers.Get().(*[payloadBufferSize]byte)
	defer payloadBuffers.Put(buf)
	for size > 0 {
		n, readErr := io.ReadFull(from, buf[:min(size, payloadBufferSize)])
		if _, err := to.Write(buf[:n]); err != nil {
			return err
		}
		if readErr != nil {
			return errBrokeOff
		}
		size -= int64(n)
	}
	return nil
}
