//go:build linux

package client_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

// A program gets its client from [client.LoadConfig] and [client.New]. Here, demo
// starts a hub for it, with the sandbox "demo".
func Example() {
	ctx, c, stop := demo()
	defer stop()

	file := client.Remote{Sandbox: "demo", Path: "/inputs/hello.txt"}
	receipt, err := c.WriteFile(ctx, file, strings.NewReader("hello\n"), client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(receipt.State, receipt.Bytes)

	if _, err := c.ReadFile(ctx, file, os.Stdout, client.Options{}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// done 6
	// hello
}

func ExampleClient_Stat() {
	ctx, c, stop := demo()
	defer stop()

	for _, path := range []string{"/outputs/report.txt", "/outputs/missing.txt"} {
		entry, err := c.Stat(ctx, client.Remote{Sandbox: "demo", Path: path})
		switch {
		case errors.Is(err, copywork.NotFound):
			fmt.Println(path, "is not there")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(path, "has", entry.Size, "bytes")
		}
	}
	// Output:
	// /outputs/report.txt has 11 bytes
	// /outputs/missing.txt is not there
}

func ExampleClient_List() {
	ctx, c, stop := demo()
	defer stop()

	found := errors.New("found a file")
	_, err := c.List(
		ctx,
		client.Remote{Sandbox: "demo", Path: "/"},
		client.Options{Recursive: true},
		func(e copywork.Entry) error {
			fmt.Println(e.Type, e.Path)
			if e.Type == copywork.TypeFile {
				return found
			}
			return nil
		},
	)
	fmt.Println(errors.Is(err, found))
	// Output:
	// dir outputs
	// file outputs/report.txt
	// true
}

func ExampleClient_Edit() {
	ctx, c, stop := demo()
	defer stop()

	report := client.Remote{Sandbox: "demo", Path: "/outputs/report.txt"}
	if _, err := c.Edit(ctx, report, "All", "Most", client.EditOptions{}); err != nil {
		log.Fatal(err)
	}
	sandbox := c.FS(ctx, client.Remote{Sandbox: "demo", Path: "/"}, client.FSOptions{})
	text, err := fs.ReadFile(sandbox, "outputs/report.txt")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(text))
	// Output: Most passed
}

func ExampleClient_Search() {
	ctx, c, stop := demo()
	defer stop()

	outputs := client.Remote{Sandbox: "demo", Path: "/outputs"}
	_, err := c.Search(ctx, outputs, "passed|failed", client.SearchOptions{}, func(m copywork.Match) error {
		fmt.Println(m.Path, m.Line, m.Text)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: report.txt 1 All passed
}

// A detached copy out is safe on the hub, and can be fetched when its source is gone.
func ExampleClient_FetchTo() {
	ctx, c, stop := demo()
	defer stop()

	report := client.Remote{Sandbox: "demo", Path: "/outputs/report.txt"}
	receipt, err := c.CopyOut(ctx, report, "", client.Options{Detach: true, Keep: 10 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := c.Remove(ctx, report, client.Options{}); err != nil {
		log.Fatal(err)
	}
	if _, err := c.FetchTo(ctx, receipt.ID, os.Stdout, client.Options{}); err != nil {
		log.Fatal(err)
	}
	// Output: All passed
}

func ExampleClient_CreateTicket() {
	ctx, c, stop := demo()
	defer stop()

	ticket, err := c.CreateTicket(ctx, client.TicketRequest{
		Sandbox: "demo", Path: "/inputs/photo.jpg", Direction: copywork.KindIn, MaxBytes: new(int64(10 << 20)),
	})
	if err != nil {
		log.Fatal(err)
	}
	// Give ticket.Link to a browser. c.Wait(ctx, ticket.Work) returns when it has uploaded.
	receipt, err := c.Work(ctx, ticket.Work)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(receipt.State)
	// Output: pending
}

func ExampleClient_Sandboxes() {
	ctx, c, stop := demo()
	defer stop()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for sandbox, err := range c.Sandboxes(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(sandbox.Name, "on", sandbox.Provider)
	}
	// Output: demo on local
}
