package copywork

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// requester has asked the fence for something.
type requester struct {
	inside atomic.Bool
	leave  func() // also while it is still waiting
}

// ask takes "r SANDBOX PATH" or "w SANDBOX PATH...", and returns once the requester
// is inside or is known to wait.
func ask(t *testing.T, f *Fence, request string) *requester {
	words := strings.Fields(request)
	var paths []Path
	for _, word := range words[2:] {
		paths = append(paths, mustPath(t, word))
	}
	ctx, cancel := context.WithCancel(t.Context())
	c := &requester{leave: func() { cancel(); synctest.Wait() }}
	go func() {
		begin := func() (func(), error) { return f.BeginWrite(ctx, words[1], paths...) }
		if words[0] == "r" {
			begin = func() (func(), error) { return f.BeginRead(ctx, words[1], paths[0]) }
		}
		end, err := begin()
		if err == nil {
			c.inside.Store(true)
			<-ctx.Done()
			end()
		} else if !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	}()
	synctest.Wait()
	return c
}

func TestFenceAdmitsOneWriterOnAPathAndAllBelow(t *testing.T) {
	for pair, waits := range map[[2]string]bool{
		{"w box /a", "w box /a"}: true, {"w box /a", "w box /a/b"}: true, {"w box /a/b", "w box /"}: true,
		{"w box /a", "r box /a/b"}: true, {"r box /a", "w box /a/b"}: true, {"w box /x /a", "w box /y /a"}: true,
		{"r box /a", "r box /a"}: false, {"w box /a", "w box /ab"}: false, {"w box /a", "w other /a"}: false,
	} {
		synctest.Test(t, func(t *testing.T) {
			var f Fence
			first, second := ask(t, &f, pair[0]), ask(t, &f, pair[1])
			if !first.inside.Load() || second.inside.Load() == waits {
				t.Errorf("%q: the second should wait: %v", pair, waits)
			}
			first.leave()
			if !second.inside.Load() {
				t.Errorf("%q: the second is kept out by nobody", pair)
			}
			second.leave()
			if len(f.locks) > 0 {
				t.Errorf("%q: the fence still holds %v", pair, f.locks)
			}
		})
	}
}

func TestReadersDoNotOvertakeAWaitingWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f Fence
		reader, writer, late := ask(t, &f, "r box /a"), ask(t, &f, "w box /a"), ask(t, &f, "r box /a")
		reader.leave()
		if !writer.inside.Load() || late.inside.Load() {
			t.Error("the writer was not next")
		}
	})
}

func TestGivingUpLetsNobodyPastTheHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f Fence
		holder, quitter, last := ask(t, &f, "w box /a"), ask(t, &f, "w box /a"), ask(t, &f, "w box /a")
		quitter.leave()
		if quitter.inside.Load() || last.inside.Load() {
			t.Error("two writers are inside")
		}
		holder.leave()
		if !last.inside.Load() {
			t.Error("the request that was given up still blocks")
		}
	})
}
