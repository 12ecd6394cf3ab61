// This program uses the Go client as the first release has it. It stands for the programs of
// users, so a change that it needs in order to compile or to print output.txt is a break.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log"
	"os"
	"strings"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

var (
	ctx  = context.Background()
	none client.Options
)

func main() {
	log.SetFlags(log.Lshortfile)
	c := must(client.New(must(client.LoadConfig(""))))
	defer c.Close()
	streams(c)
	trees(c)
	edits(c)
	failures(c)
	administration(c)
}

func must[T any](value T, err error) T {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
	return value
}

func collect[T any](items iter.Seq2[T, error]) (all []T) {
	for item, err := range items {
		all = append(all, must(item, err))
	}
	return all
}

func box(path string) client.Remote { return client.Remote{Sandbox: "box", Path: path} }

func show(call string, r copywork.Receipt) {
	fmt.Printf("%s: %s, %d files, %d bytes, %d deleted\n", call, r.State, r.Files, r.Bytes, r.Deleted)
}

func streams(c *client.Client) {
	mode := fs.FileMode(0o750)
	large := strings.Repeat("0123456789", 30_000)
	var done int64
	opts := client.Options{Mode: &mode, ID: "first", Progress: func(bytes, _ int64) { done = bytes }}
	show("WriteFile", must(c.WriteFile(ctx, box("/outputs/large"), strings.NewReader(large), opts)))
	show("WriteFile", must(c.WriteFile(ctx, box("/outputs/sub/small.txt"), strings.NewReader("small"), none)))
	entry := must(c.Stat(ctx, box("/outputs/large")))
	fmt.Println("Stat:", entry.Type, entry.Mode, entry.Size, "progress:", done)

	var file, archive, fetched bytes.Buffer
	show("ReadFile", must(c.ReadFile(ctx, box("/outputs/large"), &file, none)))
	show("ReadArchive", must(c.ReadArchive(ctx, box("/outputs/."), &archive, client.Options{Include: []string{"sub"}})))
	show("WriteArchive", must(c.WriteArchive(ctx, box("/unpacked"), &archive,
		client.Options{Replace: true, Strict: true})))
	kept := must(c.CopyOut(ctx, box("/outputs/large"), "", client.Options{Detach: true, Keep: time.Minute}))
	show("Wait", must(c.Wait(ctx, kept.ID)))
	show("FetchTo", must(c.FetchTo(ctx, kept.ID, &fetched, none)))
	show("Fetch", must(c.Fetch(ctx, kept.ID, "fetched", none)))
	fmt.Println("the bytes came back:", file.String() == large, fetched.String() == large,
		string(must(os.ReadFile("fetched"))) == large)
}

func trees(c *client.Client) {
	show("Collect", must(c.Collect(ctx, box(""), "results", none)))
	show("CopyIn", must(c.CopyIn(ctx, []string{"results"}, box("/work"),
		client.Options{Compress: copywork.CompressAlways})))
	show("CopyOut", must(c.CopyOut(ctx, box("/work"), "some", client.Options{Exclude: []string{"large"}})))
	show("Stage", must(c.Stage(ctx, []string{"fetched", "some"}, box(""), client.Options{NoFsync: true})))
	show("SyncIn", must(c.SyncIn(ctx, "some", box("/work"), client.Options{Delete: true, Checksum: true})))
	show("SyncOut", must(c.SyncOut(ctx, box("/outputs"), "some", none)))
}

func edits(c *client.Client) {
	owner := &copywork.Owner{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
	must(c.Mkdir(ctx, box("/made/"), client.Options{Owner: owner}))
	must(c.Move(ctx, box("/work/sub"), "/made/", client.Options{NoFsync: true}))
	must(c.List(ctx, box("/made"), client.Options{Recursive: true}, func(e copywork.Entry) error {
		fmt.Println("List:", e.Type, e.Path)
		return nil
	}))
	removed := must(c.Remove(ctx, box("/made"), client.Options{Recursive: true, ID: "remove"}))
	show("Work", must(c.Work(ctx, removed.ID)))
	show("Cancel", must(c.Cancel(ctx, removed.ID)))
}

func failures(c *client.Client) {
	_, err := c.Stat(ctx, box("/made"))
	var failure *copywork.Error
	fmt.Println("a missing path:", errors.Is(err, copywork.NotFound),
		errors.As(err, &failure) && !failure.Code.Retryable())
	_, err = c.Exec(ctx, box("/"), client.Command{Args: []string{"true"}, Env: []string{"A=b"}, Timeout: time.Minute},
		none)
	fmt.Println("a command in a folder:", copywork.AsError(err).Code)
	canceled, cancel := context.WithCancel(ctx)
	cancel()
	_, err = c.Mkdir(canceled, box("/never"), none)
	fmt.Println("a canceled context:", errors.Is(err, copywork.Canceled))
}

func administration(c *client.Client) {
	ticket := must(c.CreateTicket(ctx, client.TicketRequest{Sandbox: "box", Path: "/up", Direction: copywork.KindIn}))
	fmt.Println("CreateTicket:", strings.HasPrefix(ticket.Link, ticket.URL))
	key := must(c.CreateKey(ctx, client.KeyRequest{Allow: []client.Permission{client.Read}, Sandbox: "b*",
		TTL: client.Duration(time.Hour)}))
	fmt.Println("RevokeKey:", key.Allow, key.Sandbox, !must(c.RevokeKey(ctx, key.ID)).RevokedAt.IsZero(),
		len(collect(c.Keys(ctx))))
	token := must(c.CreateToken(ctx, client.TokenRequest{Uses: 2}))
	fmt.Println("RevokeToken:", must(c.RevokeToken(ctx, token.ID)).Uses, len(collect(c.Tokens(ctx))))
	fmt.Println("Sandboxes:", collect(c.Sandboxes(ctx))[0].Name, "Works:", len(collect(c.Works(ctx))) > 0)
	name := collect(c.Providers(ctx))[0].Name
	fmt.Println("DrainProvider:", must(c.DrainProvider(ctx, name)).State, must(c.UndrainProvider(ctx, name)).State)
}
