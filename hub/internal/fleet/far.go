package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/secret"
)

// far is the way to an agent that is linked to another replica.
type far struct {
	*replica
	at string // that replica's id
}

// farLink returns the link that a record describes, or nil if that is none.
func (f *Fleet) farLink(record store.Link) *Link {
	if record.Replica == "" || slices.Contains(f.replica.lapsed, record.Replica) {
		return nil
	}
	l := &Link{Provider: record.Provider, Hello: record.Hello, id: record.ID, far: &far{f.replica, record.Replica}}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

func (f *far) poke(provider string, works []string) {
	f.peers.Publish(store.Poked, provider+" "+strings.Join(works, " "))
}

// here returns a provider's link if this process has its stream, or else nil.
func (f *Fleet) here(provider string) *Link {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.presence[provider]; p != nil && p.Link != nil && p.Link.far == nil {
		return p.Link
	}
	return nil
}

// PokeHere pokes a provider's link, unless another replica has it.
func (f *Fleet) PokeHere(provider string, works ...string) { f.here(provider).Poke(works...) }

// question is a Query on its way to another replica.
type question struct {
	ID       string `json:"id"`
	Provider string `json:"provider"`
	Link     string `json:"link"`
	Query    Query  `json:"query"`
}

// reply has the agent's Answer, or else why the other replica could not get one.
type reply struct {
	Answer  Answer          `json:"answer"`
	Failure *copywork.Error `json:"failure,omitempty"`
}

func (f *far) ask(ctx context.Context, l *Link, q Query) (Answer, error) {
	id := secret.NewID()
	if err := store.Ask(ctx, f.peers, f.at, id, question{id, l.Provider, l.id, q}); err != nil {
		return Answer{}, err
	}
	var got reply
	for {
		awhile, cancel := context.WithTimeout(ctx, store.Beat/2)
		err := f.answers.Until(awhile, id, func() (done bool, err error) {
			if got, err = store.TakeAnswer[reply](ctx, f.peers, id); errors.Is(err, store.ErrNotFound) {
				return false, nil
			}
			return true, err
		})
		cancel()
		switch {
		case got.Failure != nil:
			return Answer{}, got.Failure
		case err == nil || ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded):
			return got.Answer, err
		}
	}
}

// takeQuestions puts the other replicas' questions to the agents that are linked here.
func (f *Fleet) takeQuestions(ctx context.Context) error {
	questions, err := store.TakeQuestions[question](ctx, f.replica.peers)
	for _, q := range questions {
		go func() {
			out := reply{Failure: wentOffline(q.Provider)}
			if l := f.here(q.Provider); l != nil && l.id == q.Link {
				answer, err := l.reach(ctx, q.Query)
				if out = (reply{Answer: answer}); err != nil {
					out.Failure = copywork.AsError(err)
				}
			}
			_ = store.Answer(ctx, f.replica.peers, q.ID, out) // or the asker's time runs out
		}()
	}
	return err
}
