package search

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
)

// output collects what a search sends.
type output struct {
	bytes.Buffer
	onFlush func(sent []byte) error
}

func (*output) Begin(live.Head) {}

func (o *output) Flush() error {
	if o.onFlush == nil {
		return nil
	}
	return o.onFlush(o.Bytes())
}

// fixture is a directory, and a search of it that a test may adjust.
type fixture struct {
	testing.TB
	root   string
	volume tree.Volume
	req    copywork.Request
	limits Limits
	out    output
	// open counts the files and directories that the search has yet to close.
	open atomic.Int64
	// before is called ahead of each call on the tree, and may make it fail.
	before func(call, name string) error
}

func newFixture(t testing.TB, files map[string]string) *fixture {
	f := &fixture{
		TB:     t,
		root:   testkit.TempDir(t),
		req:    copywork.Request{Search: copywork.Search{Pattern: "x"}},
		limits: Limits{Timeout: time.Hour, Matches: 1 << 30, LineBytes: 1 << 20, Bytes: 1 << 50},
		before: func(string, string) error { return nil },
	}
	for path, content := range files {
		testkit.WriteFile(t, filepath.Join(f.root, path), content)
	}
	root, err := localfs.Open(f.root)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	f.volume.Root = observedDir{root, f}
	f.volume.Limits, err = tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	return f
}

type observedDir struct {
	tree.Dir
	f *fixture
}

func (d observedDir) Lstat(name string) (tree.Info, error) {
	if err := d.f.before("Lstat", name); err != nil {
		return tree.Info{}, err
	}
	return d.Dir.Lstat(name)
}

func (d observedDir) OpenDir(name string) (tree.Dir, error) {
	if err := d.f.before("OpenDir", name); err != nil {
		return nil, err
	}
	dir, err := d.Dir.OpenDir(name)
	if err != nil {
		return nil, err
	}
	d.f.open.Add(1)
	return observedDir{dir, d.f}, nil
}

func (d observedDir) Close() error {
	d.f.open.Add(-1)
	return d.Dir.Close()
}

func (d observedDir) Open(name string) (tree.Reader, tree.Info, error) {
	if err := d.f.before("Open", name); err != nil {
		return nil, tree.Info{}, err
	}
	file, info, err := d.Dir.Open(name)
	if err != nil {
		return nil, info, err
	}
	d.f.open.Add(1)
	return observedFile{file, d.f, name}, info, nil
}

type observedFile struct {
	tree.Reader
	f    *fixture
	name string
}

func (r observedFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.f.before("ReadAt", r.name); err != nil {
		return 0, err
	}
	return r.Reader.ReadAt(p, offset)
}

func (r observedFile) Close() error {
	r.f.open.Add(-1)
	return r.Reader.Close()
}

func (f *fixture) search(ctx context.Context) (matches []copywork.Match, receipt copywork.Receipt, err error) {
	s, err := Open(f.volume, f.req, f.limits)
	if err != nil {
		return nil, receipt, err
	}
	f.out.Reset()
	err = s.Send(ctx, tree.Job{Receipt: &receipt}, &f.out)
	s.Close()
	if open := f.open.Load(); open != 0 {
		f.Errorf("%d files and directories are still open", open)
	}
	for line := range bytes.Lines(f.out.Bytes()) {
		var match copywork.Match
		testkit.Must(f, json.Unmarshal(line, &match))
		matches = append(matches, match)
	}
	return matches, receipt, err
}

// want checks the lines, each as "path:line" or for context "path-line", and the limits that were hit.
func (f *fixture) want(lines string, limits ...limit) copywork.Receipt {
	f.Helper()
	matches, receipt, err := f.search(f.Context())
	testkit.Must(f, err)
	var got []string
	for _, m := range matches {
		got = append(got, fmt.Sprint(m.Path, map[bool]string{false: ":", true: "-"}[m.Context], m.Line))
	}
	if strings.Join(got, " ") != lines || fmt.Sprintf("%q", receipt.Limits) != fmt.Sprintf("%q", limitNames(limits)) {
		f.Errorf("got %.300q and the limits %q, want %.300q and %q", strings.Join(got, " "), receipt.Limits, lines, limits)
	}
	return receipt
}

func limitNames(limits []limit) (names []string) {
	for _, l := range limits {
		names = append(names, string(l))
	}
	return names
}

// searchPlainly is the model of the search of one file. It does nothing for speed.
func searchPlainly(content string, search copywork.Search, maxLine int) (matches []copywork.Match, cut bool) {
	expression := search.Pattern
	if search.Fixed {
		expression = regexp.QuoteMeta(expression)
	}
	if search.IgnoreCase {
		expression = "(?i)" + expression
	}
	re := regexp.MustCompile(expression)
	var lines []copywork.Match
	var hits []int
	for text := range strings.Lines(content) {
		full := search.MaxCount > 0 && len(hits) == search.MaxCount
		if full && len(lines) > hits[len(hits)-1]+search.Context {
			break
		}
		m := copywork.Match{Path: "f", Line: int64(len(lines) + 1), Text: strings.TrimSuffix(text, "\n")}
		seen := strings.TrimSuffix(m.Text, "\r")
		if len(m.Text) > maxLine {
			end := maxLine
			for m.Text[end]&0xC0 == 0x80 {
				end--
			}
			m.Text = m.Text[:end]
			m.Cut = true
			seen = m.Text
			cut = true
		}
		if m.Line == 1 {
			seen = strings.TrimPrefix(seen, "\uFEFF")
		}
		m.Context = full || !re.MatchString(seen)
		if !m.Context {
			hits = append(hits, len(lines))
		}
		lines = append(lines, m)
	}
	for i, m := range lines {
		if slices.ContainsFunc(hits, func(hit int) bool { return max(hit-i, i-hit) <= search.Context }) {
			matches = append(matches, m)
		}
	}
	return matches, cut
}

func TestAgreesWithPlainSearch(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"\n", "\n", "\n", "\r\n", "\r\n", "foo", "foo", "FOO", "bar", "é", "É", "\u212A", "k", "\xff", "\uFEFF", ".", "@[`{",
	})
	padding := rapid.SampledFrom([]int{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, maxHeldLine, bufferSize - 6, bufferSize - 2})
	content := rapid.Custom(func(t *rapid.T) string {
		var text strings.Builder
		for range rapid.IntRange(0, 25).Draw(t, "pieces") {
			text.WriteString(strings.Repeat("-", padding.Draw(t, "padding")))
			text.WriteString(piece.Draw(t, "piece"))
		}
		return text.String()
	})
	f := newFixture(t, nil)
	for seed := range 400 {
		f.req.Search = rapid.Custom(func(t *rapid.T) copywork.Search {
			return copywork.Search{
				Pattern: rapid.SampledFrom([]string{
					"", "foo", "-foo", "^foo", "foo$", "^$", "foo|bar", "bar|.$", "(foo)?bar", "(foo){0,1}k", "é", "k", ".",
					`\x{FFFD}`, `foo\nfoo`, `foo\s`, "(?i:f)oo", "@\\[`{",
				}).Draw(t, "pattern"),
				Fixed:      rapid.IntRange(0, 5).Draw(t, "fixed") == 3,
				IgnoreCase: rapid.Bool().Draw(t, "ignore case"),
				Context:    rapid.IntRange(0, 3).Draw(t, "context"),
				MaxCount:   rapid.SampledFrom([]int{0, 0, 0, 1, 2}).Draw(t, "max count"),
			}
		}).Example(seed)
		f.limits.LineBytes = []int{4, 10, bufferSize - 1, bufferSize, 1 << 20, 1 << 20, 1 << 20}[seed%7]
		text := []string{"", "", "\uFEFF", "\uFEFFfoo"}[seed%4] + content.Example(seed)
		testkit.WriteFile(t, filepath.Join(f.root, "f"), text)
		got, receipt, err := f.search(t.Context())
		testkit.Must(t, err)
		want, cut := searchPlainly(text, f.req.Search, f.limits.LineBytes)
		withoutLimit, _ := searchPlainly(text, f.req.Search, len(text))
		reported := slices.Contains(receipt.Limits, string(limitLineBytes))
		if !slices.Equal(got, want) || reported && !cut || !reported && !slices.Equal(got, withoutLimit) {
			const message = "%+v in %q, cut at %d:\ngot  %#v %q\nwant %#v %v"
			report := fmt.Sprintf(message, f.req.Search, text, f.limits.LineBytes, got, receipt.Limits, want, cut)
			t.Fatal(regexp.MustCompile("-{20,}").ReplaceAllStringFunc(report, func(run string) string {
				return fmt.Sprintf("<%d>", len(run))
			}))
		}
	}
}

func TestALongLineIsReportedOnlyIfItMayMatch(t *testing.T) {
	f := newFixture(t, map[string]string{"minified": strings.Repeat("-", 2<<20) + "end\nneedle\n"})
	f.req.Search.Pattern = "need+le"
	f.want("minified:2")
	f.req.Search.Pattern = "end"
	f.want("", limitLineBytes)
}

func TestLiteralAcrossTwoBuffers(t *testing.T) {
	padding := strings.Repeat("-", bufferSize-2)
	f := newFixture(t, map[string]string{"long": padding + "needle" + padding, "short": padding[1:] + "\nneedle"})
	f.req.Search.Pattern = "needle"
	f.want("long:1 short:2")
}

func TestFilesComeInTheOrderOfAListing(t *testing.T) {
	files := map[string]string{}
	var want []string
	for dir := range 20 {
		for file := range 2 * batchItems {
			path := fmt.Sprintf("%02d/%02d", dir, file)
			if file%9 == 0 {
				path += "/inner"
			}
			files[path] = strings.Repeat("-", file%3*maxHeldLine) + "x"
			want = append(want, path+":1")
		}
	}
	f := newFixture(t, files)
	f.want(strings.Join(want, " "))
	f.req.Search.Limit = 100
	f.want(strings.Join(want[:100], " "), limitRequested)
}

func TestLimitsOnMatches(t *testing.T) {
	f := newFixture(t, map[string]string{"a": "x\n-\n-\n-\nx\n-\n", "b": "-\nx\n", "c": "-\n"})
	f.req.Search.Context = 1
	f.req.Search.Limit = 3
	f.want("a:1 a-2 a-4 a:5 a-6 b-1 b:2")
	f.req.Search.Limit = 2
	f.want("a:1 a-2 a-4 a:5 a-6", limitRequested)
	f.limits.Matches = 1
	f.want("a:1 a-2", limitMatches)
}

func TestLimitOnBytes(t *testing.T) {
	f := newFixture(t, map[string]string{"a/f": "x\n", "b/f": "x\nx\n", "c/f": strings.Repeat("-", 8<<20)})
	f.limits.Bytes = 4
	f.want("a/f:1 b/f:1", limitBytes)
	f.limits.Bytes = 2 << 20
	receipt := f.want("a/f:1 b/f:1 b/f:2", limitLineBytes, limitBytes)
	if receipt.Bytes > 3<<20 {
		t.Errorf("the search read %d bytes", receipt.Bytes)
	}
}

func TestLimitsOnTheTree(t *testing.T) {
	f := newFixture(t, map[string]string{"a/b/c": "x", "a/b/d": "x", "a/e": "x", "a/long-name": "x", "f": "x"})
	f.volume.Limits.Depth = 2
	f.volume.Limits.PathBytes = 8
	f.want("a/e:1 f:1", limitDepth, limitPathBytes)
	f.req.Selection.MaxDepth = 2
	f.volume.Limits.Entries = 3
	f.want("a/e:1", limitEntries)
	f.volume.Limits.Entries = 1 // The top directory alone has more.
	f.want("", limitEntries)
}

func TestDeepTreesBorrowFromTheBudgets(t *testing.T) {
	files := map[string]string{strings.Repeat("d/", ownLevels+1) + "f": "x"}
	for level := range 10 {
		for i := range unbudgetedNames {
			files[fmt.Sprintf("%s%0250d", strings.Repeat("d/", level), i)] = ""
		}
	}
	f := newFixture(t, files)
	for lacking, budget := range map[string]**tree.Budget{"memory": &tree.MemoryBudget, "open files": &tree.DescriptorBudget} {
		whole := *budget
		*budget = tree.NewBudget(0)
		_, _, err := f.search(t.Context())
		*budget = whole
		if !errors.Is(err, copywork.Busy) || !strings.Contains(err.Error(), lacking) {
			t.Errorf("with no %s to borrow: got %v", lacking, err)
		}
	}
	f.want(strings.Repeat("d/", ownLevels+1) + "f:1")
}

// typedDir tells the types of its names, as a guest's directory does.
type typedDir struct {
	tree.Dir
	path string
}

func (d typedDir) EachName(visit func(string, bool) bool) error {
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		if !visit(entry.Name(), entry.Type().IsRegular()) {
			break
		}
	}
	return err
}

func TestKnownTypesSaveLookups(t *testing.T) {
	for dirs, wantLookups := range map[int]int{maxOthers: maxOthers, maxOthers + 1: maxOthers + 2} {
		files := map[string]string{}
		var want []string
		for i := range dirs {
			files[fmt.Sprintf("top-%03d/f", i)] = "x"
			want = append(want, fmt.Sprintf("top-%03d/f:1", i))
		}
		files["top-file"] = "x"
		f := newFixture(t, files)
		f.volume.Root = typedDir{f.volume.Root, f.root}
		lookups := 0
		f.before = func(call, name string) error {
			if call == "Lstat" && strings.HasPrefix(name, "top") {
				lookups++
			}
			return nil
		}
		f.want(strings.Join(want, " ") + " top-file:1")
		if lookups != wantLookups {
			t.Errorf("%d directories and a file took %d lookups, want %d", dirs, lookups, wantLookups)
		}
	}
}

func TestTimeoutInterruptsASlowPattern(t *testing.T) {
	// Each line matches at its very end, which takes from many seconds to minutes to reach.
	for _, length := range []int{bufferSize - 10, 1_000_000} {
		f := newFixture(t, map[string]string{"f": strings.Repeat("a", length) + "c\n"})
		f.req.Search.Pattern = strings.Repeat("[ab]{1000}", 9) + "[cd]"
		f.limits.Timeout = 50 * time.Millisecond
		f.want("", limitTime)
	}
}

func TestLargeProgramIsRefused(t *testing.T) {
	f := newFixture(t, nil)
	f.req.Search.Pattern = strings.Repeat("a{1000}", 500)
	if _, _, err := f.search(t.Context()); !errors.Is(err, copywork.LimitExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestBinaryFilesLinksAndSpecialFilesArePassedOver(t *testing.T) {
	f := newFixture(t, map[string]string{
		"binary": "x\n\x00", "late": "x\n" + strings.Repeat("-\n", bufferSize) + "\x00\nx\n", "sparse": "x\n", "text": "x",
	})
	testkit.Must(t, os.Truncate(filepath.Join(f.root, "sparse"), 1<<40))
	testkit.Must(t, os.Symlink("text", filepath.Join(f.root, "link")))
	testkit.Must(t, syscall.Mkfifo(filepath.Join(f.root, "fifo"), 0o644))
	f.limits.Bytes = 1 << 20
	if receipt := f.want("late:1 text:1"); receipt.SkippedTotal != 0 {
		t.Errorf("skipped %v", receipt.Skipped)
	}
}

func TestFailingCalls(t *testing.T) {
	for _, call := range []string{"Lstat", "OpenDir", "Open", "ReadAt"} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, map[string]string{"a": "x", "b/b": "x", "c": "x"})
			failWith := func(err error) {
				f.before = func(c, name string) error {
					if c == call && name == "b" {
						return err
					}
					return nil
				}
			}
			failWith(fs.ErrNotExist)
			if receipt := f.want("a:1 c:1"); receipt.SkippedTotal != 0 {
				t.Errorf("an entry that vanished was skipped: %v", receipt.Skipped)
			}
			failWith(tree.ErrMount)
			if skips := f.want("a:1 c:1").Skipped; len(skips) != 1 || skips[0].Reason != copywork.MountBoundary {
				t.Errorf("skipped %v, want the mount", skips)
			}
			failWith(syscall.EMFILE)
			if _, _, err := f.search(t.Context()); !errors.Is(err, syscall.EMFILE) {
				t.Errorf("got %v, want the shortage", err)
			}
		})
	}
}

func TestMatchesAreSentWhileTheSearchGoesOn(t *testing.T) {
	f := newFixture(t, map[string]string{"a/f": "x", "b/slow": "x"})
	sent := make(chan struct{})
	noteSent := sync.OnceFunc(func() { close(sent) })
	f.out.onFlush = func(data []byte) error {
		if len(data) > 0 {
			noteSent()
		}
		return nil
	}
	f.before = func(call, name string) error {
		if call == "ReadAt" && name == "slow" {
			<-sent
		}
		return nil
	}
	f.want("a/f:1 b/slow:1")
}

func TestCancellationIsNoSuccess(t *testing.T) {
	f := newFixture(t, map[string]string{"a": "x", "b": "x", "c": "x"})
	ctx, cancel := context.WithCancel(t.Context())
	f.before = func(call, _ string) error {
		if call == "ReadAt" {
			cancel()
		}
		return nil
	}
	if _, _, err := f.search(ctx); !errors.Is(err, copywork.Canceled) {
		t.Errorf("got %v", err)
	}
}
