package live

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// watchLines returns a function that decodes the next line of JSON in body.
func watchLines[T any](body io.Reader) func(*testing.T) T {
	lines := bufio.NewReader(body)
	return func(t *testing.T) T {
		t.Helper()
		line, err := lines.ReadString('\n')
		testkit.Must(t, err)
		return rig.Decode[T](t, line)
	}
}

type watcher struct {
	*followStream[copywork.Event]
	// dir is the watched directory on the host.
	dir string
	// taken is how many events the test has looked at, and marks is how many files it has made to find their end.
	taken, marks int
}

func watchStart(t *testing.T, c *client.Client, dir client.Remote, filter client.Filter) *followStream[copywork.Event] {
	return followInBackground(t, func(ctx context.Context, visit func(copywork.Event) error) error {
		return c.Watch(ctx, dir, client.WatchOptions{Filter: filter}, visit)
	})
}

// upTo waits for an event, and returns the new events before it.
func (w *watcher) upTo(want copywork.Event) []copywork.Event {
	w.t.Helper()
	var before []copywork.Event
	w.await(fmt.Sprint("it has sent ", want), func(events []copywork.Event) bool {
		at := slices.Index(events[w.taken:], want)
		if at >= 0 {
			before = events[w.taken : w.taken+at]
			w.taken += at + 1
		}
		return at >= 0
	})
	return before
}

// drain returns the new events of all changes so far. Events come in order, so it makes one more and waits for that.
func (w *watcher) drain() []copywork.Event {
	w.t.Helper()
	w.marks++
	mark := fmt.Sprint("mark", w.marks)
	testkit.Must(w.t, os.Symlink("nowhere", filepath.Join(w.dir, mark)))
	return w.upTo(copywork.Event{Type: copywork.EventCreated, Path: mark})
}

// expect checks the set of new events. Their order and their repeats depend on when the agent looks.
func (w *watcher) expect(want ...string) {
	w.t.Helper()
	var got []string
	for _, event := range w.drain() {
		got = append(got, strings.TrimSpace(string(event.Type)+" "+event.Path))
	}
	slices.Sort(got)
	slices.Sort(want)
	rig.Equal(w.t, "the events", strings.Join(slices.Compact(got), ", "), strings.Join(want, ", "))
}

// watchCase is a sandbox of its own, whose directory /work begins with the file sub/old.
type watchCase struct {
	*testing.T
	rig    *rig.Rig
	client *client.Client
	remote client.Remote
	dir    string
}

func watchNewCase(t *testing.T, r *rig.Rig, sandbox string) watchCase {
	dir := filepath.Join(r.Agent.Sandbox(sandbox), "work")
	testkit.WriteFile(t, filepath.Join(dir, "sub", "old"), "old")
	remote := client.Remote{Sandbox: sandbox, Path: "/work"}
	return watchCase{T: t, rig: r, client: r.Client(r.Config), remote: remote, dir: dir}
}

// watch returns a watch that is ready.
func (c watchCase) watch(filter client.Filter) *watcher {
	c.Helper()
	w := &watcher{followStream: watchStart(c.T, c.client, c.remote, filter), dir: c.dir}
	rig.Equal(c, "the number of events before ready", len(w.upTo(copywork.Event{Type: copywork.EventReady})), 0)
	return w
}

// sh runs a script in the watched directory, as the guest would.
func (c watchCase) sh(script string) {
	c.Helper()
	rig.Run(c, rig.Shell(c, c.dir, script)).OK()
}

// kernelWatches returns how many inotify watches the agent has on the directory at path.
func (c watchCase) kernelWatches(path string) int {
	var stat unix.Stat_t
	testkit.Must(c, unix.Stat(filepath.Join(c.dir, path), &stat))
	return strings.Count(watchDescriptorInfo(c.T, c.rig), fmt.Sprintf(" ino:%x sdev:", stat.Ino))
}

// watchDescriptorInfo returns what /proc says about the agent's descriptors: their targets, and their inotify watches.
func watchDescriptorInfo(t *testing.T, r *rig.Rig) string {
	links, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", r.Agent.PID()))
	testkit.Must(t, err)
	var all strings.Builder
	for _, link := range links {
		// Both calls fail if the descriptor has been closed meanwhile.
		target, _ := os.Readlink(link)
		info, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
		fmt.Fprintf(&all, "%s\n%s", target, info)
	}
	return all.String()
}

var watchCases = map[string]func(watchCase){
	"files": func(c watchCase) {
		w := c.watch(client.Filter{})
		c.sh(`echo a >a; echo more >>sub/old; : >"$(printf 'b\377')"`)
		w.expect("created a", "modified a", "modified sub/old", "created b\xff")
		c.sh("chmod 600 a; mv sub/old sub/new")
		w.expect("modified a", "removed sub/old", "created sub/new")
		draft, err := os.OpenFile(c.dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
		testkit.Must(c, err)
		testkit.Must(c, errors.Join(draft.Chmod(0o644), draft.Close()))
		c.sh("rm -r sub; exec 3>>a; rm a; echo unseen >&3")
		w.expect("removed a", "removed sub/new", "removed sub")
	},
	"directories": func(c watchCase) {
		w := c.watch(client.Filter{})
		c.sh("mkdir -p a/b/c; : >a/b/c/f")
		w.expect("created a", "created a/b", "created a/b/c", "created a/b/c/f")
		c.sh("mv a sub/z")
		w.expect("removed a", "created sub/z", "created sub/z/b", "created sub/z/b/c", "created sub/z/b/c/f")
		c.sh("echo more >>sub/z/b/c/f; mv sub/z/b ../out; echo more >>../out/c/f; : >../out/unseen")
		w.expect("modified sub/z/b/c/f", "removed sub/z/b")
		rig.Equal(c, "the watches of the directory that has left", c.kernelWatches("../out/c"), 0)
		c.sh("mv ../out/c in")
		w.expect("created in", "created in/f")
		c.sh("rm in/f")
		w.expect("removed in/f")
	},
	"published": func(c watchCase) {
		w := c.watch(client.Filter{})
		source := testkit.TempDir(c)
		testkit.WriteFile(c, filepath.Join(source, "deep", "f"), strings.Repeat("f", 100<<10))
		c.rig.Sluice("cp", source+"/deep/f", c.remote.String()+"/sub/old").OK()
		w.expect("created sub/old")
		c.rig.Sluice("cp", "--replace", source+"/.", c.remote.String()+"/sub").OK()
		events := slices.DeleteFunc(slices.Clone(w.drain()), func(e copywork.Event) bool {
			return e == copywork.Event{Type: copywork.EventModified, Path: "sub"}
		})
		rig.Equal(
			c,
			"the events",
			fmt.Sprint(events),
			"[{removed sub} {created sub} {created sub/deep} {created sub/deep/f}]",
		)
		c.sh("rm sub/deep/f")
		w.expect("removed sub/deep/f")
	},
	"top-replaced": func(c watchCase) {
		w := c.watch(client.Filter{})
		c.sh("mkdir -p ../next/deep")
		testkit.Must(c, unix.Renameat2(unix.AT_FDCWD, c.dir+"/../next", unix.AT_FDCWD, c.dir, unix.RENAME_EXCHANGE))
		w.upTo(copywork.Event{Type: copywork.EventOverflow})
		c.sh(": >deep/f; : >../next/unseen")
		w.expect("created deep/f")
	},
	"top-removed": func(c watchCase) {
		w := c.watch(client.Filter{})
		testkit.Must(c, os.RemoveAll(c.dir))
		w.failsWith(copywork.NotFound, "/work")
		rig.Equal(c, "the events", fmt.Sprint(w.seen()), "[{ready } {removed sub/old} {removed sub}]")
	},
	"parent-moved": func(c watchCase) {
		c.remote.Path = "/work/sub"
		w := c.watch(client.Filter{})
		c.sh("mv ../work ../elsewhere; : >sub/unseen")
		w.failsWith(copywork.NotFound)
		rig.Equal(c, "the events", fmt.Sprint(w.seen()), "[{ready }]")
	},
	"links": func(c watchCase) {
		host := testkit.TempDir(c)
		testkit.WriteFile(c, host+"/secret", "")
		c.sh("ln -s " + host + " before")
		w := c.watch(client.Filter{})
		c.sh("ln -s " + host + " link; mkdir swapped")
		for range 2001 {
			testkit.Must(c, unix.Renameat2(unix.AT_FDCWD, c.dir+"/link", unix.AT_FDCWD, c.dir+"/swapped", unix.RENAME_EXCHANGE))
		}
		for _, event := range w.drain() {
			if event.Path != "link" && event.Path != "swapped" {
				c.Fatalf("the watch sent %v", event)
			}
		}
		c.sh("echo more >>swapped/secret; : >before/another; : >link/real")
		w.expect("created link/real")
		c.remote.Path = "/work/before"
		watchStart(c.T, c.client, c.remote, client.Filter{}).failsWith(copywork.Symlink)
	},
	"filters": func(c watchCase) {
		c.sh("mkdir -p vendor sub/deep")
		w := c.watch(client.Filter{Exclude: []string{"vendor", "late", "**/*.o"}, MaxDepth: 2})
		c.sh("mkdir late; : >late/f; : >vendor/f; : >sub/a.o; : >sub/a.c; : >sub/deep/f")
		w.expect("created sub/a.c")
		for dir, want := range map[string]int{"sub": 1, "sub/deep": 0, "vendor": 0, "late": 0} {
			rig.Equal(c, "the watches of "+dir, c.kernelWatches(dir), want)
		}
	},
	"gitignore": func(c watchCase) {
		c.sh("mkdir -p build/deep; echo build >.gitignore")
		w := c.watch(client.Filter{GitIgnore: true})
		c.sh(": >build/f; : >sub/a.log")
		w.expect("created sub/a.log")
		c.sh("echo '*.log' >.gitignore")
		w.expect("modified .gitignore")
		c.sh(": >build/deep/f; : >sub/b.log")
		w.expect("created build/deep/f")
		c.sh("echo deep >build/.gitignore")
		w.expect("created build/.gitignore", "modified build/.gitignore")
		rig.Equal(c, "the watches of the ignored directory", c.kernelWatches("build/deep"), 0)
	},
	"too-deep": func(c watchCase) {
		w := c.watch(client.Filter{})
		testkit.Must(c, os.MkdirAll(filepath.Join(c.dir, strings.Repeat("d/", 300)), 0o755))
		w.failsWith(copywork.LimitExceeded, "max_depth")
	},
	"long-paths": func(c watchCase) {
		deep := filepath.Join(c.dir, strings.Repeat(strings.Repeat("d", 250)+"/", 15))
		c.sh("mkdir -p " + deep + "; cd " + deep + "; seq 6000 | xargs mkdir")
		watchStart(c.T, c.client, c.remote, client.Filter{}).failsWith(copywork.LimitExceeded, "memory")
	},
	"through-a-link": func(c watchCase) {
		c.sh("ln -s /work/sub link")
		watch := rig.Launch(c, c.rig.Command("watch", "-L", c.remote.String()+"/link"))
		cat := rig.Launch(c, c.rig.Command("cat", "-L", "--follow", c.remote.String()+"/link/old"))
		testkit.Eventually(c, "both have begun", func() bool { return watch.Stdout() == "ready\n" && cat.Stdout() == "old" })
		c.sh("printf er >>sub/old")
		testkit.Eventually(c, "both have seen the write", func() bool {
			return watch.Stdout() == "ready\nmodified old\n" && cat.Stdout() == "older"
		})
	},
	"slow-reader": func(c watchCase) {
		next := watchLines[copywork.Event](followGet(c.T, c.rig, c.remote.Sandbox+"/watch?path=/work").Body)
		rig.Equal(c, "the first event", next(c.T).Type, copywork.EventReady)
		// Long paths fill the buffers on the way to the reader sooner.
		deep := strings.Repeat("d", 200)
		c.sh("mkdir " + deep)
		for next(c.T).Path != deep {
			continue
		}
		watchStorm(c.T, filepath.Join(c.dir, deep), 3*watchQueueLength(c.T))
		c.sh("mkdir missed")
		for next(c.T).Type != copywork.EventOverflow {
			continue
		}
		c.sh(": >missed/f")
		for next(c.T).Path != "missed/f" {
			continue
		}
	},
	"random": watchRandomChanges,
	"cli": func(c watchCase) {
		text := rig.Launch(c, c.rig.Command("watch", c.remote.String(), "--exclude", "b"))
		lines := rig.Launch(c, c.rig.Command("watch", c.remote.String(), "--json"))
		printed := func(wantText, wantLines string) {
			c.Helper()
			testkit.Eventually(c, "both have printed "+wantText, func() bool {
				return text.Stdout() == wantText && strings.HasSuffix(lines.Stdout(), wantLines)
			})
		}
		printed("ready\n", `{"event":"ready"}`+"\n")
		c.sh("mkdir b a")
		printed("ready\ncreated a\n", `{"event":"created","path":"b"}`+"\n"+`{"event":"created","path":"a"}`+"\n")
		c.rig.Sluice("watch", c.remote.String()+"/sub/old").Fails(1, copywork.NotADirectory)
		c.rig.Sluice("watch", c.remote.String()+"/missing").Fails(1, copywork.NotFound)
	},
	"http": func(c watchCase) {
		route := c.remote.Sandbox + "/watch?path=/work/sub"
		rig.Equal(c, "the status of a bad pattern", followGet(c.T, c.rig, route+"&exclude=%5B").StatusCode, 400)
		resp := followGet(c.T, c.rig, route)
		rig.Equal(c, "the content type", resp.Header.Get("Content-Type"), "application/jsonl")
		c.sh("rm -r sub")
		body, err := io.ReadAll(resp.Body)
		testkit.Must(c, err)
		const events = `{"event":"ready"}` + "\n" + `{"event":"removed","path":"old"}` + "\n" + `{"event":"error",`
		rig.Contains(c, string(body), events, `"not_found"`)
	},
	"cut": func(c watchCase) {
		wire := proxy.Start(c, c.rig.APIAddress())
		config := c.rig.Config
		config.URL = "https://" + wire.Addr
		c.client = c.rig.Client(config)
		w := c.watch(client.Filter{})
		wire.Cut()
		w.upTo(copywork.Event{Type: copywork.EventOverflow})
		c.sh("rm sub/old")
		w.expect("removed sub/old")
	},
}

func TestWatch(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	for name, run := range watchCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(watchNewCase(t, r, name))
		})
	}
}

func watchQueueLength(t *testing.T) int {
	return rig.Decode[int](t, testkit.ReadFile(t, "/proc/sys/fs/inotify/max_queued_events"))
}

// watchStorm causes count events in dir. It writes to many files in turn, so that few of the events can be coalesced.
func watchStorm(t *testing.T, dir string, count int) {
	files := make([]*os.File, 500)
	for i := range files {
		var err error
		files[i], err = os.Create(filepath.Join(dir, fmt.Sprintf("%0200d", i)))
		testkit.Must(t, err)
		defer files[i].Close()
	}
	for i := range count {
		_, err := files[i%len(files)].WriteAt([]byte("x"), 0)
		testkit.Must(t, err)
	}
}

// watchRandomChanges races the agent with changes among a few names. Whatever the agent saw of them, its events must
// add up to the tree that is left, and it must watch each directory of that tree.
func watchRandomChanges(c watchCase) {
	w := c.watch(client.Filter{})
	random := rand.New(rand.NewPCG(1, 2))
	anyPath := func() string {
		path := c.dir
		for range 1 + random.IntN(3) {
			path += "/" + string(rune('a'+random.IntN(2)))
		}
		return path
	}
	mirror := map[string]bool{}
	for round := range 40 {
		for range 100 {
			// Many of these changes are impossible, and fail.
			switch random.IntN(10) {
			case 0:
				_ = os.RemoveAll(anyPath())
			case 1:
				_ = os.WriteFile(anyPath(), nil, 0o644)
			case 2, 3, 4:
				_ = os.MkdirAll(anyPath(), 0o755)
			case 5, 6:
				_ = unix.Renameat2(unix.AT_FDCWD, anyPath(), unix.AT_FDCWD, anyPath(), unix.RENAME_EXCHANGE)
			default:
				_ = unix.Rename(anyPath(), anyPath())
			}
		}
		watchApply(mirror, w.drain())
		var paths []string
		testkit.Must(c, fs.WalkDir(os.DirFS(c.dir), ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || path[0] != 'a' && path[0] != 'b' {
				return err
			}
			paths = append(paths, path)
			if entry.IsDir() && c.kernelWatches(path) != 1 {
				return fmt.Errorf("after round %d, %s is not watched", round, path)
			}
			return nil
		}))
		if got := slices.Sorted(maps.Keys(mirror)); !slices.Equal(got, paths) {
			c.Fatalf("after round %d, the events add up to\n%q, want\n%q", round, got, paths)
		}
	}
}

// watchApply updates a set of paths as a caller would.
func watchApply(paths map[string]bool, events []copywork.Event) {
	for _, event := range events {
		if event.Type == copywork.EventCreated {
			paths[event.Path] = true
		}
		if event.Type == copywork.EventRemoved {
			maps.DeleteFunc(paths, func(path string, _ bool) bool { return strings.HasPrefix(path+"/", event.Path+"/") })
		}
	}
}
