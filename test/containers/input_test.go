//go:build containers

package containers

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// piped runs sluice with the given stdin.
func (s fixture) piped(stdin io.Reader, args ...string) *rig.Process {
	cmd := s.Command(args...)
	cmd.Stdin = stdin
	return rig.Launch(s.T, cmd)
}

// pipe returns a pipe that is closed when the test ends.
func pipe(t testing.TB) (from, to *os.File) {
	from, to, err := os.Pipe()
	testkit.Must(t, err)
	t.Cleanup(func() { _ = errors.Join(from.Close(), to.Close()) })
	return from, to
}

func TestInputIsPassedOn(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serveByUnit(t, e.source(true)), e.run(t, "--user app")
		rig.Equal(t, "the count", s.piped(strings.NewReader("hello\n"), script(b, "wc -c", "-i")...).Wait().OK().Line(), "6")
		rig.Equal(t, "the count of no input", s.Sluice(script(b, "wc -c", "-i")...).OK().Line(), "0")

		// The input has the engines' default detach keys, and is larger than every buffer on its way.
		input := "\x10\x11" + testkit.NoiseString(1, 12<<20)
		r := s.piped(strings.NewReader(input), script(b, "cat; echo end >&2; exit 3", "-i")...).Wait()
		if r.Exit != 3 || r.Stdout != input || r.Stderr != "end\n" {
			t.Errorf("it exited %d, with %d bytes that are not its input, and %q", r.Exit, len(r.Stdout), r.Stderr)
		}

		from, to := pipe(t)
		p := s.piped(from, script(b, `trap 'echo caught' INT; while :; do read -r line && echo "got $line"; done`, "-i")...)
		fmt.Fprintln(to, "one")
		awaitOutput(t, p, "got one\n")
		p.Signal(os.Interrupt)
		awaitOutput(t, p, "caught\n")
		p.Signal(os.Interrupt)
		p.Wait().Fails(ownFailure, copywork.Canceled, "has ended")
	}, docker, podman, rootless)
}

// endless counts how much has been read of input that never ends.
type endless struct{ read atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	clear(p)
	e.read.Add(int64(len(p)))
	return len(p), nil
}

func TestInputThatIsNotReadWaitsAtItsSource(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		var input endless
		var stderr strings.Builder
		command := client.Command{
			Args:   []string{"sh", "-c", "until test -e /go; do sleep 0.1; done; exit 4"},
			Stdin:  &input,
			Stderr: &stderr,
		}
		ended := make(chan copywork.Receipt)
		go func() {
			r, _ := s.Client(s.Config).Exec(t.Context(), client.Remote{Sandbox: b.name}, command, client.Options{})
			ended <- r
		}()
		testkit.Eventually(t, "the window is full", func() bool { return input.read.Load() > live.MaxInputWindow })
		other := s.piped(strings.NewReader(testkit.NoiseString(1, 20<<20)), script(b, "wc -c; touch /go", "-i")...)
		rig.Equal(t, "another command's count", other.Wait().OK().Line(), strconv.Itoa(20<<20))
		if r := <-ended; r.Exit == nil || r.Exit.Code != 4 || stderr.Len() > 0 {
			t.Errorf("it ended with %+v, and wrote %q", r, stderr.String())
		}
		if read := input.read.Load(); read > 4<<20 {
			t.Errorf("%d bytes were read for a command that read none", read)
		}
	}, docker, podman)
}

const largeInput = 50 << 20

// hashAcross pipes largeInput through a command that also echoes it, and checks what comes back.
func (s fixture) hashAcross(b *box, url string) {
	input := testkit.NoiseString(1, largeInput)
	cmd := s.Command(script(b, "mkfifo /copy; sha256sum </copy >&2 & tee /copy; wait", "-i")...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Env = append(cmd.Env, "SLUICE_URL="+url)
	r := rig.Run(s.T, cmd).OK()
	// On a slow machine, stderr also says what the command is waiting for.
	stderr := regexp.MustCompile(`(?m)^sluice: waiting for .*\n`).ReplaceAllString(r.Stderr, "")
	rig.Equal(s.T, "stderr", stderr, fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(input))))
	rig.Equal(s.T, "whether the output is the input", r.Stdout == input, true)
}

// cutRepeatedly cuts a hop several times while largeInput crosses it both ways. It returns a check that it did.
func cutRepeatedly(t testing.TB, hop *proxy.Proxy, every int64) (check func()) {
	const cuts = 4
	var done atomic.Int32
	for n := range int64(cuts) {
		hop.After(hop.Bytes()+(n+1)*every, func() {
			hop.Cut()
			done.Add(1)
		})
	}
	return func() { rig.Equal(t, "the number of cuts", done.Load(), cuts) }
}

func TestNoByteIsLostOrRepeatedWhenEachHopIsCut(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := newFixture(t, rig.Options{}, ""), e.run(t, "")
		api, link := proxy.Start(t, s.APIAddress()), proxy.Start(t, s.Link)
		s.configure(fmt.Sprintf("hub = %q\n%s", link.Addr, e.source(true)))
		s.Agent.Start()
		defer cutRepeatedly(t, api, 11_000_003)()
		defer cutRepeatedly(t, link, 17_000_001)()
		s.hashAcross(b, "https://"+api.Addr)
	}, docker, podman)
}

func TestInputOutlastsARestartOfTheHub(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		from, to := pipe(t)
		p := s.piped(from, script(b, "cat", "-i")...)
		fmt.Fprint(to, "a")
		awaitOutput(t, p, "a")
		s.Hub.Kill()
		fmt.Fprint(to, "b")
		s.StartHub()
		awaitOutput(t, p, "ab")
		s.RestartHub()
		fmt.Fprint(to, "c")
		testkit.Must(t, to.Close())
		rig.Equal(t, "the output", p.Wait().OK().Stdout, "abc")
	}, docker)
}

func TestAForegroundCommandWaitsForItsReader(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, "[commands]\nbuffer_bytes = \"64KiB\"\n"+e.source(true)), e.run(t, "")
		from, to := pipe(t)
		cmd := s.Command(script(b, "touch /begun; head -c 30000000 /dev/zero; touch /written", "-i")...)
		cmd.Stdout = to
		p := rig.Launch(t, cmd)
		testkit.Must(t, to.Close())
		testkit.Eventually(t, "it has begun", func() bool { return rig.Exists(b.root() + "/begun") })
		// A second flood, of the same size, shows how far the first would have come by now.
		s.Sluice("work", "wait", s.background(b, "head -c 30000000 /dev/zero")).OK()
		absent(t, b.root()+"/written")
		size, err := io.Copy(io.Discard, from)
		testkit.Must(t, err)
		rig.Equal(t, "the size of the output", size, 30000000)
		rig.Equal(t, "its notes", p.Wait().OK().Stderr, "")
	}, docker)
}

func TestCommandsCrossReplicas(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := newFixture(t, rig.Options{}, e.source(true)), e.run(t, "")
		s.Hub.Stop().OK()
		s.PlanCluster(rig.Engines{Postgres: servers.StartPostgres(t).Address, S3: servers.StartS3(t).Address})
		s.StartCluster()
		s.Agent.Start()
		// The agent is linked to the first replica, and clients reach the other two.
		replicas := s.Cluster.Replicas
		api := proxy.Start(t, strings.TrimPrefix(replicas[1].URL, "https://"))
		check := cutRepeatedly(t, api, 11_000_003)
		s.hashAcross(b, "https://"+api.Addr)
		check()

		terminal := s.atTerminal("exec", b.name, "-t", "--", "sh")
		terminal.expect("# ")
		terminal.press("echo $((6*7))\r").expect("42\r\n")
		replicas[0].Kill()
		terminal.press("echo $((7*8))\r").expect("56\r\n")
		terminal.press("\x10\x11").wait().OK()

		id := s.commandsIn(b)[0].ID
		rig.Contains(t, s.Sluice("logs", id).OK().Stdout, "42", "56")
		s.Sluice("kill", id, "--signal", "KILL").OK()
		rig.Equal(t, "the exit code", s.Sluice("work", "wait", id).Exit, 137)
		rig.Contains(t, s.Sluice("logs", id).OK().Stdout, "42", "56")
	}, docker)
}
