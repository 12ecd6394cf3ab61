package source

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/pin"
	"example.com/sluice/copywork"
)

const dockerType = "docker"

// docker is a source of type "docker". The incarnation of a container is its id.
type docker struct {
	Containers
	client *engine.Client
	guard  *guard.Guard
	// extendedGuard caches the result of guardFor.
	extendedGuard atomic.Pointer[dataRootGuard]
}

type dataRootGuard struct {
	guard    *guard.Guard
	dataRoot string
}

// AddDocker serves the containers of an engine, which need not be up.
func (s *Set) AddDocker(cfg Containers) {
	s.sources = append(s.sources, &docker{Containers: cfg, client: s.clients.engine(cfg.Socket), guard: s.guard})
}

func (d *docker) String() string { return dockerType + " " + d.Socket }
func (d *docker) stalled() bool  { return d.client.Stalled() }

// guardFor returns a guard that also refuses the data root that the engine reports.
func (d *docker) guardFor(facts *engine.Facts) (*guard.Guard, error) {
	if !path.IsAbs(facts.DataRoot) {
		return d.guard, nil
	}
	if cached := d.extendedGuard.Load(); cached != nil && cached.dataRoot == facts.DataRoot {
		return cached.guard, nil
	}
	extended := d.guard.WithDataRoot(facts.DataRoot)
	if err := extended.Err(); err != nil {
		return nil, err
	}
	d.extendedGuard.Store(&dataRootGuard{guard: extended, dataRoot: facts.DataRoot})
	return extended, nil
}

// minIDPrefix is as much of an id as `docker ps` shows. If a shorter prefix were accepted, a mistyped name could
// match some container's id.
const minIDPrefix = 12

var hexDigits = regexp.MustCompile(`^[0-9a-f]+$`)

func isContainerID(s string) bool { return len(s) == 64 && hexDigits.MatchString(s) }

// NamesByID reports whether incarnation is a container's id, and name is that id or a long enough prefix of it.
func NamesByID(name, incarnation string) bool {
	return len(name) >= minIDPrefix && strings.HasPrefix(incarnation, name) && isContainerID(incarnation)
}

// inspect describes a container, given its name or id. It returns errAbsent for a container that lacks the source's
// label or is being removed.
func (d *docker) inspect(ctx context.Context, name string) (*engine.Container, error) {
	c, err := d.client.Inspect(ctx, name)
	switch {
	case container.RefusedWith(err, http.StatusNotFound):
		return nil, errAbsent
	case container.IsRefusal(err) && len(name) < minIDPrefix && hexDigits.MatchString(name):
		return nil, d.explainRefusal(ctx, name, err)
	case err != nil:
		return nil, err
	}
	served := d.hasLabel(c.Config.Labels) && isContainerID(c.ID)
	nameMatches := c.Name == name || NamesByID(name, c.ID)
	beingRemoved := c.State.Status == "removing" || c.State.Status == "dead"
	if !served || !nameMatches || beingRemoved {
		return nil, errAbsent
	}
	return c, nil
}

// explainRefusal tells apart two refusals that can have the same status. An engine takes a name like "db" for the
// start of an id, and refuses it if several ids match. But it may also have failed to describe a container named "db".
func (d *docker) explainRefusal(ctx context.Context, name string, refusal error) error {
	list, err := d.list(ctx, "", 0)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(list, func(found Listed) bool { return found.Name == name }) {
		return refusal
	}
	return errAbsent
}

func (d *docker) find(ctx context.Context, name string) (Listed, error) {
	c, err := d.inspect(ctx, name)
	if err != nil {
		return Listed{}, err
	}
	return Listed{
		Name:        name,
		Incarnation: c.ID,
		Source:      dockerType,
		State:       stateOf(c.RunState()),
		User:        cmp.Or(c.Config.User, "root"),
	}, nil
}

func (d *docker) open(ctx context.Context, want Listed, paths []copywork.Path) (*Sandbox, error) {
	if !isContainerID(want.Incarnation) {
		return nil, errAbsent
	}
	return openWhenStable(ctx, func() (*Sandbox, error) {
		c, err := d.inspect(ctx, want.Incarnation)
		if err != nil {
			return nil, err
		}
		return d.pin(ctx, want.Name, c, paths)
	})
}

// pin makes one attempt to open the container that c describes.
func (d *docker) pin(ctx context.Context, name string, c *engine.Container, paths []copywork.Path) (*Sandbox, error) {
	facts, err := d.client.Facts(ctx)
	if err != nil {
		return nil, err
	}
	g, err := d.guardFor(facts)
	if err != nil {
		return nil, err
	}
	handle := d.client.Handle(c, facts)
	return openContainer(ctx, containerRequest{
		Request: pin.Request{
			Name:          name,
			Info:          handle.Info(),
			Engine:        handle,
			Guard:         g,
			AllowedMounts: d.Mounts,
			Paths:         paths,
		},
		sourceType:  dockerType,
		incarnation: c.ID,
		config:      d.Containers,
		currentState: func(ctx context.Context) (container.State, error) {
			now, err := d.inspect(ctx, c.ID)
			if err != nil {
				return container.State{}, err
			}
			return now.RunState(), nil
		},
	})
}

// listedStates has the states of an engine's listing in which a container has processes.
var listedStates = map[string]State{"running": Running, "stopping": Running, "paused": Paused}

// list returns all of the source's containers, whatever page is asked for.
func (d *docker) list(ctx context.Context, _ string, _ int) (list []Listed, err error) {
	key, _, _ := strings.Cut(d.Label, "=")
	all, err := d.client.List(ctx, key)
	for _, c := range all {
		if d.hasLabel(c.Labels) {
			list = append(
				list,
				Listed{Name: c.Name(), Incarnation: c.ID, Source: dockerType, State: cmp.Or(listedStates[c.State], Stopped)},
			)
		}
	}
	return list, err
}

func (d *docker) check(ctx context.Context) (string, error) {
	list, err := d.list(ctx, "", 0)
	if err != nil {
		return "", err
	}
	facts, err := d.client.Facts(ctx)
	if err != nil {
		return "", err
	}
	if err := tryFirstRunning(ctx, d, list); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, %s with the label %s", facts, formatCount(len(list)), d.Label), nil
}
