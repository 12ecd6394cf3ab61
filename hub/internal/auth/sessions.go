package auth

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Sessions tracks the calls that run under each credential, so that revoking a credential can end them. The zero value
// is ready to use.
type Sessions struct {
	mu   sync.Mutex
	live map[*session]struct{}
}

type session struct {
	credential string
	cancel     context.CancelCauseFunc
}

// Begin returns a context that lasts until end or Cancel is called. Call Begin before checking the credential, so that
// a revocation between the two steps is not missed.
func (s *Sessions) Begin(ctx context.Context, credential string) (_ context.Context, end func()) {
	call := &session{credential: credential}
	ctx, call.cancel = context.WithCancelCause(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil {
		s.live = map[*session]struct{}{}
	}
	s.live[call] = struct{}{}
	return ctx, func() {
		call.cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.live, call)
	}
}

// Credentials returns the credentials under which calls are running.
func (s *Sessions) Credentials() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	credentials := map[string]bool{}
	for call := range s.live {
		credentials[call.credential] = true
	}
	return slices.Collect(maps.Keys(credentials))
}

// Cancel ends every call under a credential.
func (s *Sessions) Cancel(credential string, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for call := range s.live {
		if call.credential == credential {
			call.cancel(why)
		}
	}
}
