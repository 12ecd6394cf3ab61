package source

import (
	"context"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/pin"
	"example.com/sluice/copywork"
)

// containerRequest is what a source of containers supplies to make a Sandbox, whatever its engine.
type containerRequest struct {
	pin.Request
	sourceType   string
	allowExec    bool
	allowAnyUser bool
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

func openContainer(ctx context.Context, req containerRequest) (*Sandbox, error) {
	pinned, err := pin.Open(ctx, req.Request)
	if err != nil {
		return nil, err
	}
	c := &pinnedContainer{containerRequest: req, pinned: pinned}
	listed := Listed{Name: req.Name, Incarnation: req.Info.ID, Source: req.sourceType, State: stateOf(req.Info.State)}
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
