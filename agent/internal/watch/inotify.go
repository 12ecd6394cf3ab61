package watch

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
)

// Unchanging is the watch descriptor of a directory that needs no watch. The kernel's descriptors start at 1.
const Unchanging = 0

const (
	arrivals   = unix.IN_CREATE | unix.IN_MOVED_TO
	departures = unix.IN_DELETE | unix.IN_MOVED_FROM
	// IN_CLOSE_WRITE would come less often than IN_MODIFY, but gVisor does not cause it.
	modifications = unix.IN_MODIFY | unix.IN_ATTRIB
	wanted        = arrivals | departures | modifications | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

	batchBytes = 32 << 10
)

// inotify is an instance of inotify(7), whose reads wait in Go's poller and so take no thread.
type inotify struct {
	fd   int
	file *os.File
	buf  []byte
}

// event is what inotify reports. The name is empty if the event is about the watched directory itself.
type event struct {
	watch int
	mask  uint32
	name  string
}

func (e event) is(mask uint32) bool { return e.mask&mask != 0 }

func newInotify() (*inotify, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	// EMFILE stands for two limits: the process's descriptors, and the user's instances.
	if errors.Is(err, unix.EMFILE) && hasSpareDescriptor() {
		return nil, kernelLimitError("instances", "max_user_instances")
	}
	if err != nil {
		return nil, err
	}
	return &inotify{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), buf: make([]byte, batchBytes)}, nil
}

func hasSpareDescriptor() bool {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	return err == nil && unix.Close(fd) == nil
}

func kernelLimitError(what, setting string) error {
	const message = "the agent's user has all the inotify %s that the kernel allows (fs.inotify.%s)"
	return copywork.Errorf(copywork.LimitExceeded, message, what, setting).
		WithRemedy("Watch less at once, or raise fs.inotify." + setting + " on the host with sysctl.")
}

func (in *inotify) close() { _ = in.file.Close() }

// remove ends a watch. The kernel has done so already if the directory was removed.
func (in *inotify) remove(watch int) { _, _ = unix.InotifyRmWatch(in.fd, uint32(watch)) }

// read returns the next batch of events as soon as there is one. It returns no events after the timeout.
func (in *inotify) read(ctx context.Context, timeout time.Duration) ([]event, error) {
	if err := in.file.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = in.file.SetReadDeadline(time.Now()) })
	n, err := in.file.Read(in.buf)
	stop()
	if ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, context.Cause(ctx)
	}
	return parseEvents(in.buf[:n]), err
}

// parseEvents decodes a series of the kernel's struct inotify_event. A read never returns a part of one.
func parseEvents(data []byte) (events []event) {
	for len(data) > 0 {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
		events = append(events, event{
			watch: int(int32(binary.NativeEndian.Uint32(data))),
			mask:  binary.NativeEndian.Uint32(data[4:]),
			name:  string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00")),
		})
		data = data[end:]
	}
	return events
}
