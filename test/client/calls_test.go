package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// callFixture is a folder in the sandbox and a local folder with the same layout, for one call.
type callFixture struct {
	t      *testing.T
	client *client.Client
	// direct reaches the hub without a proxy. It prepares what a call needs.
	direct       *client.Client
	guest, local string
	guestPath    string
	output       bytes.Buffer
}

var callFixtures atomic.Int64

// newCallFixture gives every option something to act on. The source has two kinds of file to select from, a FIFO to
// skip and a link that leads outside. The destination has a file that the source lacks. Git would ignore one file
// in the source, and one beside it.
func newCallFixture(t *testing.T, r *rig.Rig, c *client.Client) *callFixture {
	name := fmt.Sprint("scene-", callFixtures.Add(1))
	s := &callFixture{
		t:         t,
		client:    c,
		direct:    c,
		guest:     filepath.Join(r.Box, name),
		local:     r.Path(name),
		guestPath: "/" + name,
	}
	for _, root := range []string{s.guest, s.local} {
		treetest.Plant(t, root, "src/a.log=A", "src/b.txt=B", "src/outside->/absent", "dst/extra.txt=E", "ignored.txt=I",
			".gitignore=ignored.txt", "src/.git=G")
		testkit.Must(t, unix.Mkfifo(root+"/src/fifo", 0o644))
	}
	return s
}

func (s *callFixture) at(rel string) client.Remote {
	return client.Remote{Sandbox: "box", Path: s.guestPath + "/" + rel}
}

// detachedCopy returns the id of a detached copy of the guest's source.
func (s *callFixture) detachedCopy() string {
	r, err := s.direct.CopyOut(s.t.Context(), s.at("src/."), "", client.Options{Detach: true})
	testkit.Must(s.t, err)
	return r.ID
}

type call func(context.Context, *callFixture, client.Options) (copywork.Receipt, error)

// firstRound ends a watched sync after its first round.
type firstRound struct{ receipt copywork.Receipt }

var errEnough = errors.New("one round is enough")

func (f *firstRound) report(r copywork.Receipt, err error) error {
	f.receipt = r
	return cmp.Or(err, errEnough)
}

func (f *firstRound) result(err error) (copywork.Receipt, error) {
	if errors.Is(err, errEnough) {
		err = nil
	}
	return f.receipt, err
}

// calls has every method of the client that takes Options.
var calls = map[string]call{
	"CopyIn": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.CopyIn(ctx, []string{s.local + "/src/."}, s.at("dst"), o)
	},
	"Stage": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.Stage(ctx, []string{s.local + "/src"}, s.at("dst"), o)
	},
	"WriteFile": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.WriteFile(ctx, s.at("dst/new"), strings.NewReader("new"), o)
	},
	"WriteArchive": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.WriteArchive(ctx, s.at("dst"), bytes.NewReader(archiveWithFIFO(s.t)), o)
	},
	"CopyOut": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.CopyOut(ctx, s.at("src/."), s.local+"/dst", o)
	},
	"CopyBetween": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.CopyBetween(ctx, s.at("src/."), s.at("dst"), o)
	},
	"Collect": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.Collect(ctx, s.at("src"), s.local+"/dst", o)
	},
	"ReadFile": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.ReadFile(ctx, s.at("src/b.txt"), &s.output, o)
	},
	"ReadArchive": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.ReadArchive(ctx, s.at("src"), &s.output, o)
	},
	"Fetch": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.Fetch(ctx, s.detachedCopy(), s.local+"/dst", o)
	},
	"FetchTo": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.FetchTo(ctx, s.detachedCopy(), &s.output, o)
	},
	"SyncIn": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.SyncIn(ctx, s.local+"/src", s.at("dst"), o)
	},
	"SyncOut": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.SyncOut(ctx, s.at("src"), s.local+"/dst", o)
	},
	"WatchSyncIn": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		var first firstRound
		return first.result(s.client.WatchSyncIn(ctx, s.local+"/src", s.at("dst"), o, first.report))
	},
	"WatchSyncOut": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		var first firstRound
		return first.result(s.client.WatchSyncOut(ctx, s.at("src"), s.local+"/dst", o, first.report))
	},
	"List": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.List(ctx, s.at(""), o, func(e copywork.Entry) error {
			_, err := io.WriteString(&s.output, e.Path+"\n")
			return err
		})
	},
	"Remove": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		if o.Recursive {
			return s.client.Remove(ctx, s.at("src"), o)
		}
		return s.client.Remove(ctx, s.at("src/b.txt"), o)
	},
	"Mkdir": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.Mkdir(ctx, s.at("new"), o)
	},
	"Move": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.Move(ctx, s.at("src"), s.at("new/parent/moved").Path, o)
	},
	// A folder sandbox runs no command, so here an accepted Exec ends with the agent's refusal.
	"Exec": func(ctx context.Context, s *callFixture, o client.Options) (copywork.Receipt, error) {
		return s.client.Exec(ctx, s.at(""), client.Command{Args: []string{"true"}}, o)
	},
}
