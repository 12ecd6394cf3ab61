package live

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// followStream runs a follow or a watch in the background, and keeps what it has passed on.
type followStream[T any] struct {
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}

	mu     sync.Mutex
	values []T
	err    error
}

func followInBackground[T any](t *testing.T, run func(context.Context, func(T) error) error) *followStream[T] {
	ctx, cancel := context.WithCancel(t.Context())
	s := &followStream[T]{t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		s.err = run(ctx, func(value T) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.values = append(s.values, value)
			return nil
		})
	}()
	t.Cleanup(s.stop)
	return s
}

func (s *followStream[T]) stop() {
	s.cancel()
	<-s.ended
}

func (s *followStream[T]) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *followStream[T]) seen() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[:len(s.values):len(s.values)]
}

// await waits until holds is true of the values so far. The stream must not end before.
func (s *followStream[T]) await(what string, holds func([]T) bool) {
	s.t.Helper()
	testkit.Eventually(s.t, what, func() bool {
		ended := s.hasEnded()
		found := holds(s.seen())
		if ended && !found {
			s.t.Fatalf("the stream ended before %s: %v", what, s.err)
		}
		return found
	})
}

// failsWith waits for the stream to end, and checks its error.
func (s *followStream[T]) failsWith(code copywork.Code, texts ...string) {
	s.t.Helper()
	testkit.Eventually(s.t, "the stream ends", s.hasEnded)
	if !errors.Is(s.err, code) {
		s.t.Fatalf("the stream ended with %v, want %s", s.err, code)
	}
	rig.Contains(s.t, s.err.Error(), texts...)
}

type follower struct{ *followStream[copywork.Chunk] }

func followStart(t *testing.T, c *client.Client, file client.Remote, opts client.FollowOptions) follower {
	return follower{followInBackground(t, func(ctx context.Context, visit func(copywork.Chunk) error) error {
		return c.Follow(ctx, file, opts, visit)
	})}
}

// followText joins the bytes of chunks, with each event between them in angle brackets.
func followText(chunks []copywork.Chunk) string {
	var text strings.Builder
	for _, chunk := range chunks {
		if chunk.Event != "" {
			text.WriteString("<" + string(chunk.Event) + ">")
		}
		text.Write(chunk.Data)
	}
	return text.String()
}

// expect waits until all that the follow has passed on is want.
func (f follower) expect(want string) {
	f.t.Helper()
	f.await("it has sent "+strconv.Quote(want[max(len(want)-80, 0):]), func(chunks []copywork.Chunk) bool {
		got := followText(chunks)
		if !strings.HasPrefix(want, got) {
			f.t.Fatalf("the follow sent %.200q, want %.200q", got, want)
		}
		return got == want
	})
}

// leave ends the follow, and returns the options that resume it.
func (f follower) leave() client.FollowOptions {
	f.stop()
	chunks := f.seen()
	return client.FollowOptions{Cursor: chunks[len(chunks)-1].Cursor}
}

func followAppend(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	testkit.Must(t, err)
	_, err = file.WriteString(text)
	testkit.Must(t, errors.Join(err, file.Close()))
}

// followGet starts a GET as the admin, with headers as pairs of a name and a value.
func followGet(t *testing.T, r *rig.Rig, route string, headers ...string) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL+"/v1/sandboxes/"+route, nil)
	testkit.Must(t, err)
	req.Header.Set("Authorization", "Bearer "+r.Config.Key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := r.HTTP().Do(req)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

// followCase is a sandbox of its own, whose file /logs/app.log begins with two lines.
type followCase struct {
	*testing.T
	rig    *rig.Rig
	client *client.Client
	file   client.Remote
	log    string
}

const followLines = "one\ntwo\n"

func followNewCase(t *testing.T, r *rig.Rig, sandbox string) followCase {
	log := filepath.Join(r.Agent.Sandbox(sandbox), "logs", "app.log")
	testkit.WriteFile(t, log, followLines)
	file := client.Remote{Sandbox: sandbox, Path: "/logs/app.log"}
	return followCase{T: t, rig: r, client: r.Client(r.Config), file: file, log: log}
}

func (c followCase) follow(opts client.FollowOptions) follower {
	return followStart(c.T, c.client, c.file, opts)
}

// caughtUp returns a follow that has sent the whole file.
func (c followCase) caughtUp() follower {
	c.Helper()
	f := c.follow(client.FollowOptions{})
	f.expect("<ready>" + followLines)
	return f
}

// rotate adds a suffix to the file's name, and puts an empty file in its place.
func (c followCase) rotate(suffix string) {
	testkit.Must(c, os.Rename(c.log, c.log+suffix))
	testkit.WriteFile(c, c.log, "")
}

func (c followCase) span(unit copywork.Unit, text string) client.FollowOptions {
	span, err := copywork.ParseSpan(unit, text)
	testkit.Must(c, err)
	return client.FollowOptions{Span: span}
}

var followCases = map[string]func(followCase){
	"starts": func(c followCase) {
		starts := map[string]client.FollowOptions{
			"two\n":   c.span(copywork.UnitLines, "-1"),
			"\ntwo\n": c.span(copywork.UnitBytes, "3-"),
			"":        c.span(copywork.UnitBytes, "999-"),
		}
		follows := map[string]follower{}
		for want, opts := range starts {
			follows[want] = c.follow(opts)
			follows[want].expect("<ready>" + want)
		}
		more := testkit.NoiseString(1, 300<<10)
		followAppend(c.T, c.log, more)
		for want, f := range follows {
			f.expect("<ready>" + want + more)
		}
	},
	"truncated": func(c followCase) {
		f := c.caughtUp()
		testkit.Must(c, os.Truncate(c.log, 0))
		followAppend(c.T, c.log, "new\n")
		f.expect("<ready>" + followLines + "<truncated>new\n")
	},
	"regrown": func(c followCase) {
		f := c.caughtUp()
		// Writing over the file leaves what a truncation and a longer text would, with no moment in between.
		file, err := os.OpenFile(c.log, os.O_WRONLY, 0)
		testkit.Must(c, err)
		_, err = file.WriteString("a longer text\n")
		testkit.Must(c, errors.Join(err, file.Close()))
		f.expect("<ready>" + followLines + "<truncated>a longer text\n")
	},
	"regrown-in-a-cut": func(c followCase) {
		resume := c.caughtUp().leave()
		testkit.WriteFile(c, c.log, "a longer text\n")
		c.follow(resume).expect("<ready><truncated>a longer text\n")
	},
	"rotated": func(c followCase) {
		f := c.caughtUp()
		c.rotate(".1")
		followAppend(c.T, c.log+".1", "late\n")
		f.expect("<ready>" + followLines + "late\n")
		// By now the follow has seen the new file, and must still be reading the old one.
		followAppend(c.T, c.log+".1", "later\n")
		followAppend(c.T, c.log, "new\n")
		f.expect("<ready>" + followLines + "late\nlater\n<rotated>new\n")
	},
	"rotated-twice": func(c followCase) {
		f := c.caughtUp()
		c.rotate(".1")
		want := "<ready>" + followLines
		// The follow finds the second file between these two reads.
		for range 2 {
			followAppend(c.T, c.log+".1", "old\n")
			want += "old\n"
			f.expect(want)
		}
		followAppend(c.T, c.log, "second\n")
		c.rotate(".2")
		followAppend(c.T, c.log, "third\n")
		f.expect(want + "<rotated>second\n<rotated>third\n")
	},
	"rotated-in-a-cut": func(c followCase) {
		resume := c.caughtUp().leave()
		resume.Span = c.span(copywork.UnitLines, "-1").Span // The cursor takes precedence.
		followAppend(c.T, c.log, "three\n")
		testkit.Must(c, os.Rename(c.log, filepath.Join(filepath.Dir(c.log), "archived")))
		testkit.WriteFile(c, c.log, "new\nfile\n")
		c.follow(resume).expect("<ready>three\n<rotated>new\nfile\n")
	},
	"missing-at-resume": func(c followCase) {
		resume := c.caughtUp().leave()
		testkit.Must(c, os.RemoveAll(filepath.Dir(c.log)))
		f := c.follow(resume)
		f.expect("<ready>")
		testkit.WriteFile(c, c.log, "new\n")
		// The new file can get the number and the birth time of the old one, and then counts as truncated.
		f.await("it has sent the new file", func(chunks []copywork.Chunk) bool {
			return strings.HasSuffix(followText(chunks), "ed>new\n")
		})
	},
	"written-by-sluice": func(c followCase) {
		f := c.caughtUp()
		write := c.rig.Command("write", c.file.String())
		write.Stdin = strings.NewReader(followLines + "three\n")
		rig.Run(c, write).OK()
		f.expect("<ready>" + followLines + "<rotated>" + followLines + "three\n")
	},
	"new-parent": func(c followCase) {
		f := c.caughtUp()
		testkit.Must(c, os.Rename(filepath.Dir(c.log), filepath.Dir(c.log)+".old"))
		testkit.WriteFile(c, c.log, "new\n")
		f.expect("<ready>" + followLines + "<rotated>new\n")
	},
	"not-a-file": func(c followCase) {
		secret := filepath.Join(testkit.TempDir(c), "secret")
		testkit.WriteFile(c, secret, "of the host\n")
		f := c.caughtUp()
		testkit.Must(c, os.Rename(c.log, c.log+".1"))
		want := "<ready>" + followLines
		for _, put := range []func() error{
			func() error { return os.Symlink(secret, c.log) },
			func() error { return syscall.Mkfifo(c.log, 0o644) },
			func() error { return os.Mkdir(c.log, 0o755) },
		} {
			testkit.Must(c, put())
			// The follow looks at the path between these two reads.
			for range 2 {
				followAppend(c.T, c.log+".1", "old\n")
				want += "old\n"
				f.expect(want)
			}
			testkit.Must(c, os.Remove(c.log))
		}
		testkit.WriteFile(c, c.log, "new\n")
		f.expect(want + "<rotated>new\n")
	},
	"sparse": func(c followCase) {
		f := c.caughtUp()
		testkit.Must(c, os.Truncate(c.log, 1<<40))
		f.failsWith(copywork.LimitExceeded, "max_bytes")
		f.expect("<ready>" + followLines)
		again := c.follow(client.FollowOptions{})
		again.failsWith(copywork.LimitExceeded, "max_bytes")
		rig.Equal(c, "the output", followText(again.seen()), "")
		c.follow(c.span(copywork.UnitLines, "-1")).failsWith(copywork.LimitExceeded, "max_scan_bytes")
		c.follow(c.span(copywork.UnitBytes, "-2")).expect("<ready>\x00\x00")
	},
	"refused": func(c followCase) {
		for _, cursor := range []string{"nonsense", "1.1.1.-1.0", "1.1.1.7fffffffffffffff.0", "1.1.1.1.1.1", "2.1.1.1.1"} {
			c.follow(client.FollowOptions{Cursor: cursor}).failsWith(copywork.InvalidRequest, "cursor")
		}
		c.file.Path = "/logs"
		c.follow(client.FollowOptions{}).failsWith(copywork.IsADirectory)
		c.file.Path = "/logs/missing"
		c.follow(client.FollowOptions{}).failsWith(copywork.NotFound)
	},
	"cli": func(c followCase) {
		cat := rig.Launch(c, c.rig.Command("cat", c.file.String(), "--tail", "1", "--follow"))
		testkit.Eventually(c, "the last line is printed", func() bool { return cat.Stdout() == "two\n" })
		testkit.WriteFile(c, c.log, "new\n")
		testkit.Eventually(c, "the new line is printed", func() bool { return cat.Stdout() == "two\nnew\n" })
		cat.AwaitLog("was truncated")
	},
	"http": func(c followCase) {
		route := c.file.Sandbox + "/file?path=/logs/app.log&follow=true"
		plain := followGet(c.T, c.rig, route+"&tail=0")
		lines := watchLines[copywork.Chunk](followGet(c.T, c.rig, route+"&tail=0", "Accept", "application/jsonl").Body)
		rig.Equal(c, "the first event", lines(c.T).Event, copywork.EventReady)
		followAppend(c.T, c.log, "three\n")
		chunk := lines(c.T)
		rig.Equal(c, "the chunk", string(chunk.Data), "three\n")
		followAppend(c.T, c.log, "four\n")
		resumed := followGet(c.T, c.rig, route+"&cursor="+chunk.Cursor)
		for want, resp := range map[string]*http.Response{"three\nfour\n": plain, "four\n": resumed} {
			got := make([]byte, len(want))
			_, err := io.ReadFull(resp.Body, got)
			testkit.Must(c, err)
			rig.Equal(c, "the body", string(got), want)
		}
		rig.Equal(c, "the status of a bad cursor", followGet(c.T, c.rig, route+"&cursor=x").StatusCode, 400)
	},
	"cut": func(c followCase) {
		more := testkit.NoiseString(2, 2<<20)
		followAppend(c.T, c.log, more)
		wire := proxy.Start(c, c.rig.APIAddress())
		cut := make(chan struct{}, 3)
		for n := range int64(cap(cut)) {
			wire.After((n+1)*700_001, func() {
				wire.Cut()
				cut <- struct{}{}
			})
		}
		config := c.rig.Config
		config.URL = "https://" + wire.Addr
		followStart(c.T, c.rig.Client(config), c.file, client.FollowOptions{}).expect("<ready>" + followLines + more)
		rig.Equal(c, "the number of cuts", len(cut), cap(cut))
	},
}

func TestFollow(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{AgentConfig: "[live]\nmax_scan_bytes = \"1MiB\"\n"})
	for name, run := range followCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(followNewCase(t, r, name))
		})
	}
}
