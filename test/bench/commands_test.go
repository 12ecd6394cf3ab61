package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// newContainerFixture serves this many running containers, named box0, box1 and so on. They have
// BusyBox in /bin, and the machine's own /usr/bin/wc.
func newContainerFixture(b *testing.B, containers int) (*fixture, *rig.Docker) {
	e, image := rig.StartDocker(b), testkit.TempDir(b)
	const build = `mkdir bin && cp "$0" bin/ && for name in sh true cat wc sleep stty; do ln -s busybox bin/$name; done &&
		cp --parents --dereference /usr/bin/wc $(ldd /usr/bin/wc | grep -o '/lib[^ ]*') . && tar -cf ../image.tar .`
	testkit.Must(b, os.Mkdir(image+"/root", 0o755))
	cmd := rig.Command("sh", nil, "-c", build, testkit.NeedProgram(b, "busybox"))
	cmd.Dir = image + "/root"
	rig.Run(b, cmd).OK()
	e.Do("import", image+"/image.tar", "busy")
	for i := range containers {
		e.Do("run", "--detach", "--name", fmt.Sprint("box", i), "--label", "sluice=on", "--network", "none",
			"--ulimit", "nofile=1024:1024", "busy", "sleep", "1d")
	}
	r := rig.Start(b, rig.Options{NoAgent: true})
	r.Agent = r.Enroll("host")
	const config = "state_dir = %q\n[[source]]\ntype = \"docker\"\nsocket = %q\nlabel = \"sluice=on\"\nexec = true\n"
	testkit.WriteFile(b, r.Agent.ConfigFile, fmt.Sprintf(config, r.Agent.StateDir, e.Socket))
	r.Agent.Start()
	return &fixture{r}, e
}

// execTrue returns a function that runs true through the engine's API, and checks its exit code.
func execTrue(b *testing.B, e *rig.Docker) func() {
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", e.Socket) }
	web := &http.Client{Transport: &http.Transport{DialContext: dial}}
	ask := func(method, path, body string) string {
		req, err := http.NewRequestWithContext(b.Context(), method, "http://engine"+path, strings.NewReader(body))
		testkit.Must(b, err)
		req.Header.Set("Content-Type", "application/json")
		resp, err := web.Do(req)
		testkit.Must(b, err)
		answer, err := io.ReadAll(resp.Body)
		testkit.Must(b, errors.Join(err, resp.Body.Close()))
		return string(answer)
	}
	return func() {
		created := ask(http.MethodPost, "/containers/box0/exec", `{"Cmd":["true"],"AttachStdout":true,"AttachStderr":true}`)
		path := "/exec/" + rig.Decode[struct{ ID string }](b, created).ID
		ask(http.MethodPost, path+"/start", "{}")
		rig.Contains(b, ask(http.MethodGet, path+"/json", ""), `"ExitCode":0`)
	}
}

func BenchmarkCommandStart(b *testing.B) {
	s, e := newContainerFixture(b, 1)
	c := s.Client(s.Config)
	run := func(interactive bool) func() {
		return func() {
			command := client.Command{Args: []string{"true"}, Interactive: interactive}
			r, err := c.Exec(b.Context(), client.Remote{Sandbox: "box0"}, command, client.Options{})
			testkit.Must(b, err)
			rig.Equal(b, "the exit", *r.Exit, copywork.Exit{})
		}
	}
	took := s.takeTurns(
		20,
		5,
		caller{"the engine's API", execTrue(b, e)},
		caller{"`true`", run(false)},
		caller{"`true`, interactive", run(true)},
	)
	for _, sluice := range took[1:] {
		commandTable.compareCalls(b, sluice.name, sluice, took[0], 0)
		commandFigureTable.figure(
			b,
			sluice.name+": time beyond the engine's API",
			milliseconds(sluice.median-took[0].median),
			"ms",
			cpu{},
			atMost(15),
		)
	}
}

// echoScript returns each byte as it comes.
const echoScript = "stty raw -echo; printf R; exec cat"

// typist runs cmd at a pseudo-terminal, and returns a function that types a key and waits for its echo.
func typist(b *testing.B, cmd *exec.Cmd) func() {
	screen, tty := rig.Terminal(b)
	defer tty.Close()
	cmd.Stdin = tty
	cmd.Stdout = tty
	rig.Launch(b, cmd)
	shown := make([]byte, 1)
	expect := func(key byte) {
		_, err := screen.Read(shown)
		testkit.Must(b, err)
		rig.Equal(b, "what the screen shows", shown[0], key)
	}
	expect('R')
	return func() {
		_, err := screen.WriteString("k")
		testkit.Must(b, err)
		expect('k')
	}
}

func BenchmarkCommandKeystroke(b *testing.B) {
	s, e := newContainerFixture(b, 1)
	ssh := func(command string) *exec.Cmd {
		return rig.Command("ssh", nil, "-F", startPeers(b, in, nil).config, "-q", "-tt", string(relayed), command)
	}
	dockerExec := fmt.Sprintf("docker --host unix://%s exec -it box0 sh -c '%s'", e.Socket, echoScript)
	took := s.takeTurns(10, 200,
		caller{"sluice", typist(b, s.Command("exec", "box0", "-t", "--", "sh", "-c", echoScript))},
		caller{"`ssh` to the host", typist(b, ssh(echoScript))},
		caller{"`ssh`, then `docker exec -it`", typist(b, ssh(dockerExec))},
		caller{"`docker exec -it`, local", typist(b, e.Command("exec", "-it", "box0", "sh", "-c", echoScript))})
	commandTable.compareCalls(b, "A keystroke's echo", took[0], took[1], 2)
	commandTable.compareCalls(b, "A keystroke's echo", took[0], took[2], 0)
	commandTable.compareCalls(b, "A keystroke's echo", took[0], took[3], 0)
}

func BenchmarkCommandInput(b *testing.B) {
	const size = 1 << 30
	s, e := newContainerFixture(b, 1)
	source := s.randomFile(b, local, size)
	var clientPeak float64
	count := func(command func() *exec.Cmd, peak *float64) func() {
		return func() {
			input, err := os.Open(source)
			testkit.Must(b, err)
			defer input.Close()
			cmd := command()
			cmd.Stdin = input
			p := rig.Launch(b, cmd)
			for ; !p.Exited(); time.Sleep(10 * time.Millisecond) {
				*peak = max(*peak, memory(p, residentPeak))
			}
			rig.Equal(b, "the count", p.Wait().OK().Line(), strconv.Itoa(size))
		}
	}
	// BusyBox's wc looks at every byte, and takes most of the time. That of coreutils only reads.
	for _, wc := range []struct{ name, path string }{{"BusyBox", "/bin/wc"}, {"coreutils", "/usr/bin/wc"}} {
		sluice := func() *exec.Cmd { return s.Command("exec", "box0", "-i", "--", wc.path, "-c") }
		docker := func() *exec.Cmd { return e.Command("exec", "-i", "box0", wc.path, "-c") }
		took := s.takeTurns(
			3,
			1,
			caller{"sluice", count(sluice, &clientPeak)},
			caller{"`docker exec -i`, local", count(docker, new(float64))},
		)
		commandTable.compareCalls(b, "1 GiB into `wc -c` of "+wc.name, took[0], took[1], 2)
	}
	peak := max(clientPeak, memory(s.Hub, residentPeak), memory(s.Agent.Process, residentPeak))
	commandFigureTable.figure(
		b,
		"1 GiB into `wc -c`: the highest peak of client, hub and agent",
		peak,
		"MiB",
		cpu{},
		atMost(100),
	)
}

func BenchmarkCommandsIdle(b *testing.B) {
	const commands, containers = 500, 10
	s, _ := newContainerFixture(b, containers)
	c := s.Client(s.Config)
	for i := range commands {
		dir := client.Remote{Sandbox: fmt.Sprint("box", i%containers)}
		command := client.Command{Args: []string{"sh", "-c", "echo started; exec sleep 1d"}}
		r, err := c.Start(b.Context(), dir, command, client.StartOptions{})
		testkit.Must(b, err)
		rig.Equal(b, "the state", r.State, copywork.StateRunning)
	}
	report := func(what string) {
		used := s.measure(func() { time.Sleep(10 * time.Second) })
		commandFigureTable.figure(
			b,
			what+": the agent's peak, and the CPU of 10 s",
			memory(s.Agent.Process, residentPeak),
			"MiB",
			used.cpu,
			atMost(100),
		)
	}
	report("500 idle background commands")
	s.Agent.Stop().OK()
	s.Agent.Start()
	report("The same after a restart of the agent")
}
