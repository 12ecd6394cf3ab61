package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/relay"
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

// Ask sends an urgent query through the relay if it can, and any other through the store, which takes longer.
func (l *remoteLink) Ask(ctx context.Context, query Query) (Answer, error) {
	asked := question{ID: secret.NewID(), Provider: l.record.Provider, Link: l.record.ID, Query: query}
	var got reply
	var err error
	if query.Urgent {
		got, err = l.askByRelay(ctx, asked)
	}
	if _, unreachable := errors.AsType[*relay.UnreachableError](err); unreachable || !query.Urgent {
		got, err = l.askByStore(ctx, asked)
	}
	if got.Failure != nil {
		return Answer{}, got.Failure
	}
	return got.Answer, err
}

func (l *remoteLink) askByRelay(ctx context.Context, asked question) (got reply, err error) {
	encoded, _ := json.Marshal(asked) // A question holds only strings and numbers.
	answer, err := l.from.relays.Ask(ctx, l.target(), asked.ID, encoded)
	if err != nil {
		return got, err
	}
	err = json.Unmarshal(answer, &got)
	return got, err
}

func (l *remoteLink) askByStore(ctx context.Context, asked question) (reply, error) {
	if err := store.Ask(ctx, l.from.peers, l.record.Replica, asked.ID, asked); err != nil {
		return reply{}, err
	}
	for {
		got, err := l.from.awaitReply(ctx, asked.ID)
		pollAgain := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
		if !pollAgain {
			return got, err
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
			// If the reply cannot be stored, the query times out on the replica that asked.
			_ = store.Answer(ctx, r.peers, q.ID, r.askAgent(ctx, q))
		}()
	}
	return err
}

// answerRelayed is a [relay.AnswerFunc].
func (r *replica) answerRelayed(ctx context.Context, encoded []byte) []byte {
	var q question
	var out reply
	if err := json.Unmarshal(encoded, &q); err != nil {
		out.Failure = copywork.AsError(err)
	} else {
		out = r.askAgent(ctx, q)
	}
	answer, _ := json.Marshal(out) // A reply holds only strings.
	return answer
}

func (r *replica) askAgent(ctx context.Context, q question) reply {
	answer, err := r.fleet.AskLocal(ctx, q.Provider, q.Link, q.Query)
	if err != nil {
		return reply{Failure: copywork.AsError(err)}
	}
	return reply{Answer: answer}
}
