package lifecycle

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// actor is one client of a storm. It has a folder of its own in a sandbox, and a
// model of what each acknowledgement says must be there.
type actor struct {
	t      *testing.T
	client *client.Client
	random *rand.Rand
	box    box
	home   string
	local  string

	model  files
	serial int
	staged []string // the ids of detached work
}

// act does one operation, and fails if its result disagrees with the model.
func (a *actor) act(ctx context.Context) error {
	a.serial++
	acts := []func(context.Context) error{
		a.put,
		a.put,
		a.deliver,
		a.putTree,
		a.move,
		a.remove,
		a.read,
		a.readAll,
		a.contend,
	}
	return acts[a.random.IntN(len(acts))](ctx)
}

// content is never the same twice, and ends in its own digest. One in four is too
// large to ride with its work.
func (a *actor) content() string {
	size := a.random.IntN(4 << 10)
	if a.random.IntN(4) == 0 {
		size = 64<<10 + a.random.IntN(512<<10)
	}
	body := fmt.Sprintln(a.home, a.serial) + testkit.NoiseString(byte(a.serial), size)
	sum := sha256.Sum256([]byte(body))
	return body + string(sum[:])
}

func whole(content string) bool {
	cut := max(len(content)-sha256.Size, 0)
	sum := sha256.Sum256([]byte(content[:cut]))
	return content[cut:] == string(sum[:])
}

func (a *actor) at(path string) client.Remote { return a.box.at("/" + a.home + "/" + path) }
func (a *actor) anyName() string              { return fmt.Sprint("f", a.random.IntN(4)) }

// persist repeats a call that found no hub, as a caller who gets exit 75 would.
// Every other failure counts.
func persist(ctx context.Context, do func() (copywork.Receipt, error)) (copywork.Receipt, error) {
	for {
		r, err := do()
		if !errors.Is(err, copywork.HubUnreachable) || r.ID != "" || ctx.Err() != nil {
			return r, err
		}
	}
}

// change makes a change under an idempotency key. A detached one is not waited for:
// the operations after it show whether it kept its place.
func (a *actor) change(ctx context.Context, detach bool, do func(client.Options) (copywork.Receipt, error)) error {
	r, err := persist(ctx, func() (copywork.Receipt, error) {
		return do(client.Options{ID: fmt.Sprint(a.home, "-", a.serial), Detach: detach})
	})
	if r.State == copywork.StateStaged {
		a.staged = append(a.staged, r.ID)
	}
	return err
}

func (a *actor) write(ctx context.Context, to client.Remote, content string, detach bool) error {
	return a.change(ctx, detach, func(opts client.Options) (copywork.Receipt, error) {
		return a.client.WriteFile(ctx, to, strings.NewReader(content), opts)
	})
}

func (a *actor) put(ctx context.Context) error {
	name := a.anyName()
	a.model[name] = a.content()
	return a.write(ctx, a.at(name), a.model[name], a.random.IntN(2) == 0)
}

// deliver has the guest take a file away once it is there. A repeat would bring it back.
func (a *actor) deliver(ctx context.Context) error {
	name := fmt.Sprint("inbox/", a.serial)
	if err := a.write(ctx, a.at(name), a.content(), false); err != nil {
		return err
	}
	return os.Remove(filepath.Join(a.box.dir, a.home, name))
}

func (a *actor) putTree(ctx context.Context) error {
	tree := files{a.anyName(): a.content(), "sub/" + a.anyName(): a.content()}
	source := filepath.Join(a.local, "source")
	if err := os.RemoveAll(source); err != nil {
		return err
	}
	tree.write(a.t, source)
	replace := a.random.IntN(2) == 0
	maps.DeleteFunc(a.model, func(path, _ string) bool { return replace && strings.HasPrefix(path, "tree/") })
	maps.Copy(a.model, tree.under("tree"))
	return a.change(ctx, a.random.IntN(2) == 0, func(opts client.Options) (copywork.Receipt, error) {
		opts.Replace = replace
		return a.client.CopyIn(ctx, []string{source + "/."}, a.at("tree"), opts)
	})
}

func (a *actor) move(ctx context.Context) error {
	from, to := a.anyName(), a.anyName()
	if a.model[from] == "" || from == to {
		return a.put(ctx)
	}
	a.model[to] = a.model[from]
	delete(a.model, from)
	return a.change(ctx, false, func(opts client.Options) (copywork.Receipt, error) {
		return a.client.Move(ctx, a.at(from), a.at(to).Path, opts)
	})
}

func (a *actor) remove(ctx context.Context) error {
	name := a.anyName()
	if a.model[name] == "" {
		return a.put(ctx)
	}
	delete(a.model, name)
	return a.change(
		ctx,
		false,
		func(opts client.Options) (copywork.Receipt, error) { return a.client.Remove(ctx, a.at(name), opts) },
	)
}

func (a *actor) fetch(ctx context.Context, from client.Remote) (files, error) {
	into := filepath.Join(a.local, "fetched")
	if err := os.RemoveAll(into); err != nil {
		return nil, err
	}
	_, err := persist(ctx, func() (copywork.Receipt, error) {
		return a.client.CopyOut(ctx, from, into+"/", client.Options{NoFsync: true})
	})
	return readFiles(a.t, into), err
}

func (a *actor) expect(ctx context.Context, path string, want files) error {
	got, err := a.fetch(ctx, a.at(path))
	if err == nil && !maps.Equal(got, want) {
		err = fmt.Errorf("a change was lost, repeated or reordered: %s has%v\nwant%v", a.at(path), got, want)
	}
	return err
}

func (a *actor) read(ctx context.Context) error {
	name := a.anyName()
	if a.model[name] == "" {
		return a.put(ctx)
	}
	return a.expect(ctx, name, files{name: a.model[name]})
}

func (a *actor) readAll(ctx context.Context) error { return a.expect(ctx, ".", a.model) }

// contend writes or reads the one file that all actors of a sandbox share.
func (a *actor) contend(ctx context.Context) error {
	if a.random.IntN(2) == 0 {
		return a.write(ctx, a.box.at("/shared"), a.content(), false)
	}
	got, err := a.fetch(ctx, a.box.at("/shared"))
	if err == nil && !whole(got["shared"]) {
		err = fmt.Errorf("a torn file was delivered:%v", got)
	}
	return err
}

// settle waits for the actor's detached work, all of which must get done.
func (a *actor) settle(ctx context.Context) error {
	for _, id := range a.staged {
		if _, err := persist(ctx, func() (copywork.Receipt, error) { return a.client.Wait(ctx, id) }); err != nil {
			return fmt.Errorf("the staged work %s was lost: %w", id, err)
		}
	}
	a.staged = nil
	return nil
}
