package lifecycle

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// bearer uses a ticket with curl, through the proxy.
type bearer struct {
	*fixture
	t      *testing.T
	ticket wire.Ticket
}

func (s *fixture) newBearer(t *testing.T, verb, path string) bearer {
	return bearer{s, t, rig.Decode[wire.Ticket](t, s.Sluice("ticket", verb, path, "--json").OK().Stdout)}
}

func (b bearer) url() string { return strings.Replace(b.ticket.URL, b.URL, "https://"+b.api.Addr, 1) }

func (b bearer) curl(args ...string) *exec.Cmd {
	cmd := rig.Command(
		testkit.NeedProgram(b.t, "curl"),
		nil,
		append(args, "-sS", "--fail-with-body", "--cacert", b.CAFile(),
			"-H", "Authorization: Bearer "+b.ticket.Token, "-H", "Sluice-Claim: a-random-word-of-the-claimant", b.url())...)
	cmd.Dir = b.Dir
	return cmd
}

func (b bearer) header(name string) string {
	for line := range strings.Lines(rig.Run(b.t, b.curl("--head")).OK().Stdout) {
		if key, value, _ := strings.Cut(line, ":"); strings.EqualFold(key, name) {
			return strings.TrimSpace(value)
		}
	}
	b.t.Fatalf("the answer to a HEAD has no %s", name)
	return ""
}

// curlFunctions defines use, which makes a request with the ticket, and ask, which prints one header of its status.
const curlFunctions = `
use() { curl -fsS -H "Authorization: Bearer $TOKEN" -H "Sluice-Claim: $CLAIM" "$@" "$URL"; }
ask() { use --head | tr -d '\r' | awk -v name="$1:" 'tolower($1) == name { print $2 }'; }
`

// types runs shell commands, which may call the curlFunctions.
func (b bearer) types(t *testing.T, commands string) rig.Result {
	testkit.NeedProgram(t, "curl")
	cmd := b.Script(curlFunctions + commands)
	cmd.Env = append(cmd.Env, "URL="+b.url(), "TOKEN="+b.ticket.Token, "CLAIM=a-random-word", "CURL_CA_BUNDLE="+b.CAFile())
	return rig.Run(t, cmd)
}

func TestCurlResumesATicket(t *testing.T) {
	t.Parallel()
	p := start(t, settings{}).newPayload(t, 16*mib)
	// resume returns what the rest of a transfer that is cut after 12 MiB costs.
	resume := func(t *testing.T, b bearer, begin, rest string) int64 {
		p.api.After(12*mib, p.api.Cut)
		if b.types(t, begin).Exit == 0 {
			t.Fatal("curl took a cut transfer for a whole one")
		}
		p.KillAndRestartHub()
		before := p.api.Bytes()
		b.types(t, rest).OK()
		return p.api.Bytes() - before
	}
	t.Run("up", func(t *testing.T) {
		b := p.newBearer(t, "put", p.box.at("/up").String())
		const sendRest = `offset=$(ask upload-offset)
			tail -c +$((offset + 1)) big.bin | use -X PATCH -T - -H "Upload-Offset: $offset"`
		sent := resume(t, b, "ln payload big.bin; use -T big.bin", sendRest)
		if sent >= 16*mib || testkit.Digest(t, filepath.Join(p.box.dir, "up")) != p.digest {
			t.Errorf("all was sent again (%d bytes), or the file differs", sent)
		}
	})
	t.Run("down", func(t *testing.T) {
		b := p.newBearer(t, "get", p.box.at("/payload").String())
		sent := resume(t, b, "rm -f big.bin; use -o big.bin", `use -o big.bin -C - -H "If-Range: $(ask etag)"`)
		if sent >= 16*mib || testkit.Digest(t, p.Path("big.bin")) != p.digest {
			t.Errorf("all was sent again (%d bytes), or the file differs", sent)
		}
	})
}

// The two connections carry different bytes here, so that a splice would show even
// though no digest guards the upload.
func TestEvictedWriterIsNotSpliced(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	box := s.newBox()
	b := s.newBearer(t, "put", box.at("/f").String())
	send := func(args ...string) (*rig.Process, *os.File) {
		from, to, err := os.Pipe()
		testkit.Must(t, err)
		defer from.Close()
		t.Cleanup(func() { _ = to.Close() })
		cmd := b.curl(append(args, "-T", "-")...)
		cmd.Stdin = from
		return rig.Launch(t, cmd), to
	}
	const piece = 16 << 10
	feed := func(to *os.File, letter string, hubHas int) {
		_, err := to.WriteString(strings.Repeat(letter, piece))
		testkit.Must(t, err)
		testkit.Eventually(
			t,
			"the hub has the piece",
			func() bool { return b.header("Upload-Offset") == strconv.Itoa(hubHas) },
		)
	}
	old, toOld := send()
	feed(toOld, "a", piece)
	release := s.api.Blackhole()
	feed(toOld, "x", piece)
	testkit.Must(t, toOld.Close())

	retry, toRetry := send("-X", "PATCH", "-H", "Upload-Offset: "+strconv.Itoa(piece))
	feed(toRetry, "b", 2*piece)
	release()
	if old.Wait().Exit == 0 {
		t.Error("the evicted writer was told that it succeeded")
	}
	feed(toRetry, "c", 3*piece)
	testkit.Must(t, toRetry.Close())
	retry.Wait().OK()
	requireFiles(
		t,
		box.dir,
		files{"f": strings.Repeat("a", piece) + strings.Repeat("b", piece) + strings.Repeat("c", piece)},
	)
}
