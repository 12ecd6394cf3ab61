package lifecycle

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func TestStagedWorkKeepsItsPlace(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	for name, disturb := range map[string]func(){
		"undisturbed":   func() {},
		"hub restart":   s.KillAndRestartHub,
		"agent restart": s.Agent.KillAndRestart,
		"outage":        func() { s.Agent.Kill(); s.KillAndRestartHub(); s.KillAndRestartHub(); s.Agent.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			b := s.newBox()
			stage := func(content string) string {
				r, err := s.client.WriteFile(t.Context(), b.at("/f"), strings.NewReader(content), client.Options{Detach: true})
				if err != nil || r.State != copywork.StateStaged {
					t.Fatalf("the copy is %s: %v", r.State, err)
				}
				return r.ID
			}
			// The large copy is held outside the fence, where only the order keeps others behind it.
			s.Arm(t, "agent.staged")
			large := stage(testkit.NoiseString(4, 8*mib))
			s.AwaitStep(t, "agent.staged")
			small := stage("small")
			var read strings.Builder
			reading := begin(func() (copywork.Receipt, error) {
				// A pattern makes the read a durable work.
				return s.client.ReadFile(t.Context(), b.at("/f"), &read, client.Options{Exclude: []string{"nothing"}})
			})
			s.awaitOpen(t, 3)
			s.requirePrompt(t, s.newBox()) // another sandbox is not held up, and shows that there was time
			disturb()
			s.Release("agent.staged")
			if reading.succeeds(t); read.String() != "small" {
				t.Errorf("the read gave %d bytes", read.Len())
			}
			for _, id := range []string{large, small} {
				_, err := s.client.Wait(t.Context(), id)
				testkit.Must(t, err)
			}
			requireFiles(t, b.dir, files{"f": "small"})
		})
	}
}

// awaitOpen waits until the hub has n works that have not ended, besides those of the kinds to ignore.
func (s *fixture) awaitOpen(t *testing.T, n int, ignore ...copywork.Kind) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " works are open"), func() bool {
		open := 0
		for r, err := range s.client.Works(t.Context()) {
			testkit.Must(t, err)
			if !r.State.Ended() && !slices.Contains(ignore, r.Kind) {
				open++
			}
		}
		return open == n
	})
}

// requirePrompt checks that a small copy gets in and out again. Whatever might
// delay it stays in place until it has, so no clock is needed.
func (s *fixture) requirePrompt(t *testing.T, b box) {
	t.Helper()
	var back strings.Builder
	begin(func() (copywork.Receipt, error) {
		r, err := s.client.WriteFile(t.Context(), b.at("/small"), strings.NewReader(b.name), client.Options{})
		if err != nil {
			return r, err
		}
		return s.client.ReadFile(t.Context(), b.at("/small"), &back, client.Options{})
	}).succeeds(t)
	if back.String() != b.name {
		t.Errorf("the small copy came back as %q", back.String())
	}
}

// version is a tree whose every file names it. Its sub is a tree of the same kind.
func version(name string) files {
	sub := files{"a": name, "b": name, "c": name}
	return sub.with(sub.under("sub"))
}

func TestOverlappingWorkSeesWholeVersions(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	b := s.newBox()
	version("first").under("d").write(t, b.dir)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	deadlock := time.AfterFunc(testkit.Patience, cancel)
	defer deadlock.Stop()
	write := func(path string, replace bool) func(string) error {
		return func(name string) error {
			source := version(name).write(t, testkit.TempDir(t))
			if path != "/d" {
				source = filepath.Join(source, "sub")
			}
			_, err := s.client.CopyIn(ctx, []string{source + "/."}, b.at(path), client.Options{Replace: replace, NoFsync: true})
			return err
		}
	}
	read := func(path string, count int) func(string) error {
		return func(string) error {
			into := testkit.TempDir(t)
			_, err := s.client.CopyOut(ctx, b.at(path+"/."), into, client.Options{NoFsync: true})
			if got := readFiles(t, into); err == nil && !wholeVersions(got, count) {
				err = fmt.Errorf("%s was read as%v", path, got)
			}
			return err
		}
	}
	var crowd sync.WaitGroup
	for i, act := range []func(string) error{
		write("/d", true), write("/d", true), write("/d", false), write("/d", false), write("/d/sub", true),
		write("/d/sub", false),
		read("/d", 6), read("/d", 6), read("/d/sub", 3),
	} {
		crowd.Go(func() {
			for round := range 12 {
				if err := act(fmt.Sprint(i, "-", round)); err != nil {
					t.Error(err)
					return
				}
				deadlock.Reset(testkit.Patience)
			}
		})
	}
	crowd.Wait()
	if got := readFiles(t, filepath.Join(b.dir, "d")); !wholeVersions(got, 6) || len(readFiles(t, b.dir)) != 6 {
		t.Errorf("the sandbox is left with%v", readFiles(t, b.dir))
	}
}

// wholeVersions reports whether each directory has the files of one version.
func wholeVersions(got files, count int) bool {
	want := version(got["a"])
	maps.Copy(want, files{"sub/a": got["sub/a"], "sub/b": got["sub/a"], "sub/c": got["sub/a"]})
	for path, content := range got {
		if content != want[path] {
			return false
		}
	}
	return len(got) == count
}

// stuck blocks every read and write until its test ends, and counts those who wait.
type stuck struct {
	ctx     context.Context
	waiting chan struct{}
}

func (s stuck) Read([]byte) (int, error) {
	s.waiting <- struct{}{}
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

func (s stuck) Write(p []byte) (int, error) { return s.Read(p) }

// Each kind of laggard comes in greater numbers than the agent has slots, and stays.
func TestLaggardsDelayNobody(t *testing.T) {
	t.Parallel()
	const slots = 4
	s := start(t, settings{noProgress: 100 * testkit.Patience, agent: fmt.Sprintln("slots =", slots)})
	b, greedy := s.newBox(), s.newBox()
	var calls []*call
	t.Cleanup(func() {
		for _, c := range calls {
			<-c.done
		}
	})
	crowd := func(do func() (copywork.Receipt, error)) {
		for range slots + 1 {
			calls = append(calls, begin(do))
		}
	}
	lag := stuck{t.Context(), make(chan struct{}, 100)}
	awaitStuck := func(n int) {
		testkit.Eventually(t, "they are stuck", func() bool { return len(lag.waiting) == n })
	}

	// Slow readers of the very path, with more than the network's buffers take.
	files{"small": testkit.NoiseString(5, 12*mib)}.write(t, b.dir)
	crowd(func() (copywork.Receipt, error) {
		return s.client.ReadFile(t.Context(), b.at("/small"), lag, client.Options{})
	})
	awaitStuck(slots + 1)
	s.requirePrompt(t, b)

	for range slots + 1 {
		s.Sluice("ticket", "put", b.at("/small").String()).OK()
		s.Sluice("ticket", "get", b.at("/small").String()).OK()
	}
	s.requirePrompt(t, b)

	crowd(func() (copywork.Receipt, error) {
		source := io.MultiReader(io.LimitReader(testkit.Noise(6), 2*mib), lag)
		return s.client.WriteFile(t.Context(), b.at("/small"), source, client.Options{Detach: true})
	})
	awaitStuck(2 * (slots + 1))
	s.requirePrompt(t, b)

	// One work of the greedy sandbox stands inside its fence, and the rest line up
	// behind it in every slot that they can get.
	s.Arm(t, "agent.fenced")
	defer s.Release("agent.fenced")
	crowd(func() (copywork.Receipt, error) {
		return s.client.Mkdir(t.Context(), greedy.at("/d"), client.Options{})
	})
	s.AwaitStep(t, "agent.fenced")
	// The count includes the unused upload tickets and the stalled uploads. A slow read may or may not have ended on
	// the hub, since that depends on how much the sockets hold.
	s.awaitOpen(t, 3*(slots+1), copywork.KindOut)
	s.requirePrompt(t, b)
}

// A merge stages inside its target and outside the fence, so it is still filling the
// directory that a removal is emptying.
func TestRemovalOvertakesAnArrivingMerge(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	for range 2 {
		b := s.newBox()
		files{"d/old": "old"}.write(t, b.dir)
		from, to := io.Pipe()
		merge := begin(func() (copywork.Receipt, error) {
			defer from.Close()
			return s.client.WriteArchive(t.Context(), b.at("/d"), from, client.Options{NoFsync: true})
		})
		want, archive := files{}, tar.NewWriter(to)
		for i := range 1000 {
			want[fmt.Sprint("d/", i)] = ""
			testkit.Must(t, archive.WriteHeader(&tar.Header{Name: fmt.Sprint(i), Mode: 0o644}))
		}
		testkit.Eventually(t, "the merge is arriving", func() bool {
			first, _ := filepath.Glob(filepath.Join(b.dir, "d", copywork.StagingPrefix+"*", "0"))
			return first != nil
		})
		_, err := s.client.Remove(t.Context(), b.at("/d"), client.Options{Recursive: true, NoFsync: true})
		testkit.Must(t, errors.Join(err, archive.Close(), to.Close()))
		merge.succeeds(t)
		requireFiles(t, b.dir, want)
	}
}
