package rig

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/inject"
)

// Process is a program that a test started. It is killed when the test ends.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Command prepares a program with env added to an environment that has none of the
// developer's own Sluice or proxy settings.
func Command(path string, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), path, args...)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, "SLUICE_") && !strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			cmd.Env = append(cmd.Env, entry)
		}
	}
	cmd.Env = append(append(cmd.Env, "XDG_CONFIG_HOME=/proc/nonexistent", "GORACE=atexit_sleep_ms=0"), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = 15 * time.Second
	return cmd
}

// Shell prepares a script that has the binaries on its PATH, and ends at the first failure.
func Shell(t testing.TB, dir, script string) *exec.Cmd {
	cmd := Command("sh", []string{"PATH=" + Bin(t) + ":" + os.Getenv("PATH")}, "-euc", script)
	cmd.Dir = dir
	return cmd
}

// Install copies a file into dir, for any user to read and run. It uses the install program because, if this
// process wrote the file, a child that another test forks meanwhile would hold it open, and running it would fail
// with ETXTBSY.
func Install(t testing.TB, path, dir string) {
	t.Helper()
	Run(t, Command("install", nil, path, dir)).OK()
}

// Launch starts cmd, and collects its stdout and stderr unless cmd directs them elsewhere.
func Launch(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	return launchUntilCleanup(t, cmd, nil)
}

func launchUntilCleanup(t testing.TB, cmd *exec.Cmd, faults *inject.Injector) *Process {
	t.Helper()
	p := launch(t, cmd, faults)
	t.Cleanup(p.Kill)
	return p
}

// start starts cmd, under faults if that is not nil.
func start(t testing.TB, cmd *exec.Cmd, faults *inject.Injector) {
	t.Helper()
	if faults == nil {
		testkit.Must(t, cmd.Start())
		return
	}
	err := faults.Start(cmd)
	if errors.Is(err, syscall.EINVAL) {
		testkit.Lacks(t, "it needs Linux 5.19 to inject faults: "+err.Error())
	}
	testkit.Must(t, err)
}

func launch(t testing.TB, cmd *exec.Cmd, faults *inject.Injector) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	start(t, cmd, faults)
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the result has the exit code
		log := p.stderr.String()
		if strings.Contains(log, "WARNING: DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			t.Errorf("%s raced or panicked:\n%s", cmd.Path, log)
		}
	}()
	return p
}

// Run runs cmd and waits for it to end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return launch(t, cmd, nil).Wait()
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Log returns the process's stderr so far.
func (p *Process) Log() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// AwaitLog waits until the process's stderr contains text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	testkit.Eventually(p.t, "the log has "+text, func() bool {
		exited := p.Exited()
		found := strings.Contains(p.Log(), text)
		if exited && !found {
			p.t.Fatalf("%s ended before it logged %q:\n%s", p.cmd.Path, text, p.Log())
		}
		return found
	})
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig os.Signal) {
	if err := p.cmd.Process.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Error(err)
	}
}

// Pause stops the process with SIGSTOP, and waits until it has stopped.
func (p *Process) Pause() { Pause(p.t, p.cmd.Process) }

// Pause stops a child process with SIGSTOP, and waits until all its threads have stopped. Sending the signal is not
// enough: while the thread that receives it waits for the disk or for a processor, the other threads go on.
func Pause(t testing.TB, child *os.Process) {
	t.Helper()
	testkit.Must(t, child.Signal(syscall.SIGSTOP))
	testkit.Must(t, unix.Waitid(unix.P_PID, child.Pid, nil, unix.WSTOPPED|unix.WNOWAIT, nil))
}

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to end. A process that hangs fails the test, which shows its stacks.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(3 * testkit.Patience):
		p.t.Errorf("%q hangs", p.cmd.Args)
		p.Signal(syscall.SIGQUIT)
		<-p.exited
	}
	return Result{
		t:      p.t,
		args:   p.cmd.Args,
		Exit:   p.cmd.ProcessState.ExitCode(),
		Stdout: p.Stdout(),
		Stderr: p.Log(),
		State:  p.cmd.ProcessState,
	}
}
