//go:build cluster

package replicas

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// endless is a follow or a watch that runs until the test ends.
type endless struct {
	t *testing.T
	// result waits for the error with which it ends.
	result func() error

	mu   sync.Mutex
	seen strings.Builder
}

func (e *endless) note(text string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.seen.WriteString(text)
	return nil
}

// await waits until all that it has seen begins with text.
func (e *endless) await(text string) {
	e.t.Helper()
	testkit.Eventually(e.t, "it has seen "+text, func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return strings.HasPrefix(e.seen.String(), text)
	})
}

// follow returns once the follow of the file "log" has its first line.
func (s *fixture) follow(c *client.Client) *endless {
	s.t.Helper()
	e := &endless{t: s.t}
	e.result = begin(func() error {
		return c.Follow(s.t.Context(), inBox("log"), client.FollowOptions{}, func(chunk copywork.Chunk) error {
			return e.note(string(chunk.Data))
		})
	})
	e.await("one\n")
	return e
}

// watch returns once the watch of the directory "dir" is ready.
func (s *fixture) watch(c *client.Client) *endless {
	s.t.Helper()
	e := &endless{t: s.t}
	e.result = begin(func() error {
		return c.Watch(s.t.Context(), inBox("dir"), client.WatchOptions{}, func(event copywork.Event) error {
			return e.note(string(event.Type) + ":" + event.Path + " ")
		})
	})
	e.await("ready: ")
	return e
}

func (s *fixture) appendToLog(text string) {
	s.t.Helper()
	log, err := os.OpenFile(filepath.Join(s.Box, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	testkit.Must(s.t, err)
	_, err = log.WriteString(text)
	testkit.Must(s.t, errors.Join(err, log.Close()))
}

func (w backends) followsAndWatchesCrossReplicas(t *testing.T) {
	s := start(t, w.engines(), "")
	s.appendToLog("one\n")
	testkit.Must(t, os.Mkdir(filepath.Join(s.Box, "dir"), 0o755))
	key, err := s.client.CreateKey(t.Context(), client.KeyRequest{Allow: []client.Permission{"read"}})
	testkit.Must(t, err)
	config := s.Config
	config.URL = s.Replicas[1].URL
	config.Key = key.Secret
	follow := s.follow(s.Client(config))
	watch := s.watch(s.Client(config))
	bystander := s.follow(s.on(1))

	s.appendToLog("two\n")
	testkit.Must(t, os.Mkdir(filepath.Join(s.Box, "dir/new"), 0o755))
	follow.await("one\ntwo\n")
	watch.await("ready: created:new ")
	s.want(s.do("GET "+s.routeAt(2, "search?path=/&pattern=tw."), nil), 200, `"log"`, `"two"`)
	if works := w.durableWorks(s); works != 0 || w.s3.Keys(t, s.Prefix) != nil {
		t.Errorf("they made %d durable works, and the objects %v", works, w.s3.Keys(t, s.Prefix))
	}

	_, err = s.on(2).RevokeKey(t.Context(), key.ID)
	testkit.Must(t, err)
	for _, err := range []error{follow.result(), watch.result()} {
		if !errors.Is(err, copywork.Unauthenticated) {
			t.Errorf("a stream of the revoked key ended with %v", err)
		}
	}
	s.appendToLog("three\n")
	bystander.await("one\ntwo\nthree\n")

	// The death of the agent's replica is no fault of the configuration. A new read waits for the agent's next link.
	s.Cluster.Link.Prefer(2)
	s.Replicas[0].Kill()
	s.appendToLog("four\n")
	s.want(s.do("GET "+s.routeAt(1, "search?path=/&pattern=four"), nil), 200, `"four"`)
	s.appendToLog("five\n")
	bystander.await("one\ntwo\nthree\nfour\nfive\n")

	// A replica that freezes closes no connection.
	frozen := s.open(s.routeAt(1, "watch?path=/dir"))
	s.Replicas[2].Pause()
	defer s.Replicas[2].Signal(syscall.SIGCONT)
	if lines, _ := io.ReadAll(frozen); !strings.Contains(string(lines), string(copywork.ProviderOffline)) {
		t.Errorf("a watch through a frozen replica ended with %s", lines)
	}
}
