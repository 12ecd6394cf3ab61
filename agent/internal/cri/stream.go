package cri

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/fifo"
)

// stream implements [container.Stream] on the FIFOs through which containerd's shim passes a command's input and
// output.
type stream struct {
	exec  *exec
	paths fifoPaths
	// stdin is nil if the command takes no input, and stderr is nil if it has a terminal.
	stdin          io.WriteCloser
	stdout, stderr *os.File

	closeOnce sync.Once
	closed    chan struct{}
}

func (e *exec) openStream() (*stream, error) {
	s := &stream{exec: e, closed: make(chan struct{})}
	var err error
	s.paths, err = e.client.commands.create(e.ID(), e.spec)
	if err == nil {
		s.stdout, err = openOutput(s.paths.stdout)
	}
	if err == nil && s.paths.stderr != "" {
		s.stderr, err = openOutput(s.paths.stderr)
	}
	if err == nil && s.paths.stdin != "" {
		// The shim opens its end at the start. Until then, the library holds writes back.
		s.stdin, err = fifo.OpenFifo(context.Background(), s.paths.stdin, syscall.O_WRONLY|syscall.O_NONBLOCK, 0)
	}
	if err != nil {
		_ = s.Close()
		e.client.commands.remove(e.ID())
		return nil, err
	}
	return s, nil
}

// openOutput does not wait for the shim. The FIFO must not be read before the shim has opened it, or it seems to have
// ended.
func openOutput(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (s *stream) CopyOutput(stdout, stderr io.Writer, _ func() bool) error {
	defer s.Close()
	var writing sync.Mutex
	var stderrErr error
	var copying sync.WaitGroup
	if s.stderr != nil {
		copying.Go(func() { stderrErr = s.copy(lockedWriter{&writing, stderr}, s.stderr) })
	}
	stdoutErr := s.copy(lockedWriter{&writing, stdout}, s.stdout)
	copying.Wait()
	// A command that has closed its output may still be reading its input.
	select {
	case <-s.exec.ended:
	case <-s.closed:
	}
	return cmp.Or(stdoutErr, stderrErr)
}

// The output ends when the command and its children have closed it. A child may keep it open for good, so after the
// command's end it is read only for a while, and up to a size that is more than the pipes on its way can hold.
const (
	lingerTime = 2 * time.Second
	lingerSize = 4 << 20
)

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copy copies one stream. If it fails, it closes the other too.
func (s *stream) copy(to io.Writer, from *os.File) error {
	stopWaking := s.wakeAtEnd(from)
	defer stopWaking()
	ended := false
	timeLeft := lingerTime
	for sizeLeft := lingerSize; sizeLeft > 0; {
		began := time.Now()
		if ended {
			_ = from.SetReadDeadline(began.Add(timeLeft))
		}
		buf, n, err := readWhenReady(from)
		if ended {
			// The time that a slow reader takes does not count, or it would lose the last of the output.
			timeLeft -= time.Since(began)
			sizeLeft -= n
		}
		if n > 0 {
			_, err = to.Write(buf[:n])
			buffers.Put(buf)
		}
		switch timedOut := n == 0 && errors.Is(err, os.ErrDeadlineExceeded); {
		case timedOut && !ended:
			ended = true
		case timedOut, n == 0 && err == nil:
			return nil
		case err != nil:
			_ = s.Close()
			return err
		}
	}
	return nil
}

// wakeAtEnd makes reads of file time out once the command has ended.
func (s *stream) wakeAtEnd(file *os.File) (stop func()) {
	done := make(chan struct{})
	go func() {
		select {
		case <-s.exec.ended:
			_ = file.SetReadDeadline(time.Now())
		case <-done:
		}
	}()
	return func() { close(done) }
}

// readWhenReady borrows a buffer only when there is something to read, so that an idle command holds none. At the end
// of the file, it returns no bytes and no error.
func readWhenReady(file *os.File) (buf *[64 << 10]byte, n int, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, 0, err
	}
	var readErr error
	err = raw.Read(func(fd uintptr) (done bool) {
		buf = buffers.Get().(*[64 << 10]byte)
		if n, readErr = syscall.Read(int(fd), buf[:]); n <= 0 {
			buffers.Put(buf)
			buf = nil
			n = 0
		}
		return !errors.Is(readErr, syscall.EAGAIN)
	})
	return buf, n, cmp.Or(err, readErr)
}

// lockedWriter keeps the writes of stdout and stderr apart, since both may lead to one place.
type lockedWriter struct {
	mu *sync.Mutex
	to io.Writer
}

func (w lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}

func (s *stream) Write(p []byte) (int, error) {
	if s.stdin == nil {
		return 0, io.ErrClosedPipe
	}
	return s.stdin.Write(p)
}

func (s *stream) CloseWrite() error {
	// This waits until the shim has opened its end. If the FIFO were closed before that, the shim would wait for ever.
	if _, err := s.Write(nil); err != nil {
		return err
	}
	ownErr := s.stdin.Close()
	shimErr := s.exec.closeInput(context.Background())
	return cmp.Or(ownErr, shimErr)
}

// closeInput makes the shim close the end of the FIFO that it holds open for writing.
func (e *exec) closeInput(ctx context.Context) error {
	_, err := e.client.tasks.CloseIO(ctx, &tasks.CloseIORequest{ContainerID: e.containerID, ExecID: e.execID, Stdin: true})
	return err
}

func (s *stream) Close() error {
	s.closeOnce.Do(func() {
		if s.stdin != nil {
			_ = s.stdin.Close()
		}
		_ = s.stdout.Close() // A nil file only returns an error.
		_ = s.stderr.Close()
		close(s.closed)
	})
	return nil
}

// startFailure is the [container.Stream] of a program that could not be run. Its output is the runtime's reason.
type startFailure string

func (c startFailure) CopyOutput(_, stderr io.Writer, _ func() bool) error {
	_, err := io.WriteString(stderr, string(c)+"\n")
	return err
}

func (startFailure) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
func (startFailure) CloseWrite() error         { return nil }
func (startFailure) Close() error              { return nil }
