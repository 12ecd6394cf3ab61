package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

const (
	defaultTimeout = 2 * time.Minute
	maxTimeout     = time.Hour
)

type commandArgs struct {
	Command        string            `json:"command"`
	Args           []string          `json:"args"`
	Workdir        string            `json:"workdir"`
	Env            map[string]string `json:"env"`
	Stdin          string            `json:"stdin"`
	TimeoutSeconds int               `json:"timeoutSeconds"`
}

func (s *server) runCommandTool() tool {
	timeout := integer(1, "After this many seconds the command and its children are killed. The default is 120.")
	timeout.Maximum = new(maxTimeout.Seconds())
	return tool{
		name:  "run_command",
		title: "Run a command",
		description: "Run a command in the sandbox, which must be a container, and wait for it to end. Give either command " +
			"or args. Returns the exit code, stdout and stderr; of a stream longer than 50 KiB, only its start and its end. " +
			"Each call starts afresh, with no terminal, so a cd or a variable does not carry over to the next.",
		needs:  []client.Permission{client.Exec},
		effect: runs,
		input: object(properties{
			"command": text("A command line for /bin/sh -c."),
			"args":    texts("A program and its arguments, which no shell sees. This works in a container that has no shell."),
			"workdir": text("The directory to run in. The default is the sandbox's working directory."),
			"env": &jsonschema.Schema{
				Type:                 "object",
				AdditionalProperties: text(""),
				Description:          "Environment variables, in addition to the container's own.",
			},
			"stdin":          text("The command's input. Without it, the input is empty."),
			"timeoutSeconds": timeout,
		}),
		call: taking(s.runCommand),
	}
}

func (a commandArgs) toCommand() (client.Command, error) {
	command := client.Command{Args: a.Args, Timeout: cmp.Or(time.Duration(a.TimeoutSeconds)*time.Second, defaultTimeout)}
	if (a.Command == "") == (len(a.Args) == 0) {
		return command, invalid("run_command needs either command or args, and not both").
			WithRemedy("Give a shell's command line as command, or a program with its arguments as args.")
	}
	if a.Command != "" {
		command.Args = []string{"/bin/sh", "-c", a.Command}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return command, invalid("%q cannot be the name of a variable", name).WithRemedy(`Write env as {"NAME": "value"}.`)
		}
		command.Env = append(command.Env, name+"="+a.Env[name])
	}
	if a.Stdin != "" {
		command.Stdin = strings.NewReader(a.Stdin)
	}
	return command, nil
}

func (s *server) runCommand(ctx context.Context, args commandArgs) (result, error) {
	dir, dirErr := s.resolve(cmp.Or(args.Workdir, "."))
	command, commandErr := args.toCommand()
	if err := cmp.Or(dirErr, commandErr); err != nil {
		return result{}, err
	}
	var stdout, stderr headAndTail
	command.Stdout = &stdout
	command.Stderr = &stderr
	receipt, err := s.client.Exec(ctx, dir, command, client.Options{FollowLinks: true})
	if err == nil && receipt.Exit != nil && receipt.Exit.Cause == copywork.CauseTimeout {
		err = copywork.Errorf(copywork.Timeout, "the command was killed at its timeout of %s", command.Timeout).
			WithRemedy("It may have done part of its work. Give a larger timeoutSeconds if it needs longer.")
	}
	return showCommand(receipt.Exit, &stdout, &stderr), err
}

// showCommand describes how a command ended, and its output. exit is nil if the command has no exit code.
func showCommand(exit *copywork.Exit, stdout, stderr *headAndTail) result {
	const remedy = "To get all of it, redirect it to a file, and read or search that."
	var r result
	var shown string
	if exit != nil {
		r.exitCode = &exit.Code
		shown = fmt.Sprint("Exit code: ", exit.Code)
	}
	for _, stream := range []struct {
		name       string
		output     *headAndTail
		cutByAgent bool
	}{
		{"stdout", stdout, exit != nil && exit.StdoutCut},
		{"stderr", stderr, exit != nil && exit.StderrCut},
	} {
		if stream.output.total > 0 {
			shown = joinLines(shown, stream.name+":\n"+stream.output.String())
		}
		switch {
		case stream.cutByAgent:
			r.noteCut("%s went past the agent's limit after %d bytes, so its real end is not shown. %s",
				stream.name, stream.output.total, remedy)
		case stream.output.isCut():
			r.noteCut("%s had %d bytes, of which the start and the end are shown. %s", stream.name, stream.output.total, remedy)
		}
	}
	r.setText(shown)
	if exit != nil && exit.Cause != "" {
		r.note("Cause of the exit: %s", strings.TrimSpace(string(exit.Cause)+" "+exit.Signal))
	}
	if exit != nil && exit.Message != "" {
		r.note("%s", shorten(copywork.Printable(exit.Message), maxLineBytes))
	}
	return r
}
