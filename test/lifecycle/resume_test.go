package lifecycle

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

const mib = 1 << 20

// payload is a file of noise, both on the client's disk and in a sandbox.
type payload struct {
	*fixture
	box    box
	size   int64
	digest string
}

func (s *fixture) newPayload(t *testing.T, size int64) payload {
	p := payload{fixture: s, box: s.newBox(), size: size}
	f, err := os.Create(s.Path("payload"))
	testkit.Must(t, err)
	defer f.Close()
	sum := sha256.New()
	_, err = io.CopyN(io.MultiWriter(f, sum), testkit.Noise(2), size)
	testkit.Must(t, err)
	testkit.Must(t, os.Link(f.Name(), filepath.Join(p.box.dir, "payload")))
	p.digest = fmt.Sprintf("%x", sum.Sum(nil))
	return p
}

// copy starts a copy over an existing file, and returns that file's path.
func (p payload) copy(t *testing.T, direction copywork.Kind) (*call, string) {
	opts := client.Options{NoFsync: true}
	if direction == copywork.KindIn {
		files{"copy": "old"}.write(t, p.box.dir)
		return begin(func() (copywork.Receipt, error) {
			return p.client.CopyIn(t.Context(), []string{p.Path("payload")}, p.box.at("/copy"), opts)
		}), filepath.Join(p.box.dir, "copy")
	}
	files{"copy": "old"}.write(t, p.Dir)
	return begin(func() (copywork.Receipt, error) {
		return p.client.CopyOut(t.Context(), p.box.at("/payload"), p.Path("copy"), opts)
	}), p.Path("copy")
}

func (p payload) requireCopied(t *testing.T, c *call, path string) {
	t.Helper()
	<-c.done // a gibibyte may take longer than the patience for one condition
	if r := c.succeeds(t); r.SHA256 != p.digest || r.Bytes != p.size || testkit.Digest(t, path) != p.digest {
		t.Errorf("the copy differs; its receipt is %+v", r)
	}
}

// onEveryHop runs try for both directions on both hops.
func (s *fixture) onEveryHop(t *testing.T, try func(*testing.T, copywork.Kind, *proxy.Proxy)) {
	for _, direction := range []copywork.Kind{copywork.KindIn, copywork.KindOut} {
		t.Run(string(direction)+"/api", func(t *testing.T) { try(t, direction, s.api) })
		t.Run(string(direction)+"/link", func(t *testing.T) { try(t, direction, s.link) })
	}
}

// silence is a hop that goes silent once some more bytes have passed.
type silence struct {
	hop   *proxy.Proxy
	begun chan func() // gives the function that ends it
}

func blackholeAfter(hop *proxy.Proxy, n int64) silence {
	s := silence{hop, make(chan func(), 1)}
	hop.After(n, func() { s.begun <- hop.Blackhole() })
	return s
}

// await waits for as long as bytes keep passing.
func (s silence) await(t *testing.T) {
	t.Helper()
	for len(s.begun) == 0 {
		before := s.hop.Bytes()
		testkit.Eventually(
			t,
			"another mebibyte passes the proxy",
			func() bool { return s.hop.Bytes() > before+mib || len(s.begun) > 0 },
		)
	}
}

// A cut loses what is in flight, however small the file. If the receiver is short of processor time, that is all that
// its socket and its HTTP/2 window can hold. So the quick form puts its cuts close together, and allows for one such
// loss, which is still only half of what starting over would cost.
func TestTwentyCuts(t *testing.T) { twentyCuts(t, 96*mib, 64*mib, 128<<10, 32*mib) }

// twentyCuts cuts a hop after first bytes and then after each spacing, and allows maxExtra bytes to be sent again.
func twentyCuts(t *testing.T, size, first, spacing, maxExtra int64) {
	t.Parallel()
	p := start(t, settings{}).newPayload(t, size)
	p.onEveryHop(t, func(t *testing.T, direction copywork.Kind, hop *proxy.Proxy) {
		var cuts atomic.Int64
		for i := range int64(20) {
			hop.After(first+i*spacing, func() { hop.Cut(); cuts.Add(1) })
		}
		before := hop.Bytes()
		c, path := p.copy(t, direction)
		p.requireCopied(t, c, path)
		extra := hop.Bytes() - before - size
		t.Logf("%.1f %% more than the file passed the proxy", 100*float64(extra)/float64(size))
		if cuts.Load() != 20 || extra >= maxExtra {
			t.Errorf("%d cuts cost %d bytes, want 20 cuts and under %d bytes", cuts.Load(), extra, maxExtra)
		}
	})
}

func TestRestartInMidCopy(t *testing.T) { restartInMidCopy(t, 24*mib) }

func restartInMidCopy(t *testing.T, size int64) {
	t.Parallel()
	p := start(t, settings{}).newPayload(t, size)
	for name, restart := range map[string]func(){
		"kill the hub": p.KillAndRestartHub, "kill the agent": p.Agent.KillAndRestart,
		"stop both": func() { p.Agent.Stop().OK(); p.RestartHub(); p.Agent.Start() },
	} {
		for direction, hop := range map[copywork.Kind]*proxy.Proxy{copywork.KindIn: p.api, copywork.KindOut: p.link} {
			t.Run(name+"/"+string(direction), func(t *testing.T) {
				silent := blackholeAfter(hop, size/2)
				c, path := p.copy(t, direction)
				silent.await(t)
				if testkit.ReadFile(t, path) != "old" {
					t.Error("the old file did not wait for the whole of the new one")
				}
				restart()
				hop.Cut()
				p.requireCopied(t, c, path)
			})
		}
	}
}

func TestFailedDownloadKeepsTheOldFile(t *testing.T) {
	t.Parallel()
	p := start(t, settings{}).newPayload(t, 16*mib)
	silent := blackholeAfter(p.link, 8*mib)
	c, _ := p.copy(t, copywork.KindOut)
	silent.await(t)
	testkit.Eventually(t, "the client has part of it", func() bool { return p.api.Bytes() > 4*mib })
	p.Agent.Kill()
	p.api.Cut()
	testkit.Must(t, os.Remove(filepath.Join(p.box.dir, "payload")))
	testkit.Must(t, os.Remove(p.Path("payload")))
	p.Agent.Start()
	if r, err := c.wait(t); err == nil || r.Error.Code != copywork.NotFound {
		t.Errorf("the copy ended with %v", err)
	}
	requireFiles(t, p.Dir, files{"copy": "old"})
}

func TestPipeCannotBeRewound(t *testing.T) {
	t.Parallel()
	p := start(t, settings{}).newPayload(t, 16*mib)
	t.Run("out", func(t *testing.T) {
		silent := blackholeAfter(p.link, 8*mib)
		toPipe := rig.Launch(t, p.command("cp", p.box.at("/payload").String(), "-"))
		silent.await(t)
		testkit.Eventually(t, "the pipe has bytes", func() bool { return toPipe.Stdout() != "" })
		p.Agent.KillAndRestart()
		result := toPipe.Wait().Fails(75, copywork.SourceChanged, "a pipe cannot be rewound")
		if whole := p.Sluice("cp", p.box.at("/payload").String(), "-").OK(); !strings.HasPrefix(whole.Stdout, result.Stdout) {
			t.Error("the pipe got bytes of two attempts")
		}
	})
	t.Run("in", func(t *testing.T) {
		b, silent := p.newBox(), blackholeAfter(p.api, 40*mib)
		c := begin(func() (copywork.Receipt, error) {
			return p.client.WriteFile(t.Context(), b.at("/f"), io.LimitReader(testkit.Noise(3), 64*mib), client.Options{})
		})
		silent.await(t)
		p.Hub.Kill()
		testkit.Must(t, os.RemoveAll(filepath.Join(p.HubDir, "spool"))) // as a power cut may
		p.StartHub()
		p.api.Cut()
		if _, err := c.wait(t); err == nil || !strings.Contains(err.Error(), "a pipe cannot be rewound") {
			t.Errorf("the copy ended with %v", err)
		}
		requireFiles(t, b.dir, files{})
	})
}

const shortStall = 2 * time.Second

// A writer's connection goes silent, the writer comes back on another, and only
// then do the bytes of the first arrive.
func TestBlackholedUploadIsEvicted(t *testing.T) {
	t.Parallel()
	p := start(t, settings{}).newPayload(t, 24*mib)
	cfg := p.Config // only the client is impatient, so that the hub still holds the old connection
	cfg.URL, cfg.NoProgress = "https://"+p.api.Addr, client.Duration(shortStall)
	p.client = p.Client(cfg)
	first := blackholeAfter(p.api, 2*mib)
	p.api.After(4*mib, func() { (<-first.begun)() })
	c, path := p.copy(t, copywork.KindIn)
	p.requireCopied(t, c, path)
}

// slowly discards bytes, but first waits out pause for each of a number of writes.
type slowly struct {
	pause  time.Duration
	pauses int
}

func (s *slowly) Write(p []byte) (int, error) {
	if s.pauses--; s.pauses >= 0 {
		time.Sleep(s.pause)
	}
	return len(p), nil
}

// These are about the passing of time, so they sleep; a slower machine only makes
// them harder.
func TestSlowPeersOutlastEveryTimeout(t *testing.T) {
	t.Parallel()
	const shortStall = 8 * time.Second // which heartbeats must beat, on a busy machine too
	p := start(t, settings{noProgress: shortStall}).newPayload(t, 32*mib)
	content := testkit.ReadFile(t, p.Path("payload"))
	// With CompressAlways the read is a durable copy, and otherwise it is live.
	downloads := map[*io.PipeReader]*call{}
	for _, compress := range []copywork.Compression{copywork.CompressAlways, copywork.CompressNever} {
		paused, pipe := io.Pipe()
		defer paused.Close()
		downloads[paused] = begin(func() (copywork.Receipt, error) {
			defer pipe.Close()
			return p.client.ReadFile(t.Context(), p.box.at("/payload"), pipe, client.Options{Compress: compress})
		})
	}
	uploads := map[string]*call{}
	for name, pace := range map[string]*slowly{"steady": {pause: shortStall / 10, pauses: 30},
		"paused": {pause: 2 * shortStall, pauses: 1}} {
		source := io.TeeReader(strings.NewReader(content[:mib]), pace)
		if name == "paused" { // once the upload is under way
			source = io.MultiReader(
				strings.NewReader(content[:mib/2]),
				io.TeeReader(strings.NewReader(content[mib/2:mib]), pace),
			)
		}
		uploads[name] = begin(func() (copywork.Receipt, error) {
			return p.client.WriteFile(t.Context(), p.box.at("/"+name), source, client.Options{})
		})
	}
	p.Hub.AwaitLog(`"kind":"out"`) // the work has ended, and its output's time runs
	time.Sleep(3 * shortStall)
	for paused, download := range downloads {
		got, _ := io.ReadAll(paused) // the download has any error
		if download.succeeds(t); string(got) != content {
			t.Errorf("the reader that paused got %d bytes", len(got))
		}
	}
	for name, upload := range uploads {
		if upload.succeeds(t); testkit.ReadFile(t, filepath.Join(p.box.dir, name)) != content[:mib] {
			t.Errorf("the %s upload differs", name)
		}
	}
}

func TestWorkOfAKilledClientIsCanceled(t *testing.T) {
	t.Parallel()
	p := start(t, settings{noProgress: shortStall}).newPayload(t, 16*mib)
	b, silent := p.newBox(), blackholeAfter(p.api, 4*mib)
	upload := rig.Launch(t, p.command("cp", "payload", b.at("/f").String()))
	silent.await(t)
	upload.Kill()
	// An unread output goes too.
	p.Sluice("cp", "--detach", "--keep", "1s", p.box.at("/payload").String()).OK()
	testkit.Eventually(
		t,
		"the spool is empty",
		func() bool { return len(readFiles(t, filepath.Join(p.HubDir, "spool"))) == 0 },
	)
	for r, err := range p.client.Works(t.Context()) {
		if testkit.Must(t, err); r.Kind == copywork.KindIn && r.State != copywork.StateCanceled {
			t.Errorf("the upload is %s", r.State)
		}
	}
	requireFiles(t, b.dir, files{})
}
