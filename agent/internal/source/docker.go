package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"example.com/sluice/internal/backoff"

	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/copywork"
)

// Docker configures a source of containers, whether Docker's or Podman's.
type Docker struct {
	Socket string
	// Label is "key=value", or a key that may have any value.
	Label string
	// Mounts lists the guest's mounts that may be entered.
	Mounts []copywork.Path
	Exec   bool
}

type docker struct {
	Docker
	engine *engine.Client
	guard  *Guard
	// wider is guard with the engine's own data root, once the engine has named it.
	wider atomic.Pointer[rootGuard]
}

type rootGuard struct {
	*Guard
	dataRoot string
}

// AddDocker serves the containers of an engine, which need not be up.
func (s *Set) AddDocker(cfg Docker) {
	s.sources = append(s.sources, &docker{Docker: cfg, engine: engine.New(cfg.Socket), guard: s.guard})
}

func (d *docker) String() string { return "docker " + d.Socket }
func (d *docker) stalled() bool  { return d.engine.Stalled() }

func (d *docker) guardFor(facts *engine.Facts) (*Guard, error) {
	if !path.IsAbs(facts.DataRoot) {
		return d.guard, nil
	}
	g := d.wider.Load()
	if g == nil || g.dataRoot != facts.DataRoot {
		g = &rootGuard{d.guard.with(place{facts.DataRoot, engineData, isInVolume}), facts.DataRoot}
		if g.incomplete != nil {
			return nil, g.incomplete
		}
		d.wider.Store(g)
	}
	return g.Guard, nil
}

// shortID is as much of an id as `docker ps` shows. Less would let a mistyped name
// lead to some container.
const shortID = 12

var hexDigits = regexp.MustCompile(`^[0-9a-f]+$`)

func isContainerID(s string) bool { return len(s) == 64 && hexDigits.MatchString(s) }

// NamesByID reports whether name can stand for the container with this incarnation,
// as its id or the start of that.
func NamesByID(name, incarnation string) bool {
	return len(name) >= shortID && strings.HasPrefix(incarnation, name) && isContainerID(incarnation)
}

func (d *docker) labeled(labels map[string]string) bool {
	key, want, exact := strings.Cut(d.Label, "=")
	value, has := labels[key]
	return has && (!exact || value == want)
}

// inspect sees only the containers that carry the label.
func (d *docker) inspect(ctx context.Context, name string) (*engine.Container, error) {
	c, err := d.engine.Inspect(ctx, name)
	switch {
	case engine.Refused(err, http.StatusNotFound):
		return nil, errAbsent
	case len(name) < shortID && hexDigits.MatchString(name) && errors.As(err, new(engine.Refusal)):
		return nil, d.explainRefusal(ctx, name, err)
	case err != nil:
		return nil, err
	case !d.labeled(c.Config.Labels) || !isContainerID(c.ID) || c.Name != name && !NamesByID(name, c.ID):
		return nil, errAbsent
	case c.State.Status == "removing" || c.State.Status == "dead":
		return nil, errAbsent
	}
	return c, nil
}

// explainRefusal tells two refusals apart that can have the same status. An engine takes a name like "db" for
// the start of an id, and refuses it if several match. It may also have failed to describe the container "db".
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
	return Listed{name, c.ID, "docker"}, nil
}

// open asks again while the container is between two states: an engine learns of a
// process's end only after the fact.
func (d *docker) open(ctx context.Context, want Listed, paths []copywork.Path) (*Sandbox, error) {
	if !isContainerID(want.Incarnation) {
		return nil, errAbsent
	}
	const settling = 8 * time.Second
	began := time.Now()
	delays := backoff.Backoff{Min: 5 * time.Millisecond, Max: time.Second / 4}
	for {
		c, err := d.inspect(ctx, want.Incarnation)
		if err != nil {
			return nil, err
		}
		sandbox, err := d.pin(ctx, want.Name, c, paths)
		if !errors.Is(err, errNoProcess) {
			return sandbox, err
		}
		if time.Since(began) > settling {
			return nil, errProcessHidden(c)
		}
		if err := delays.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

func errProcessHidden(c *engine.Container) error {
	return copywork.Errorf(copywork.Unsupported, "the engine says that %s runs as process %d, but the agent sees no process of that container there", c.Name, c.State.Pid).
		WithRemedy("Run the agent on the engine's own host and in its pid namespace, with CAP_SYS_PTRACE. " + hiddenFilesRemedy)
}

func (d *docker) list(ctx context.Context, _ string, _ int) (list []Listed, err error) {
	key, _, _ := strings.Cut(d.Label, "=")
	all, err := d.engine.List(ctx, key)
	for _, c := range all {
		if d.labeled(c.Labels) {
			list = append(list, Listed{c.Name(), c.ID, "docker"})
		}
	}
	return list, err
}

// check also tries a running container, if it finds one soon.
func (d *docker) check(ctx context.Context) (string, error) {
	list, err := d.list(ctx, "", 0)
	if err != nil {
		return "", err
	}
	facts, err := d.engine.Facts(ctx)
	if err != nil {
		return "", err
	}
	const tries = 10
	for _, found := range list[:min(len(list), tries)] {
		c, err := d.inspect(ctx, found.Incarnation)
		if err != nil && !errors.Is(err, errAbsent) {
			return "", err
		}
		if err != nil || c.State.Pid == 0 || checkRuntime(c) != nil {
			continue
		}
		if sandbox, err := d.open(ctx, found, nil); err == nil {
			sandbox.Close()
			break
		} else if !errors.Is(err, errAbsent) {
			return "", err
		}
	}
	return fmt.Sprintf("%s, %s with the label %s", facts, count(len(list)), d.Label), nil
}

// These match the runtimes that keep a container's files from the host.
// One under another name fails the look at the container's root.
var (
	gVisorRuntimes = regexp.MustCompile(`(?i)runsc|gvisor`)
	vmRuntimes     = regexp.MustCompile(`(?i)kata|krun|firecracker`)
)

// The agent cannot run inside gVisor, which has no openat2.
const (
	gVisorRemedy      = `bind-mount a folder of the host into the container, and serve that folder with a source of type "dir".`
	vmRemedy          = `run an agent inside the guest, with a source of type "single".`
	hiddenFilesRemedy = "If its runtime is gVisor, " + gVisorRemedy + " If it is a VM, " + vmRemedy
)

func checkRuntime(c *engine.Container) error {
	var remedy string
	switch runtime := path.Base(c.OCIRuntime); {
	case gVisorRuntimes.MatchString(runtime):
		remedy = gVisorRemedy
	case vmRuntimes.MatchString(runtime):
		remedy = vmRemedy
	default:
		return nil
	}
	const why = "%s has the runtime %s, whose files the host cannot see"
	return copywork.Errorf(copywork.Unsupported, why, c.Name, c.OCIRuntime).WithRemedy("To reach its files, " + remedy)
}
