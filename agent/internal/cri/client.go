// Package cri is a client of a node's container runtime, as the kubelet is. It asks CRI about pods and their
// containers, and needs no API server. CRI's own exec takes no environment, directory, user or signal, so commands go
// through containerd's task API on the same socket.
//
// Start with [Client.Pods]. handle.go describes one container to the code that all engines share, and exec.go runs
// commands in it.
package cri

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	tasks "github.com/containerd/containerd/api/services/tasks/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	criapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

const (
	// timeout bounds every call except those that wait for a command.
	timeout = 10 * time.Second
	// maxReply bounds one reply. A container in a listing takes about 1 KiB.
	maxReply = 64 << 20
)

// Client talks to one runtime. It is safe for concurrent use.
type Client struct {
	socket    string
	conn      func() (*grpc.ClientConn, error)
	slowCalls container.SlowCalls
	// hung says that the latest call to end has timed out.
	hung atomic.Bool
	// dialErr is why the latest attempt to connect has failed, which gRPC passes on only as text.
	dialErr atomic.Pointer[error]

	runtime  criapi.RuntimeServiceClient
	tasks    tasks.TasksClient
	commands commandDir
}

// New returns a client. It does not contact the runtime. The FIFOs of commands are made in commandsDir, which
// containerd must see at the same path.
func New(socket, commandsDir string) *Client {
	c := &Client{socket: socket}
	c.commands.path = commandsDir
	c.conn = sync.OnceValues(c.newConn)
	c.runtime = criapi.NewRuntimeServiceClient(caller{c})
	c.tasks = tasks.NewTasksClient(caller{c})
	return c
}

func (c *Client) newConn() (*grpc.ClientConn, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
		c.dialErr.Store(&err)
		return conn, err
	}
	reconnect := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second}
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: timeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)))
}

// Stalled reports whether the runtime is known to be slow to answer.
func (c *Client) Stalled() bool { return c.hung.Load() || c.slowCalls.Any() }

// caller is the connection of the generated clients. It bounds each call, and fails with the errors of package
// container.
type caller struct{ *Client }

var errTimeout = errors.New("timeout")

func (c caller) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	conn, err := c.conn()
	if err != nil {
		return err
	}
	switch request.(type) {
	case *tasks.WaitRequest, *tasks.DeleteProcessRequest: // A delete waits for the children that keep the output open.
	default:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errTimeout)
		defer cancel()
		endCall := c.slowCalls.Begin()
		defer endCall()
	}
	// This is the namespace of containerd in which it keeps the kubelet's containers.
	ctx = metadata.AppendToOutgoingContext(ctx, "containerd-namespace", "k8s.io")
	err = conn.Invoke(ctx, method, request, reply, opts...)
	if err == nil {
		c.hung.Store(false)
		return nil
	}
	return c.explain(ctx, status.Convert(err))
}

func (caller) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

var httpStatuses = map[codes.Code]int{
	codes.NotFound:           http.StatusNotFound,
	codes.FailedPrecondition: http.StatusConflict,
}

func (c *Client) explain(ctx context.Context, failure *status.Status) error {
	// The runtime is told the deadline, and may report it a moment before the context does.
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline && failure.Code() == codes.DeadlineExceeded && time.Until(deadline) < time.Second {
		<-ctx.Done()
	}
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errTimeout):
		c.hung.Store(true)
		why := copywork.Errorf(copywork.Timeout, "the container runtime at %s does not answer", c.socket)
		return container.Down{Why: why.WithRemedy("See its log, or restart it. Then try again.")}
	case cause != nil:
		return cause
	}
	c.hung.Store(false)
	switch failure.Code() {
	case codes.Unavailable:
		return c.errDown(failure.Message())
	case codes.DeadlineExceeded:
		// containerd has limits of its own on how long a shim may take.
		why := copywork.Errorf(copywork.Timeout, "the container runtime at %s says: %s", c.socket, failure.Message())
		return container.Down{Why: why.WithRemedy("Try again.")}
	case codes.Unimplemented:
		const format = "the program at %s does not serve this version of CRI, or its commands: %s"
		return container.Down{Why: copywork.Errorf(copywork.Unsupported, format, c.socket, failure.Message()).
			WithRemedy("Give the source the socket that the kubelet uses, of containerd 1.6 or CRI-O 1.26 or later.")}
	case codes.Internal, codes.ResourceExhausted:
		const format = "the container runtime at %s sent a reply that the agent cannot read: %s"
		return container.Down{Why: copywork.Errorf(copywork.Busy, format, c.socket, failure.Message()).
			WithRemedy("See its log, or correct the source's socket in the agent's config.")}
	}
	httpStatus, known := httpStatuses[failure.Code()]
	if !known {
		httpStatus = http.StatusInternalServerError
	}
	return container.Refusal{Status: httpStatus, Message: failure.Message()}
}

func (c *Client) errDown(message string) error {
	why := errors.New(message)
	if last := c.dialErr.Load(); last != nil && *last != nil {
		why = *last
	}
	if outer, ok := errors.AsType[*net.OpError](why); ok {
		why = outer.Err
	}
	switch {
	case transient.Is(why):
		// This is the agent's own trouble, and says nothing about the runtime.
		return copywork.AsError(why).Within("cannot reach the container runtime at " + c.socket)
	case errors.Is(why, fs.ErrPermission):
		const format = "the agent may not use the container runtime at %s: %v"
		return container.Down{Why: copywork.Errorf(copywork.PermissionDenied, format, c.socket, why).
			WithRemedy("Give the agent CAP_DAC_OVERRIDE, as its unit and its chart do.")}
	}
	return container.Down{Why: copywork.Errorf(copywork.Busy, "the container runtime at %s is down: %v", c.socket, why).
		WithRemedy("Start it, or correct the source's socket in the agent's config. Then try again.")}
}

// Runtime is the name and the release of a container runtime.
type Runtime struct{ Name, Version string }

// Version asks the runtime what it is.
func (c *Client) Version(ctx context.Context) (Runtime, error) {
	reply, err := c.runtime.Version(ctx, &criapi.VersionRequest{})
	return Runtime{Name: reply.GetRuntimeName(), Version: reply.GetRuntimeVersion()}, err
}

// RunsCommands reports whether the runtime has the task API.
func (r Runtime) RunsCommands() bool { return r.Name == "containerd" }
