//go:build soak

package lifecycle

// This file adds commands to a storm. They need a container, and so root and Docker.

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// importShell gives the engine the image "shell".
func importShell(t *testing.T, docker *rig.Docker) {
	root := testkit.TempDir(t)
	rig.InstallBusyBox(t, root)
	archive := filepath.Join(docker.Dir, "shell.tar")
	rig.Run(t, rig.Command("tar", nil, "-C", root, "-cf", archive, ".")).OK()
	docker.Do("import", archive, "shell")
}

// addContainer puts a container into the storm, whose actors also run commands. It returns the record of those.
func (s *storm) addContainer(docker *rig.Docker) *ledger {
	b := box{name: fmt.Sprint("container", s.seed), dir: testkit.TempDir(s.t), mount: "/work"}
	l := &ledger{dir: testkit.TempDir(s.t), storm: s}
	label := fmt.Sprint("storm=", s.seed)
	docker.Do("run", "--detach", "--name", b.name, "--label", label, "--network", "none", "--ulimit", "nofile=1024:1024",
		"--volume", b.dir+":"+b.mount, "--volume", l.dir+":/ledger", "shell", "sleep", "1d")
	const source = "\n[[source]]\ntype = \"docker\"\nsocket = %q\nlabel = %q\nmounts = [%q]\nexec = true\n"
	config := testkit.ReadFile(s.t, s.Agent.ConfigFile) + fmt.Sprintf(source, docker.Socket, label, b.mount)
	testkit.WriteFile(s.t, s.Agent.ConfigFile, config)
	s.Agent.KillAndRestart()
	for _, a := range s.addActors(b) {
		a.acts = append(a.acts, func(ctx context.Context) error { return l.runCommand(ctx, a) })
	}
	return l
}

// ledger is a file to which every command first appends a line of its own. So it shows which commands ran, and how
// often.
type ledger struct {
	dir   string
	storm *storm

	mu sync.Mutex
	// promised has the lines of the commands that were reported as done.
	promised []string
}

// keepOutput replaces the default of an hour, so that the soak can require an empty spool at its end.
const keepOutput = time.Minute

// runCommand has a plain, interactive or background command hash one of the actor's files. The command must see all
// the changes that were acknowledged before it.
func (l *ledger) runCommand(ctx context.Context, a *actor) error {
	name := a.anyName()
	if a.model[name] == "" {
		return a.put(ctx)
	}
	kind := []string{"plain", "interactive", "background"}[a.random.IntN(3)]
	agentStarts := l.storm.agentStarts.Load()
	var line string
	var stdout strings.Builder
	r, err := a.submit(ctx, func(id string) (copywork.Receipt, error) {
		line = id
		stdout.Reset()
		cmd := client.Command{Args: []string{"sh", "-c", `echo "$0" >>/ledger/lines && sha256sum <"$1"`, line, name}}
		switch kind {
		case "background":
			started, err := a.client.Start(ctx, a.at("."), cmd, client.StartOptions{ID: id, Keep: keepOutput})
			if err != nil {
				return started, err
			}
			return a.client.Wait(ctx, started.ID)
		case "interactive":
			cmd.Args[2] = `echo "$0" >>/ledger/lines && sha256sum`
			cmd.Stdin = strings.NewReader(a.model[name])
		}
		cmd.Stdout = &stdout
		return a.client.Exec(ctx, a.at("."), cmd, client.Options{ID: id, Keep: keepOutput})
	})
	// An agent that dies cannot always learn how a command ended, and it ends the interactive ones.
	agentDied := l.storm.agentKills.Load() > agentStarts
	for _, code := range []copywork.Code{copywork.OutcomeUnknown, copywork.Canceled} {
		if errors.Is(err, code) && agentDied && ctx.Err() == nil {
			a.counts.Add(fmt.Sprintf("%s commands ended as %s by a kill of the agent", kind, code))
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("the %s command %s failed: %w", kind, line, err)
	}
	a.counts.Add(kind + " commands done")
	l.promise(line)
	want := fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(a.model[name])))
	if r.Exit.Code != 0 || kind != "background" && stdout.String() != want {
		return fmt.Errorf("the %s command %s ended with %+v and printed %q, want %q", kind, line, *r.Exit, &stdout, want)
	}
	return nil
}

func (l *ledger) promise(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.promised = append(l.promised, line)
}

// check requires that no command has run twice, and that each one that was reported as done has run.
func (l *ledger) check(t *testing.T) {
	runs := map[string]int{}
	for line := range strings.FieldsSeq(readFiles(t, l.dir)["lines"]) {
		runs[line]++
		if runs[line] > 1 {
			t.Fatalf("the command %s ran twice", line)
		}
	}
	for _, line := range l.promised {
		if runs[line] == 0 {
			t.Fatalf("the command %s was reported as done, but did not run", line)
		}
	}
}
