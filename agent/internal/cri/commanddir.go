package cri

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"

	"example.com/sluice/agent/internal/container"
)

// commandDir has a folder of FIFOs for each command that containerd may still have. The folder's name is the command's
// id.
type commandDir struct {
	path string

	takeOverOnce sync.Once
	// recovered has the commands that an earlier run of the agent left, by id. It does not change after takeOverOnce.
	recovered map[string]*exec
}

// fifoPaths has "" for a stream that the command does not have.
type fifoPaths struct{ stdin, stdout, stderr string }

func (d *commandDir) create(id string, spec container.ExecSpec) (paths fifoPaths, err error) {
	dir := filepath.Join(d.path, id)
	err = os.MkdirAll(dir, 0o700)
	makeIf := func(needed bool, name string) string {
		if err != nil || !needed {
			return ""
		}
		path := filepath.Join(dir, name)
		err = os.NewSyscallError("mkfifo", syscall.Mkfifo(path, 0o600))
		return path
	}
	paths.stdin = makeIf(spec.Stdin || spec.Terminal != nil, "stdin")
	paths.stdout = makeIf(true, "stdout")
	paths.stderr = makeIf(spec.Terminal == nil, "stderr")
	return paths, err
}

func (d *commandDir) remove(id string) {
	_ = os.RemoveAll(filepath.Join(d.path, id)) // The next run of the agent tries again.
}

// takeOver resumes the commands that an earlier run of the agent left. It is called before the first command, and not
// when the client is made, because `sluice-agent doctor` makes a client beside the running agent.
func (d *commandDir) takeOver(client *Client) {
	d.takeOverOnce.Do(func() {
		d.recovered = map[string]*exec{}
		entries, _ := os.ReadDir(d.path) // There is no such folder before the first command.
		for _, entry := range entries {
			containerID, execID, _ := strings.Cut(entry.Name(), ".")
			e := newExec(client, containerID, execID)
			e.setRunning(0)
			d.recovered[entry.Name()] = e
			go e.resume()
		}
	})
}

// resume looks after a process whose caller is gone, until it ends. It closes the input, and discards the output,
// without which the process would stop as soon as the FIFOs are full.
func (e *exec) resume() {
	var reply *tasks.GetResponse
	err := untilAnswered(func(ctx context.Context) (err error) {
		reply, err = e.client.tasks.Get(ctx, &tasks.GetRequest{ContainerID: e.containerID, ExecID: e.execID})
		return err
	})
	process := reply.GetProcess()
	if err == nil && process.GetStatus() == task.Status_CREATED {
		err = container.Refusal{Message: "the command was never started"}
	}
	if err != nil {
		e.end(0, err)
		e.remove()
		return
	}
	e.setRunning(int(process.GetPid()))
	if !process.GetTerminal() {
		_ = e.closeInput(context.Background()) // It fails only if the process has ended.
	}
	for _, name := range []string{"stdout", "stderr"} {
		if output, err := openOutput(filepath.Join(e.client.commands.path, e.ID(), name)); err == nil {
			defer output.Close()
			go func() { _, _ = io.Copy(io.Discard, output) }()
		}
	}
	e.awaitEnd(e.ended)
}
