package fleet

import (
	"context"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

type (
	// Hello is what an agent says about itself, and the address that it calls from.
	Hello = store.Hello
	// Query asks an agent for one sandbox by name, for a page of sandboxes, or for the status of some works.
	Query = cluster.Query
	// Answer is an agent's reply to a Query.
	Answer = cluster.Answer
)

// Link is the connection to an online provider's agent.
type Link struct {
	Provider string
	Hello
	// localLink may be used only on a Link that [Fleet.Attach] has returned.
	localLink

	id string
	// route is the localLink above, or else leads through the replica that has the control stream.
	route  cluster.Route
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func newLocalLink(ctx context.Context, provider string, hello Hello) *Link {
	l := &Link{
		Provider: provider,
		Hello:    hello,
		id:       secret.NewID(),
		localLink: localLink{
			Wake:    make(chan struct{}, 1),
			Queries: make(chan Query),
			Names:   newNameReports(),
			changed: map[string]struct{}{},
			pending: map[uint64]chan Answer{},
		},
	}
	l.route = &l.localLink
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.Live = &LiveCalls{Wake: make(chan struct{}, 1), provider: provider, lost: l.ctx.Done()}
	return l
}

func newRemoteLink(record store.Link, route cluster.Route) *Link {
	l := &Link{Provider: record.Provider, Hello: record.Hello, id: record.ID, route: route}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

// Context returns a context that ends with the link.
func (l *Link) Context() context.Context { return l.ctx }

// Call starts a live call. If there can be none, the error is a [cluster.NoLivePath].
func (l *Link) Call(ctx context.Context, call live.Call) (live.Stream, error) {
	if !l.Supports.Live {
		return nil, cluster.NoLivePath{Why: copywork.Errorf(copywork.Unsupported,
			"the agent of %s, or the replica that it is linked to, is too old for this request", l.Provider).
			WithRemedy("Upgrade sluice-agent there, after all hubs.")}
	}
	if err := l.Supports.Check(l.Provider, call.Work.Request); err != nil {
		return nil, err
	}
	return l.route.Call(ctx, call)
}

const queryTimeout = 20 * time.Second

func wentOffline(provider string) *copywork.Error {
	return copywork.Errorf(copywork.ProviderOffline, "the provider %s went offline", provider).WithRemedy("Try again.")
}

// roundTrip returns the agent's answer to a query, which may be a refusal. An error means that the agent gave none.
func (l *Link) roundTrip(ctx context.Context, query Query) (Answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopWatchingLink := context.AfterFunc(l.ctx, func() { cancel(wentOffline(l.Provider)) })
	defer stopWatchingLink()
	timeout := time.AfterFunc(queryTimeout, func() {
		cancel(copywork.Errorf(copywork.Timeout, "the provider %s did not answer within %s", l.Provider, queryTimeout).
			WithRemedy("Try again, and see its agent's log."))
	})
	defer timeout.Stop()
	return l.route.Ask(ctx, query)
}

// querySandboxes is roundTrip with the agent's refusal as an error too.
func (l *Link) querySandboxes(ctx context.Context, query Query) ([]wire.Sandbox, error) {
	answer, err := l.roundTrip(ctx, query)
	if answer.Err != nil {
		return nil, answer.Err
	}
	return answer.Sandboxes, err
}

// Ping reports whether an agent answers on this link in time. It asks for a name that no sandbox can have,
// which the agent refuses without looking at its disk.
func (l *Link) Ping(ctx context.Context, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := l.roundTrip(ctx, Query{Name: "?"})
	return err == nil && l.ctx.Err() == nil
}

// Find asks the agent for the incarnation of the sandbox that now has this name, and for the user of a container.
func (l *Link) Find(ctx context.Context, sandbox string) (incarnation, user string, err error) {
	answer, err := l.roundTrip(ctx, Query{Name: sandbox})
	switch {
	case answer.Err != nil:
		return "", "", answer.Err
	case err != nil:
		return "", "", err
	case len(answer.Sandboxes) != 1:
		const message = "the provider %s gave %d answers for one sandbox"
		return "", "", copywork.Errorf(copywork.Internal, message, l.Provider, len(answer.Sandboxes))
	}
	return answer.Sandboxes[0].Incarnation, answer.User, nil
}

// listSandboxes returns up to limit sandboxes whose names sort after the given one and are accepted by keep.
func (l *Link) listSandboxes(
	ctx context.Context, after string, limit int, keep func(name string) bool,
) (kept []wire.Sandbox, err error) {
	const (
		pageSize = 1000
		maxPages = 1000 // Without this bound, an agent could keep a caller waiting for ever.
	)
	for range maxPages {
		page, err := l.querySandboxes(ctx, Query{After: after, Limit: pageSize})
		for _, s := range page {
			if s.Name > after && keep(s.Name) && len(kept) < limit {
				kept = append(kept, s)
			}
			after = max(after, s.Name)
		}
		if err != nil || len(page) < pageSize || len(kept) == limit {
			return kept, err
		}
	}
	const message = "the provider %s has more than the limit of %d sandboxes"
	return nil, copywork.Errorf(copywork.LimitExceeded, message, l.Provider, pageSize*maxPages)
}

// Statuses asks the agent how some of its works stand, and returns the answers by id. The agent must be one that
// describes work.
func (l *Link) Statuses(ctx context.Context, ids []string) (map[string]link.WorkStatus, error) {
	answer, err := l.roundTrip(ctx, Query{Works: ids, Urgent: true})
	statuses := make(map[string]link.WorkStatus, len(answer.Works))
	for _, status := range answer.Works {
		statuses[status.ID] = status
	}
	return statuses, err
}
