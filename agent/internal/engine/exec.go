package engine

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
)

// Exec is a command in a container.
type Exec struct {
	client *Client
	path   string
}

// CreateExec prepares a command, to run as the container's user and without a
// terminal. Nothing runs yet.
func (c *Client) CreateExec(ctx context.Context, id, workdir string, args, env []string) (container.Exec, error) {
	request := struct {
		Cmd, Env                   []string
		WorkingDir                 string
		AttachStdout, AttachStderr bool
	}{args, env, workdir, true, true}
	var reply struct{ ID string }
	if err := c.call(ctx, http.MethodPost, "/containers/"+id+"/exec", request, &reply); err != nil {
		return nil, err
	}
	return &Exec{c, "/exec/" + url.PathEscape(reply.ID)}, nil
}

// Run starts the command, and copies its output until the engine ends the stream. The command keeps running if ctx
// ends. It is started at most once, because net/http repeats a POST only if none of it was sent. While a writer is
// slow, Run calls exited to find out whether the command's process has ended.
func (e *Exec) Run(ctx context.Context, stdout, stderr io.Writer, exited func() bool) error {
	resp, err := e.start(ctx)
	if err != nil {
		return err
	}
	output := &readAhead{from: resp.Body}
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() { output.watch(done, exited) })
	err = demultiplex(output, stdout, stderr)
	close(done)
	_ = resp.Body.Close()
	watcher.Wait()
	return err
}

// start fails with a [container.Refusal] or with [copywork.OutcomeUnknown]. The second keeps no cause, because a
// caller that saw one worth retrying could run the command twice.
func (e *Exec) start(ctx context.Context) (*http.Response, error) {
	var resp *http.Response
	facts, err := e.client.Facts(ctx)
	if err == nil {
		resp, err = e.client.send(ctx, http.MethodPost, facts.route(e.path+"/start"), struct{ Detach, Tty bool }{})
	}
	if err == nil || container.IsRefusal(err) {
		return resp, err
	}
	return nil, copywork.Errorf(copywork.OutcomeUnknown, "the command may have started, and then %v", err).
		WithRemedy("It will not be run again.")
}

var errBrokeOff = copywork.Errorf(copywork.OutcomeUnknown, "the container engine broke off the command's output")

// demultiplex reads frames: a stream's number, three zeros, and a big-endian length.
func demultiplex(stream io.Reader, stdout, stderr io.Writer) error {
	const systemError = 3 // Docker's own message
	in := bufio.NewReaderSize(stream, 64<<10)
	buf := make([]byte, 64<<10)
	for {
		var header [8]byte
		if _, err := io.ReadFull(in, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil || header[0] > systemError {
			return errBrokeOff
		}
		to := stderr
		if header[0] <= 1 {
			to = stdout
		}
		for left := int64(binary.BigEndian.Uint32(header[4:])); left > 0; {
			n, readErr := io.ReadFull(in, buf[:min(left, int64(len(buf)))])
			if header[0] == systemError {
				return container.Refusal{Status: http.StatusInternalServerError, Message: string(buf[:n])}
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return err
			}
			left -= int64(n)
			if readErr != nil {
				return errBrokeOff
			}
		}
	}
}

// State asks the engine whether the command is running, and for its exit code.
func (e *Exec) State(ctx context.Context) (state container.ExecState, err error) {
	err = e.client.call(ctx, http.MethodGet, e.path+"/json", nil, &state)
	return state, err
}
