package source

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/pin"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// Containers configures a source of containers, whatever its engine.
type Containers struct {
	Socket string
	// Label selects the containers or pods. It is "key=value", or a key that may have any value.
	Label string
	// Mounts lists the guest's mounts that may be entered.
	Mounts []copywork.Path
	// Exec allows commands, and ExecAnyUser lets them choose their user.
	Exec, ExecAnyUser bool
}

func (c Containers) hasLabel(labels map[string]string) bool {
	key, want, exact := strings.Cut(c.Label, "=")
	value, has := labels[key]
	return has && (!exact || value == want)
}

// containerRequest is what a source of containers supplies to make a Sandbox, whatever its engine.
type containerRequest struct {
	pin.Request
	sourceType, incarnation string
	config                  Containers
	// currentState asks the engine about the container again. It returns errAbsent if the source no longer has it.
	currentState func(context.Context) (container.State, error)
}

// pinnedContainer is the part of a Sandbox that only a container has.
type pinnedContainer struct {
	containerRequest
	pinned *pin.Container
}

func stateOf(s container.State) State {
	switch {
	case s.Pid == 0:
		return Stopped
	case s.Paused:
		return Paused
	}
	return Running
}

// inTransition is an error that comes from a container which is just starting or stopping, unless it lasts.
type inTransition struct{ ifLasting error }

func (u inTransition) Error() string { return u.ifLasting.Error() }

// transitionTimeout is how long an engine may go on naming a process that the container does not have. An engine learns
// of a process's end only after the fact.
const transitionTimeout = 8 * time.Second

// openWhenStable calls open again while it fails with inTransition.
func openWhenStable(ctx context.Context, open func() (*Sandbox, error)) (*Sandbox, error) {
	began := time.Now()
	delays := backoff.Backoff{Min: 5 * time.Millisecond, Max: time.Second / 4}
	for {
		sandbox, err := open()
		why, isInTransition := errors.AsType[inTransition](err)
		if !isInTransition {
			return sandbox, err
		}
		if time.Since(began) > transitionTimeout {
			return nil, why.ifLasting
		}
		if err := delays.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// vmRuntimes matches the runtimes whose containers are virtual machines. Such a runtime under another name is caught
// later, when package pin checks the container's root.
var vmRuntimes = regexp.MustCompile(`(?i)kata|\b(lib)?krun\b|firecracker`)

func errProcessHidden(req containerRequest) error {
	const format = "the engine says that %s runs as process %d, but the agent sees no process of that container there"
	return copywork.Errorf(copywork.Unsupported, format, req.Name, req.Info.Pid).
		WithRemedy("Run the agent on the engine's own host and in its pid namespace, with CAP_SYS_PTRACE. " +
			container.VMRemedy)
}

// tryFirstRunning opens the first running container in list that is not a virtual machine, to see that the agent can.
func tryFirstRunning(ctx context.Context, from source, list []Listed) error {
	const maxTried = 10
	running := slices.DeleteFunc(slices.Clone(list), func(found Listed) bool { return found.State == Stopped })
	for _, found := range running[:min(len(running), maxTried)] {
		sandbox, err := from.open(ctx, found, nil)
		if err == nil {
			sandbox.Close()
		}
		if !errors.Is(err, errAbsent) && !errors.As(err, new(vmError)) {
			return err
		}
	}
	return nil
}

// vmError refuses a container that is a virtual machine.
type vmError struct{ why *copywork.Error }

func (e vmError) Error() string { return e.why.Error() }
func (e vmError) Unwrap() error { return e.why }

func openContainer(ctx context.Context, req containerRequest) (*Sandbox, error) {
	if vmRuntimes.MatchString(req.Info.Runtime) {
		const format = "%s has the runtime %s, and the host cannot tell which files it shares with such a guest"
		return nil, vmError{
			copywork.Errorf(copywork.Unsupported, format, req.Name, req.Info.Runtime).WithRemedy(container.VMRemedy),
		}
	}
	pinned, err := pin.Open(ctx, req.Request)
	if errors.Is(err, proc.ErrNoProcess) {
		return nil, inTransition{errProcessHidden(req)}
	}
	if err != nil {
		return nil, err
	}
	c := &pinnedContainer{containerRequest: req, pinned: pinned}
	listed := Listed{Name: req.Name, Incarnation: req.incarnation, Source: req.sourceType, State: stateOf(req.Info.State)}
	return &Sandbox{
		Listed:       listed,
		Owner:        pinned.User.Owner,
		NoOwner:      pinned.NoOwner,
		OwnerWarning: pinned.User.Warning,
		Root:         pinned.Root,
		Mounts:       pinned.Mounts,
		container:    c,
		verify:       c.verify,
	}, nil
}

// verify fails if the container is gone, or if a stop has taken away what the work has pinned. Work in volumes and
// bind mounts goes on across a start or stop.
func (c *pinnedContainer) verify(ctx context.Context) error {
	now, err := c.currentState(ctx)
	if err != nil {
		return err
	}
	if !c.pinned.Stale() {
		return nil
	}
	if now.Pid != 0 && now.StartedAt != c.Info.StartedAt {
		return copywork.Errorf(copywork.SourceChanged, "the container %s was restarted while this work ran", c.Name).
			WithRemedy("Nothing was changed. Try again.")
	}
	return copywork.Errorf(copywork.NotRunning, "the container %s stopped while this work ran", c.Name).
		WithRemedy("Nothing was changed. Start it and try again, or use a volume or bind mount, which outlasts a stop.")
}
