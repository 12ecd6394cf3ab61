package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/treetest"
)

// limitedKey runs works in a real folder, as they would come from a key with path limits. Each name and each file that
// such a key must not learn about has "secret" in it.
type limitedKey struct {
	t           *testing.T
	runner      *Runner
	root        string
	incarnation string
	within      []copywork.Path
}

func newLimitedKey(t *testing.T, within string, layout ...string) *limitedKey {
	k := &limitedKey{t: t, runner: new(Runner), root: testkit.TempDir(t)}
	treetest.Plant(t, k.root, layout...)
	for prefix := range strings.FieldsSeq(within) {
		k.within = append(k.within, racedPath(prefix))
	}
	sources := source.NewSet(source.NewGuard())
	testkit.Must(t, sources.AddSingle("box", k.root))
	limits, err := tree.Limits{FreeFloor: new(config.Size(0))}.WithDefaults()
	testkit.Must(t, err)
	k.runner.Configure(&Settings{
		Sources: sources,
		Limits:  limits,
		Policy:  blob.Policy{Stall: time.Minute},
		Live: LiveLimits{
			MaxScanBytes: 1 << 20, MaxWatches: 100, SearchTimeout: time.Minute,
			MaxSearchMatches: 100, MaxSearchLineBytes: 1 << 10, MaxSearchBytes: 1 << 20,
		},
	})
	k.incarnation, err = sources.Bind(t.Context(), "box", "")
	testkit.Must(t, err)
	return k
}

func (k *limitedKey) work(req copywork.Request) copywork.Work {
	req.Within = k.within
	req.Placement.NoFsync = true
	expires := time.Now().Add(time.Hour)
	return copywork.Work{ID: "work", Sandbox: "box", Incarnation: k.incarnation, Expires: expires, Request: req}
}

// onlyTurn is the turn of a work that is alone in its agent.
type onlyTurn struct{ Turn }

func (onlyTurn) Resolved(*Resolution) bool   { return true }
func (onlyTurn) Locate([]copywork.Path) bool { return true }
func (onlyTurn) EnteringFence(copywork.Path) {}

func (onlyTurn) Yield(_ context.Context, wait func() error) (bool, error) { return true, wait() }

// answer is all that a caller gets to see.
type answer struct {
	copywork.Receipt
	Output string
}

func (a answer) String() string {
	receipt, _ := json.Marshal(a.Receipt)
	return fmt.Sprintf("%s %q", receipt, a.Output)
}

func (k *limitedKey) task(req copywork.Request, input []byte) Task {
	return Task{
		Work: k.work(req), Run: 1, Input: blob.Inline(req.Shape, input).Source, Journal: countingJournal{new(0)},
		Agent: k.t.Context(), Turn: onlyTurn{}, Backoff: new(Backoff),
	}
}

func (k *limitedKey) runTask(task Task) answer {
	k.t.Helper()
	result, again := k.runner.Run(k.t.Context(), task)
	if again != nil {
		k.t.Fatal(again.Cause)
	}
	got := answer{Receipt: result.Receipt}
	if result.Output != nil {
		got.Output = string(result.Output.Content)
	}
	return got
}

func (k *limitedKey) run(req copywork.Request, input []byte) answer {
	k.t.Helper()
	return k.runTask(k.task(req, input))
}

// liveCaller takes the output of a live call, and hangs up once a follow or a watch has nothing more to send.
type liveCaller struct {
	bytes.Buffer
	hangUp func()
}

func (*liveCaller) Begin(live.Head)          {}
func (*liveCaller) OnInput(func(live.Input)) {}
func (*liveCaller) Rewind() bool             { return false }

func (c *liveCaller) Flush() error {
	if strings.Contains(c.String(), `"ready"`) {
		c.hangUp()
	}
	return nil
}

func (k *limitedKey) serve(req copywork.Request) answer {
	ctx, cancel := context.WithCancel(k.t.Context())
	defer cancel()
	caller := &liveCaller{hangUp: cancel}
	task := LiveTask{Call: live.Call{Work: k.work(req)}, Output: caller, BecomeStream: func() error { return nil }}
	receipt := k.runner.Serve(ctx, task)
	if ctx.Err() != nil {
		receipt.Error = nil
	}
	return answer{Receipt: receipt, Output: caller.String()}
}

func (k *limitedKey) allows(what string, got answer) {
	k.t.Helper()
	if got.Error != nil || strings.Contains(got.String(), "secret") {
		k.t.Errorf("%s gave %s", what, got)
	}
}

func (k *limitedKey) forbids(what string, got answer) {
	k.t.Helper()
	isForbidden := got.Error != nil && got.Error.Code == copywork.Forbidden
	if !isForbidden || got.Resolved != nil || got.Output != "" || strings.Contains(got.String(), "secret") {
		k.t.Errorf("%s gave %s", what, got)
	}
}

// eachUse calls try for each operation on files, on each path that serves it. The function that try gets performs the
// operation on a directory, or on the name "file" in it.
func eachUse(try func(name string, use func(k *limitedKey, dir string, followLinks bool) answer)) {
	for _, operation := range op.OfAgents() {
		kind := copywork.Kind(operation.Name)
		h := handlers[kind]
		if h.opensWholeSandbox || h.opensNoSandbox {
			continue
		}
		request := func(dir string, followLinks bool) copywork.Request {
			req := copywork.Request{Kind: kind, Path: racedPath(dir + "/file"), FollowLinks: followLinks}
			switch kind {
			case copywork.KindIn:
				req.Shape.Format = copywork.FormatFile
			case copywork.KindMove:
				req.To = racedPath("/out/moved")
			case copywork.KindMkdir:
				req.Path = racedPath(dir + "/new")
			case copywork.KindSearch:
				req.Search.Pattern = "."
			case copywork.KindSyncIn:
				req.Shape.Format = copywork.FormatTar
				req.Path = racedPath(dir)
			case copywork.KindWatch, copywork.KindList, copywork.KindIndex, copywork.KindSyncOut:
				req.Path = racedPath(dir)
			default:
			}
			return req
		}
		if h.run != nil {
			try(operation.Name, func(k *limitedKey, dir string, followLinks bool) answer {
				return k.run(request(dir, followLinks), treetest.Tar(k.t, nil, "file=new"))
			})
		}
		if h.live != nil {
			try("live "+operation.Name, func(k *limitedKey, dir string, followLinks bool) answer {
				return k.serve(request(dir, followLinks))
			})
		}
	}
}

func TestEveryOperationStaysWithinItsPaths(t *testing.T) {
	eachUse(func(name string, use func(*limitedKey, string, bool) answer) {
		t.Run(name, func(t *testing.T) {
			k := newLimitedKey(t, "/work/a /out",
				"work/a/one/file=1", "work/a/two/file=2", "work/a/three/file=3", "work/ab/file=secret", "out/",
				"secret/file=secret", "secret/back->/work/a/two", "work/file=secret",
				"inward->secret/back", "work/a/roundabout->/alias/three", "alias->secret/../work/a",
				"outward->secret", "loop->loop", "dangling->secret/none",
				"work/a/outward->/secret", "work/a/sibling->../ab", "work/a/up->..", "work/a/dangling->/secret/none",
				"work/a/loop->/loop", "work/a/probe->/secret/../work/a/one", "work/a/miss->/none/../work/a/one")
			before := testkit.Snap(t, k.root)
			for _, dir := range []string{"/", "/work", "/work/ab", "/none", "/inward", "/outward"} {
				k.forbids(dir, use(k, dir, false))
			}
			refusals := map[string]bool{}
			for _, dir := range []string{
				"/work/ab", "/none", "/outward", "/loop", "/dangling", "/work/a/outward", "/work/a/sibling", "/work/a/up",
				"/work/a/dangling", "/work/a/loop", "/work/a/probe", "/work/a/miss",
			} {
				got := use(k, dir, true)
				k.forbids(dir+" with links", got)
				refusals[strings.ReplaceAll(got.String(), dir, "DIR")] = true
			}
			if len(refusals) != 1 {
				t.Errorf("the refusals differ: %v", refusals)
			}
			testkit.Same(t, testkit.Snap(t, k.root), before)

			k.allows("a path inside", use(k, "/work/a/one", false))
			k.allows("a link that leads inside", use(k, "/inward", true))
			k.allows("a link that leads out and back", use(k, "/work/a/roundabout", true))
		})
	})
}

func TestAnErrorDoesNotDescribeWhatIsAboveThePaths(t *testing.T) {
	eachUse(func(name string, use func(*limitedKey, string, bool) answer) {
		k := newLimitedKey(t, "/link/a /plain/a /out", "link->secret", "secret/a/file=secret", "plain=secret")
		k.forbids(name+" below a link", use(k, "/link/a", false))
		k.forbids(name+" below a file", use(k, "/plain/a", false))
	})
}

func TestAnErrorDoesNotSayWhetherAParentOfThePathsExists(t *testing.T) {
	collect := func(k *limitedKey, dir string, followLinks bool) answer {
		req := copywork.Request{Kind: copywork.KindOut, Path: racedPath(dir), FollowLinks: followLinks}
		req.Selection.BestEffort = true
		return k.run(req, nil)
	}
	compare := func(name string, use func(*limitedKey, string, bool) answer) {
		for _, followLinks := range []bool{false, true} {
			with := use(newLimitedKey(t, "/work/a /out", "work/"), "/work/a", followLinks)
			without := use(newLimitedKey(t, "/work/a /out"), "/work/a", followLinks)
			if with.String() != without.String() {
				t.Errorf("%s gave %s, and without the parent %s", name, with, without)
			}
		}
	}
	eachUse(compare)
	compare("collect", collect)
}

func TestCommandsCannotHavePathLimits(t *testing.T) {
	k := newLimitedKey(t, "/")
	for _, kind := range []copywork.Kind{copywork.KindExec, copywork.KindProcess} {
		k.forbids(string(kind), k.run(copywork.Request{Kind: kind, Command: &copywork.Command{Args: []string{"id"}}}, nil))
	}
	for _, kind := range []copywork.Kind{copywork.KindAttach, copywork.KindSignal, copywork.KindInspect} {
		k.forbids(string(kind), k.serve(copywork.Request{Kind: kind}))
	}
}

func TestTheDestinationOfAMoveIsLimitedToo(t *testing.T) {
	k := newLimitedKey(t, "/a", "a/file=1", "secret/file=secret", "a/dir->/secret", "a/plain->/secret/file",
		"a/dangling->/secret/none", "a/loop->/loop", "loop->loop")
	move := copywork.Request{Kind: copywork.KindMove, Path: racedPath("/a/file")}
	for _, to := range []string{"/", "/ab"} {
		move.To = racedPath(to)
		k.forbids(to, k.run(move, nil))
	}
	move.FollowLinks = true
	for _, to := range []string{"/a/dir", "/a/dir/new", "/a/plain", "/a/dangling", "/a/loop"} {
		move.To = racedPath(to)
		k.forbids(to, k.run(move, nil))
	}
	move.To = racedPath("/a/new")
	k.allows("a move inside", k.run(move, nil))
}

func TestBestEffortDoesNotTellALoopFromOtherLinks(t *testing.T) {
	k := newLimitedKey(t, "/a", "a/link->/secret", "secret->secret")
	req := copywork.Request{Kind: copywork.KindOut, Path: racedPath("/a/link"), FollowLinks: true}
	req.Selection.BestEffort = true
	k.forbids("a loop outside", k.run(req, nil))
}

func TestAWriteOntoALinkDoesNotLookWhereItLeads(t *testing.T) {
	k := newLimitedKey(t, "/a", "a/link->/outside")
	write := copywork.Request{Kind: copywork.KindIn, Path: racedPath("/a/link")}
	write.Shape.Format = copywork.FormatFile
	missing := k.run(write, nil)
	treetest.Plant(t, k.root, "outside->secret", "secret/")
	present := k.run(write, nil)
	if missing.String() != present.String() || !errors.Is(missing.Err(), copywork.Symlink) {
		t.Errorf("it gave %s, and then %s", missing, present)
	}
}

func TestTheTopOfALimitCanBeMadeReplacedAndRemoved(t *testing.T) {
	k := newLimitedKey(t, "/new/a")
	copyIn := copywork.Request{Kind: copywork.KindIn, Path: racedPath("/new/a")}
	copyIn.Shape.Format = copywork.FormatTar
	k.allows("a copy", k.run(copyIn, treetest.Tar(t, nil, "old=1")))
	copyIn.Placement.Replace = true
	k.allows("a replacement", k.run(copyIn, treetest.Tar(t, nil, "new=2")))
	treetest.Holds(t, k.root, "new/a/new=2")
	k.allows("a removal", k.run(copywork.Request{Kind: copywork.KindRemove, Path: copyIn.Path, Recursive: true}, nil))
	treetest.Holds(t, k.root, "new/")
}

func TestATarCannotReachOutsideThePaths(t *testing.T) {
	k := newLimitedKey(t, "/a", "a/link->/outside", "outside/file=kept")
	before := testkit.Snap(t, k.root+"/outside")
	for _, kind := range []copywork.Kind{copywork.KindIn, copywork.KindSyncIn} {
		req := copywork.Request{Kind: kind, Path: racedPath("/a"), FollowLinks: true}
		req.Shape.Format = copywork.FormatTar
		for _, entries := range []string{
			"../outside/file=new", "hard=>/outside/file", "hard=>../outside/file", "hard=>link/file",
			"own->/outside own/file=new", "own->/outside hard=>own/file", "link/file=new",
		} {
			k.run(req, treetest.Tar(t, nil, strings.Fields(entries)...))
			if _, err := os.Lstat(k.root + "/a/hard"); err == nil {
				t.Fatalf("%s made a hard link", entries)
			}
		}
	}
	testkit.Same(t, testkit.Snap(t, k.root+"/outside"), before)
}

func TestALinkThatChangesAfterItsResolutionLeadsNowhere(t *testing.T) {
	k := newLimitedKey(t, "/a", "a/real->/outside", "link->outside", "outside/")
	write := copywork.Request{Kind: copywork.KindIn, Path: racedPath("/link/file"), FollowLinks: true}
	write.Shape.Format = copywork.FormatFile
	task := k.task(write, nil)
	task.Resolution = &Resolution{Path: racedPath("/a/real/file")}
	if got := k.runTask(task); !errors.Is(got.Err(), copywork.Symlink) {
		t.Errorf("it gave %s", got)
	}
	treetest.Holds(t, k.root+"/outside")
}

func TestGitsRulesFromAboveThePathsAreNotRead(t *testing.T) {
	k := newLimitedKey(t, "/work/a", "work/.git/HEAD=", "work/.gitignore=secret\nshown\n",
		"work/a/.gitignore=hidden\n", "work/a/shown=", "work/a/hidden=")
	list := copywork.Request{Kind: copywork.KindList, Path: racedPath("/work/a")}
	list.Selection.GitIgnore = true
	got := k.serve(list)
	k.allows("a listing", got)
	if !strings.Contains(got.Output, "shown") || strings.Contains(got.Output, "hidden") {
		t.Errorf("the listing is %s", got.Output)
	}
	k.within = []copywork.Path{racedPath("/work/a/hidden")}
	send := copywork.Request{Kind: copywork.KindOut, Path: k.within[0], Selection: list.Selection}
	k.allows("a copy of the only allowed file", k.run(send, nil))
}

func TestACursorDoesNotLeadToAFileBesideThePaths(t *testing.T) {
	k := newLimitedKey(t, "/logs", "logs/app=", "logs/secret=secret")
	follow := copywork.Request{Kind: copywork.KindOut, Path: racedPath("/logs/secret"), Read: copywork.Read{Follow: true}}
	var ready copywork.Chunk
	testkit.Must(t, json.NewDecoder(strings.NewReader(k.serve(follow).Output)).Decode(&ready))
	follow.Path = racedPath("/logs/app")
	follow.Read.Cursor = ready.Cursor
	if got := k.serve(follow); got.Bytes == 0 {
		t.Fatalf("a key that may read both files got %s", got)
	}
	k.within = []copywork.Path{follow.Path}
	if got := k.serve(follow); got.Bytes != 0 || got.Error != nil {
		t.Errorf("the follow gave %s", got)
	}
}

func TestTheOwnerRuleDoesNotNameALinkOutsideThePaths(t *testing.T) {
	testkit.NeedRoot(t)
	k := newLimitedKey(t, "/a", "a/private=1", "link->secret", "secret->a")
	testkit.Must(t, os.Lchown(k.root+"/secret", linkOwner, linkOwner))
	testkit.Must(t, os.Chmod(k.root, 0o755))
	testkit.Must(t, os.Chmod(k.root+"/a/private", 0o600))
	got := k.serve(copywork.Request{Kind: copywork.KindOut, Path: racedPath("/link/private"), FollowLinks: true})
	if !errors.Is(got.Err(), copywork.PermissionDenied) || strings.Contains(got.String(), "secret") {
		t.Errorf("it gave %s", got)
	}
}

func TestAShortageOutsideThePathsIsRetriedButNotDescribed(t *testing.T) {
	k := newLimitedKey(t, "/a")
	run := k.runner.start(k.task(copywork.Request{Path: racedPath("/link")}, nil))
	err := run.conceal(copywork.AsError(syscall.EMFILE).Within("/secret"))
	if !transient.IsShortage(err) || strings.Contains(err.Error(), "secret") {
		t.Errorf("it gave %v", err)
	}
}
