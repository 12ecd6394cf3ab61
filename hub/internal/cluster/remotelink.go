package cluster

import (
	"context"
	"errors"
	"strings"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/secret"
)

// remoteLink is the Route to an agent that is linked to another replica.
type remoteLink struct {
	from   *replica
	record store.Link
	// ctx ends when the link has ended or moved, or its replica's lease has run out.
	ctx context.Context
	end context.CancelFunc

	mu    sync.Mutex
	probe *probe // the latest, or nil
}

// question is a Query on its way to another replica.
type question struct {
	ID       string `json:"id"`
	Provider string `json:"provider"`
	Link     string `json:"link"`
	Query    Query  `json:"query"`
}

// reply has the agent's Answer, or else the reason why the other replica could not get one.
type reply struct {
	Answer  Answer          `json:"answer"`
	Failure *copywork.Error `json:"failure,omitempty"`
}

func (l *remoteLink) Notify(workID string) {
	l.from.peers.Publish(store.Poked, l.record.Provider+" "+workID)
}

func (l *remoteLink) Ask(ctx context.Context, query Query) (Answer, error) {
	asked := question{ID: secret.NewID(), Provider: l.record.Provider, Link: l.record.ID, Query: query}
	if err := store.Ask(ctx, l.from.peers, l.record.Replica, asked.ID, asked); err != nil {
		return Answer{}, err
	}
	for {
		got, err := l.from.awaitReply(ctx, asked.ID)
		if got.Failure != nil {
			return Answer{}, got.Failure
		}
		pollAgain := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
		if !pollAgain {
			return got.Answer, err
		}
	}
}

// awaitReply waits only for a short time, because the notification of the reply can be lost.
func (r *replica) awaitReply(ctx context.Context, questionID string) (got reply, err error) {
	waitCtx, cancel := context.WithTimeout(ctx, store.Beat/2)
	defer cancel()
	err = r.answers.Until(waitCtx, questionID, func() (done bool, err error) {
		got, err = store.TakeAnswer[reply](ctx, r.peers, questionID)
		if errors.Is(err, store.ErrNotFound) {
			return false, nil
		}
		return true, err
	})
	return got, err
}

// serveForwardedMessages sets up the receiving end of the other replicas' remoteLinks.
func (r *replica) serveForwardedMessages() {
	r.peers.Subscribe(store.Poked, func(subject string) {
		provider, works, _ := strings.Cut(subject, " ")
		r.fleet.NotifyLocal(provider, strings.Fields(works)...)
	})
	r.peers.Subscribe(store.Answered, r.answers.Signal)
	runSoon := r.peers.Every("take questions for agents", store.Beat, r.answerQuestions)
	r.peers.Subscribe(store.Asked, func(replicaID string) {
		if replicaID == r.peers.ID {
			runSoon()
		}
	})
}

// answerQuestions puts the other replicas' questions to the agents that are linked to this one.
func (r *replica) answerQuestions(ctx context.Context) error {
	questions, err := store.TakeQuestions[question](ctx, r.peers)
	for _, q := range questions {
		go func() {
			answer, err := r.fleet.AskLocal(ctx, q.Provider, q.Link, q.Query)
			out := reply{Answer: answer}
			if err != nil {
				out.Failure = copywork.AsError(err)
			}
			// If the reply cannot be stored, the query times out on the replica that asked.
			_ = store.Answer(ctx, r.peers, q.ID, out)
		}()
	}
	return err
}
