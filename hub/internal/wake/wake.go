// Package wake lets goroutines wait for a change to a named subject, such as a work.
package wake

import (
	"context"
	"sync"
)

// Signals tells watchers of changes, by subject. The zero value is ready to use.
type Signals struct {
	mu      sync.Mutex
	watched map[string]*signal
}

type signal struct {
	changed  chan struct{}
	watchers int
}

// watch returns a channel that is closed at the subject's next change. Call it before reading the subject, so that no
// change is missed in between.
func (s *Signals) watch(subject string) (changed <-chan struct{}, stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watched == nil {
		s.watched = map[string]*signal{}
	}
	sig := s.watched[subject]
	if sig == nil {
		sig = &signal{changed: make(chan struct{})}
		s.watched[subject] = sig
	}
	sig.watchers++
	return sig.changed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		sig.watchers--
		if sig.watchers == 0 && s.watched[subject] == sig {
			delete(s.watched, subject)
		}
	}
}

// Signal says that a subject has changed.
func (s *Signals) Signal(subject string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sig := s.watched[subject]; sig != nil {
		close(sig.changed)
		delete(s.watched, subject)
	}
}

// SignalAll says that anything may have changed.
func (s *Signals) SignalAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sig := range s.watched {
		close(sig.changed)
	}
	clear(s.watched)
}

// Until calls check at once, and again after each change of a subject, until check reports done or fails. If ctx ends
// first, Until returns the cause.
func (s *Signals) Until(ctx context.Context, subject string, check func() (done bool, err error)) error {
	for {
		changed, stop := s.watch(subject)
		done, err := check()
		if !done && err == nil {
			select {
			case <-changed:
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		stop()
		if done || err != nil {
			return err
		}
	}
}
