package conformance

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// Commands is a running container, in which commands must work as they do on Docker. It has BusyBox and the user "app",
// which is 1234:2345, and its source allows any user.
type Commands struct {
	*rig.Rig
	Sandbox string
}

// Run runs the suite. Its last part restarts the agent.
func (c Commands) Run(t *testing.T) {
	t.Run("streams", c.streams)
	t.Run("terminal", c.terminal)
	t.Run("timeout", c.timeout)
	t.Run("signals", c.signals)
	t.Run("restart", c.restart)
}

func (c Commands) exec(t *testing.T, script string, flags ...string) rig.Result {
	t.Helper()
	return rig.Run(t, c.Command(append(append([]string{"exec", c.Sandbox}, flags...), "--", "sh", "-c", script)...))
}

// count returns how many of the container's processes sleep for so many seconds.
func (c Commands) count(t *testing.T, seconds int) int {
	t.Helper()
	return strings.Count(c.exec(t, "ps -o args").OK().Stdout, fmt.Sprintf("sleep %d\n", seconds))
}

func (c Commands) start(t *testing.T, script string) (id string) {
	t.Helper()
	return c.exec(t, script, "--background").OK().Line()
}

func (c Commands) awaitOutput(t *testing.T, id, text string) {
	t.Helper()
	testkit.Eventually(t, "the command prints "+text, func() bool {
		return strings.Contains(rig.Run(t, c.Command("logs", id)).Stdout, text)
	})
}

func (c Commands) streams(t *testing.T) {
	ran := c.exec(t, `echo $(id -u):$(id -g) $PWD $A $PATH; echo "$0" >&2; exit 3`,
		"--user", "app", "--workdir", "/srv", "--env", "A=a=b", "--env", "PATH=/bin:/x")
	rig.Equal(t, "the result", fmt.Sprint(ran.Exit, " ", ran.Stdout, ran.Stderr), "3 1234:2345 /srv a=b /bin:/x\nsh\n")

	input := testkit.NoiseString(1, 3<<20)
	for _, input := range []string{input, ""} {
		cmd := c.Command("exec", c.Sandbox, "-i", "--", "cat")
		cmd.Stdin = strings.NewReader(input)
		rig.Equal(t, "whether the input came back", rig.Run(t, cmd).OK().Stdout == input, true)
	}

	missing := rig.Run(t, c.Command("exec", c.Sandbox, "--", "no-such-program"))
	if missing.Exit < 126 || !strings.Contains(missing.Stdout+missing.Stderr, "no-such-program") {
		t.Errorf("a missing program exited %d, and printed %s%s", missing.Exit, missing.Stdout, missing.Stderr)
	}
}

func (c Commands) terminal(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	var screen bytes.Buffer
	cmd := client.Command{
		Args: []string{
			"sh",
			"-c",
			`read line; until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; echo got $line $TERM`,
		},
		Stdin:    strings.NewReader("text\n"),
		Stdout:   &screen,
		Terminal: &copywork.TerminalSize{Rows: 30, Columns: 100},
	}
	_, err := c.Client(c.Config).Exec(ctx, client.Remote{Sandbox: c.Sandbox}, cmd, client.Options{})
	testkit.Must(t, err)
	rig.Contains(t, screen.String(), "got text xterm\r\n")
}

func (c Commands) timeout(t *testing.T) {
	bystander := c.start(t, "echo up; exec sleep 600")
	c.awaitOutput(t, bystander, "up")

	// One child is in the command's session, one has left it, and one has also lost its parent.
	id := c.start(t, "sleep 601 & setsid sleep 601 & (setsid sleep 601 &); wait")
	testkit.Eventually(t, "the children run", func() bool { return c.count(t, 601) == 3 })
	rig.Run(t, c.Command("work", "cancel", id)).OK()
	rig.Equal(t, "the children that are left", c.count(t, 601), 0)

	// This one has shed the variable by which the agent knows it.
	cmd := client.Command{Args: []string{"env", "-i", "/bin/sleep", "602"}, Timeout: time.Second}
	receipt, err := c.Client(c.Config).Exec(t.Context(), client.Remote{Sandbox: c.Sandbox}, cmd, client.Options{})
	testkit.Must(t, err)
	rig.Equal(t, "the cause", receipt.Exit.Cause, copywork.CauseTimeout)
	rig.Equal(t, "the commands that are left", c.count(t, 602), 0)
	rig.Equal(t, "the bystanders that are left", c.count(t, 600), 1)
}

func (c Commands) signals(t *testing.T) {
	id := c.start(t, `trap 'echo reloaded' HUP; trap 'exit 7' TERM; echo up; while :; do sleep 0.05; done`)
	c.awaitOutput(t, id, "up")
	rig.Run(t, c.Command("kill", id, "--signal", "HUP")).OK()
	c.awaitOutput(t, id, "reloaded")
	rig.Run(t, c.Command("kill", id)).OK()
	rig.Equal(t, "the exit code", rig.Run(t, c.Command("work", "wait", id)).Exit, 7)
}

// restart shows that a command goes on without the agent, even if it then writes more than any pipe can hold.
func (c Commands) restart(t *testing.T) {
	id := c.start(t, `trap 'head -c 3000000 /dev/zero; exit 9' USR1; echo up; while :; do sleep 0.05; done`)
	c.awaitOutput(t, id, "up")
	c.Agent.KillAndRestart()
	testkit.Eventually(t, "the command takes a signal", func() bool {
		return rig.Run(t, c.Command("kill", id, "--signal", "USR1")).Exit == 0
	})
	rig.Equal(t, "the exit code", rig.Run(t, c.Command("work", "wait", id)).Exit, 9)
}
