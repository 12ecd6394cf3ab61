// Package source finds the sandboxes that an agent serves, and opens them for work. A source is one place where
// sandboxes are: a folder of folders, a single folder, a container engine, or a Kubernetes node.
//
// Start with [Set], which asks all of an agent's sources. folder.go is the shortest source. docker.go and pods.go find
// containers, and container.go turns a container of any engine into a [Sandbox] by way of packages pin and command.
package source

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/permit"
	"example.com/sluice/copywork"
)

// Listed is one incarnation of a sandbox, under the name by which it was asked for.
type Listed struct {
	Name        string
	Incarnation string
	// Source is the type of the source that found the sandbox.
	Source string
	State  State
	// User is the user that a container is configured with. Only [Set.Describe] is sure to set it.
	User string
}

// State says whether a sandbox runs.
type State string

// A sandbox that is not a container is a Folder.
const (
	Running State = "running"
	Paused  State = "paused"
	Stopped State = "stopped"
	Folder  State = "folder"
)

// Finding is the health of one source.
type Finding struct {
	// Source is the source's type, followed by its path or socket.
	Source string
	// Detail says what was found, if all is well. Otherwise Err says what is wrong.
	Detail string
	Err    *copywork.Error
}

// source is one place where sandboxes are. Its methods may block for good, because Set puts a timeout on them.
type source interface {
	String() string
	// find returns the sandbox that has this name now, or errAbsent.
	find(ctx context.Context, name string) (Listed, error)
	// open pins as much of a sandbox as paths need, or returns errAbsent.
	open(ctx context.Context, sandbox Listed, paths []copywork.Path) (*Sandbox, error)
	// list returns at least the first limit sandboxes whose names sort after the given name.
	list(ctx context.Context, after string, limit int) ([]Listed, error)
	// check tries the source, and describes it for `sluice-agent doctor`.
	check(ctx context.Context) (detail string, err error)
	// stalled reports whether the source is known to be slow to answer.
	stalled() bool
}

var errAbsent = errors.New("the source has no such sandbox")

// Unreachable reports whether err says that a container engine is down, or does not answer. The engine's sandboxes
// may be there again in a moment.
func Unreachable(err error) bool { return container.IsDown(err) }

// Set is all the sources of one agent. Its methods return when their context ends, and within a time limit, whatever
// a filesystem or an engine does.
type Set struct {
	guard   *guard.Guard
	sources []source
	clients clients
	limiter *callLimiter
}

// NewGuard surveys this host for the paths that must not be served. own lists the agent's state directory and config
// files.
func NewGuard(own ...string) *guard.Guard { return guard.Survey("/", own...) }

// NewSet returns an empty set, which will serve nothing that g refuses.
func NewSet(g *guard.Guard) *Set { return newSet(g, newClients()) }

// Successor is like NewSet, for a set that is to replace s in a running agent. Only one of the successors of a set may
// have sources added at a time.
func (s *Set) Successor(g *guard.Guard) *Set { return newSet(g, s.clients) }

func newSet(g *guard.Guard, clients clients) *Set {
	return &Set{guard: g, clients: clients, limiter: permit.NewKeyed[callKey](maxCalls)}
}

// Find returns the sandbox that has this name now.
func (s *Set) Find(ctx context.Context, name string) (Listed, error) {
	if err := copywork.CheckLabel("sandbox name", name); err != nil {
		return Listed{}, err
	}
	matches, err := s.findInAll(ctx, name)
	switch {
	case len(matches) > 1:
		const format = "two sources of this provider have a sandbox named %s"
		return Listed{}, copywork.Errorf(copywork.SandboxAmbiguous, format, name).WithRemedy("Rename one of them.")
	case len(matches) == 1 && (err == nil || Unreachable(err)):
		return matches[0], nil
	case err != nil:
		return Listed{}, err
	}
	return Listed{}, copywork.Errorf(copywork.SandboxNotFound, "there is no sandbox named %s", name).
		WithRemedy("`sluice sandbox ls` lists those that exist. A container or pod must have the agent's label when it " +
			"starts, and a pod is named NAMESPACE_POD.")
}

// Describe is like Find, and also says which user a running container has. For a pod, that takes a further call.
func (s *Set) Describe(ctx context.Context, name string) (Listed, error) {
	found, err := s.Find(ctx, name)
	if err != nil || found.User != "" || found.State != Running {
		return found, err
	}
	// A sandbox that cannot be opened is still there.
	if sandbox, err := s.Open(ctx, name, found.Incarnation); err == nil {
		found.User = sandbox.container.Info.User
		sandbox.Close()
	}
	return found, nil
}

// ambiguityTimeout is how long, once one source has found a sandbox, the other sources have to report a sandbox of
// the same name.
const ambiguityTimeout = time.Second

// findInAll asks all sources at once, so that a source which hangs does not hold up the sandboxes of the others.
// It returns the matches and the first error.
func (s *Set) findInAll(ctx context.Context, name string) (matches []Listed, firstErr error) {
	type answer struct {
		from  source
		found Listed
		err   error
	}
	answers := make(chan answer, len(s.sources))
	for _, from := range s.sources {
		go func() {
			find := func(ctx context.Context) (Listed, error) { return from.find(ctx, name) }
			found, err := callWithTimeout(ctx, s.limiter, callKey{from: from, sandbox: name}, find, nil)
			answers <- answer{from: from, found: found, err: err}
		}()
	}
	pending := slices.Clone(s.sources)
	var timeout <-chan time.Time
	for len(pending) > 0 {
		if len(matches) > 0 && allStalled(pending) {
			break
		}
		select {
		case a := <-answers:
			pending = slices.DeleteFunc(pending, func(from source) bool { return from == a.from })
			if a.err == nil {
				matches = append(matches, a.found)
				timeout = time.After(ambiguityTimeout)
			} else if firstErr == nil && !errors.Is(a.err, errAbsent) {
				firstErr = a.err
			}
		case <-timeout:
			return matches, firstErr
		}
	}
	return matches, firstErr
}

func allStalled(sources []source) bool {
	return !slices.ContainsFunc(sources, func(from source) bool { return !from.stalled() })
}

// Bind returns the incarnation that a new work is for. If the work names an incarnation, Bind checks that it still
// exists. Otherwise Bind returns the incarnation that has the name now.
func (s *Set) Bind(ctx context.Context, name, incarnation string) (string, error) {
	if incarnation == "" {
		found, err := s.Find(ctx, name)
		return found.Incarnation, err
	}
	sandbox, err := s.Open(ctx, name, incarnation)
	if err == nil {
		sandbox.Close()
	}
	return incarnation, err
}

// Open pins a sandbox for work on paths, if the sandbox is still the given incarnation. A source does nothing if it
// sees from the form of the incarnation that the sandbox cannot be its own.
func (s *Set) Open(ctx context.Context, name, incarnation string, paths ...copywork.Path) (*Sandbox, error) {
	if err := copywork.CheckLabel("sandbox name", name); err != nil {
		return nil, err
	}
	var unreachable error
	// An engine that hangs must not keep the next source from being asked in time.
	for _, from := range s.stalledLast() {
		key := callKey{from: from, sandbox: name}
		open := func(ctx context.Context) (*Sandbox, error) {
			return from.open(ctx, Listed{Name: name, Incarnation: incarnation}, paths)
		}
		sandbox, err := callWithTimeout(ctx, s.limiter, key, open, (*Sandbox).Close)
		switch {
		case err == nil:
			sandbox.limiter = s.limiter
			sandbox.callKey = key
			return sandbox, nil
		case Unreachable(err):
			unreachable = err
		case !errors.Is(err, errAbsent):
			return nil, err
		}
	}
	if unreachable != nil {
		return nil, unreachable
	}
	return nil, errGone(name)
}

// stalledLast returns the sources, with those that are slow to answer at the end.
func (s *Set) stalledLast() []source {
	var responsive, stalled []source
	for _, from := range s.sources {
		if from.stalled() {
			stalled = append(stalled, from)
		} else {
			responsive = append(responsive, from)
		}
	}
	return append(responsive, stalled...)
}

func errGone(name string) error {
	const format = "the sandbox %s was removed or replaced after this work was submitted"
	return copywork.Errorf(copywork.SandboxNotFound, format, name).
		WithRemedy("A later sandbox of that name was not touched. Submit the work again if it is meant for that one.")
}

// List returns up to limit sandboxes whose names sort after the given name. If a source fails, List returns its
// error together with the sandboxes of the other sources.
func (s *Set) List(ctx context.Context, after string, limit int) (all []Listed, err error) {
	lists, errs := askAll(ctx, s, func(ctx context.Context, from source) ([]Listed, error) {
		return from.list(ctx, after, limit)
	})
	// A caller may overlook an unreachable engine, so any other error takes precedence.
	for _, sourceErr := range errs {
		if sourceErr != nil && (err == nil || Unreachable(err)) {
			err = sourceErr
		}
	}
	all = slices.DeleteFunc(slices.Concat(lists...), func(l Listed) bool { return l.Name <= after })
	slices.SortStableFunc(all, func(a, b Listed) int { return strings.Compare(a.Name, b.Name) })
	all = slices.CompactFunc(all, func(a, b Listed) bool { return a.Name == b.Name })
	return all[:min(len(all), limit)], err
}

// Check tries each source, and changes nothing.
func (s *Set) Check(ctx context.Context) []Finding {
	details, errs := askAll(ctx, s, func(ctx context.Context, from source) (string, error) { return from.check(ctx) })
	findings := make([]Finding, len(s.sources))
	for i, from := range s.sources {
		findings[i] = Finding{Source: from.String(), Detail: details[i]}
		if errs[i] != nil {
			findings[i].Err = copywork.AsError(errs[i])
		}
	}
	return findings
}
