// Job runs one job in a container on a remote host, through the hub alone: it stages
// an input, runs a command, and collects the output.
//
//	go run ./examples/job job-7 words.txt results sh -c 'sort /inputs/words.txt >/outputs/sorted.txt'
//
// It finds the hub and its key as the sluice command does.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"example.com/sluice/client"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: job SANDBOX INPUT RESULTS COMMAND...")
	}
	// Ctrl-C cancels the work that is under way, and so ends the command.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	code, err := run(ctx, os.Args[1], os.Args[2], os.Args[3], os.Args[4:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func run(ctx context.Context, sandbox, input, results string, args []string) (exitCode int, err error) {
	cfg, err := client.LoadConfig("")
	if err != nil {
		return 0, err
	}
	c, err := client.New(cfg)
	if err != nil {
		return 0, err
	}
	defer c.Close()

	// Without a path, Stage writes to /inputs, Exec runs in /, and Collect reads /outputs.
	box := client.Remote{Sandbox: sandbox}
	if _, err := c.Stage(ctx, []string{input}, box, client.Options{}); err != nil {
		return 0, err
	}
	command := client.Command{Args: args, Timeout: 10 * time.Minute, Stdout: os.Stdout, Stderr: os.Stderr}
	ran, err := c.Exec(ctx, box, command, client.Options{})
	if err != nil {
		return 0, err
	}
	if ran.Exit.Message != "" {
		log.Print(ran.Exit.Message)
	}
	// A command that failed may still have left a log worth having.
	collected, err := c.Collect(ctx, box, results, client.Options{})
	if err != nil {
		return 0, err
	}
	for _, skip := range collected.Skipped {
		log.Printf("skipped %q: %s", skip.Path, skip.Reason)
	}
	fmt.Printf("exit code %d; files collected: %d\n", ran.Exit.Code, collected.Files)
	return ran.Exit.Code, nil
}
