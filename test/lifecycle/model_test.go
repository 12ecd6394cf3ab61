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
	"slices"
	"strings"
	"syscall"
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
	counts *testkit.Tally
	acts   []act
	box    box
	home   string
	local  string

	model  files
	serial int
	keys   int      // how many idempotency keys have been used
	staged []string // the ids of detached work
}

// act is one operation of an actor. It fails if its result disagrees with the model.
type act func(context.Context) error

// fileActs returns the operations that need no container. A write is twice as likely as any other.
func (a *actor) fileActs() []act {
	return []act{a.put, a.put, a.deliver, a.putTree, a.placeBundle, a.move, a.remove, a.read, a.readAll, a.contend}
}

func (a *actor) act(ctx context.Context) error {
	a.serial++
	return a.acts[a.random.IntN(len(a.acts))](ctx)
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

// isResourceError reports whether err names an error that a storm injects. SQLite has its own words for those.
func isResourceError(err error) bool {
	if err == nil {
		return false
	}
	names := func(errno syscall.Errno) bool { return strings.Contains(err.Error(), errno.Error()) }
	return slices.ContainsFunc(transientErrors, names) || namesSQLiteError(err.Error(), syscall.ENOSPC)
}

// persist repeats a call that found no hub, as a caller who gets exit 75 would. It also repeats a call that the hub
// refused because a system call had failed. Every other failure counts.
func (a *actor) persist(ctx context.Context, do func() (copywork.Receipt, error)) (copywork.Receipt, error) {
	for {
		r, err := do()
		switch {
		case ctx.Err() != nil:
			return r, err
		case errors.Is(err, copywork.HubUnreachable) && r.ID == "":
		case isResourceError(err) && !r.State.Ended():
			a.counts.Add("calls refused with a resource error, and repeated")
		default:
			return r, err
		}
	}
}

// submit makes a work under an idempotency key. If a resource error has failed the work before it was acknowledged,
// nothing may have changed, and the actor starts over with a new key.
func (a *actor) submit(ctx context.Context, do func(id string) (copywork.Receipt, error)) (copywork.Receipt, error) {
	for {
		a.keys++
		id := fmt.Sprint(a.home, "-", a.keys)
		r, err := a.persist(ctx, func() (copywork.Receipt, error) { return do(id) })
		if !isResourceError(err) || ctx.Err() != nil {
			return r, err
		}
		a.counts.Add("works failed by a resource error before they were acknowledged")
	}
}

// change makes a change. A detached one is not waited for: the operations after it show whether it kept its place.
func (a *actor) change(ctx context.Context, detach bool, do func(client.Options) (copywork.Receipt, error)) error {
	r, err := a.submit(ctx, func(id string) (copywork.Receipt, error) {
		return do(client.Options{ID: id, Detach: detach})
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

// newTree writes a local tree, and records in the model that it is merged into "tree", or else replaces that.
func (a *actor) newTree() (source string, replace bool) {
	tree := files{a.anyName(): a.content(), "sub/" + a.anyName(): a.content()}
	source = filepath.Join(a.local, "source")
	testkit.Must(a.t, os.RemoveAll(source))
	tree.write(a.t, source)
	replace = a.random.IntN(2) == 0
	maps.DeleteFunc(a.model, func(path, _ string) bool { return replace && strings.HasPrefix(path, "tree/") })
	maps.Copy(a.model, tree.under("tree"))
	return source, replace
}

func (a *actor) putTree(ctx context.Context) error {
	source, replace := a.newTree()
	return a.change(ctx, a.random.IntN(2) == 0, func(opts client.Options) (copywork.Receipt, error) {
		opts.Replace = replace
		return a.client.CopyIn(ctx, []string{source + "/."}, a.at("tree"), opts)
	})
}

// placeBundle sends a tree as a bundle. It removes the bundle as soon as the placement is acknowledged.
func (a *actor) placeBundle(ctx context.Context) error {
	source, replace := a.newTree()
	bundle, err := a.submit(ctx, func(id string) (copywork.Receipt, error) {
		return a.client.CreateBundle(ctx, source, client.BundleOptions{ID: id})
	})
	if err != nil {
		return fmt.Errorf("cannot create a bundle: %w", err)
	}
	err = a.change(ctx, a.random.IntN(2) == 0, func(opts client.Options) (copywork.Receipt, error) {
		place := client.PlaceOptions{ID: opts.ID, Detach: opts.Detach, Replace: replace}
		receipts, err := a.client.PlaceBundle(ctx, bundle.ID, []client.Remote{a.at("tree")}, place)
		if len(receipts) == 0 {
			return copywork.Receipt{}, err
		}
		return receipts[0], err
	})
	if err != nil {
		return fmt.Errorf("cannot place the bundle %s: %w", bundle.ID, err)
	}
	a.counts.Add("bundles placed")
	_, err = a.persist(ctx, func() (copywork.Receipt, error) {
		_, err := a.client.RemoveBundle(ctx, bundle.ID)
		return copywork.Receipt{}, err
	})
	if errors.Is(err, copywork.NotFound) {
		return nil // The reply to an earlier removal was lost.
	}
	return err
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
	_, err := a.submit(ctx, func(string) (copywork.Receipt, error) {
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
		if _, err := a.persist(ctx, func() (copywork.Receipt, error) { return a.client.Wait(ctx, id) }); err != nil {
			return fmt.Errorf("the staged work %s was lost: %w", id, err)
		}
	}
	a.staged = nil
	return nil
}
