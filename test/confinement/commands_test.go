package confinement

import (
	"archive/tar"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// answers gives a command's error code for each kind of tree. "" is success.
type answers struct{ link, special, mount, leased, hardLink, linkToDirectory copywork.Code }

func (a answers) on(tree hostile.Tree) copywork.Code {
	if tree.LeadsToDirectory && a.linkToDirectory != "" {
		return a.linkToDirectory
	}
	return map[hostile.Kind]copywork.Code{
		hostile.Link: a.link, hostile.Special: a.special, hostile.Mount: a.mount, hostile.Leased: a.leased,
		hostile.HardLink: a.hardLink,
	}[tree.Kind]
}

var (
	asFile = answers{copywork.Symlink, copywork.NotRegular, copywork.MountBoundary, copywork.Busy, "", ""}
	asDir  = answers{
		copywork.Symlink,
		copywork.NotADirectory,
		copywork.MountBoundary,
		copywork.NotADirectory,
		copywork.NotADirectory,
		"",
	}
	asListed      = answers{link: copywork.Symlink, mount: copywork.MountBoundary}
	asItself      = answers{mount: copywork.MountBoundary} // described, moved, removed or replaced
	asDestination = answers{mount: copywork.MountBoundary, linkToDirectory: copywork.Symlink}
	asSkip        = answers{}
)

// outcome is how a command ended, and all that it printed.
type outcome struct {
	code   copywork.Code
	output string
}

// A command is one way to act on a guest path. Its sandbox also has the file /other.
type command struct {
	name string
	want answers // when the path itself is the hostile tree
	run  func(s *fixture, box, path string) outcome
}

var programs = []command{
	cli("cp BOX:PATH OUT", asFile),
	cli("cp BOX:PATH -", asFile),
	cli("cp file BOX:PATH", asDestination),
	cli("cp tree/. BOX:PATH", asDir),
	cli("cp - BOX:PATH", asDir),
	cli("cp BOX:PATH BOX:/copied", asFile),
	cli("bundle place tree BOX:PATH", asDir),
	cli("stage BOX file --dir PATH", asDir),
	cli("collect BOX OUT --dir PATH", asSkip),
	cli("ls -R BOX:PATH", asListed),
	cli("stat BOX:PATH", asItself),
	cli("cat BOX:PATH", asFile),
	cli("cat BOX:PATH --bytes 1-2", asFile),
	cli("cat BOX:PATH --tail 1", asFile),
	grep(asFile),
	cli("write BOX:PATH", asDestination),
	cli("rm -r BOX:PATH", asItself),
	cli("mkdir BOX:PATH", asDir),
	cli("mv BOX:PATH BOX:/moved", asItself),
	cli("mv BOX:/other BOX:PATH", asDestination),
	ticket("put", asDestination),
	ticket("get", asFile),
}

var routes = []command{
	route("GET file?path=PATH", asFile),
	route("PUT file?path=PATH", asDestination),
	route("GET archive?path=PATH", asDir),
	route("PUT archive?path=PATH", asDir),
	route("PUT archive?replace=true&path=PATH", asDir),
	route("GET stat?path=PATH", asItself),
	route("GET list?recursive=true&path=PATH", asListed),
	route("GET search?pattern=.&path=PATH", asFile),
	route("DELETE file?recursive=true&path=PATH", asItself),
	route("POST mkdir?path=PATH", asDir),
	route("POST move?to=/moved&path=PATH", asItself),
	route("POST move?path=/other&to=PATH", asDestination),
}

// fixture is a rig, and the canaries of its agent's host.
type fixture struct {
	*rig.Rig
	t    *testing.T
	host *hostile.Host
	http *http.Client
	// archive is the body of every upload. Like the local "tree", it has dir/file.
	archive []byte
	// followLinks makes every command follow links.
	followLinks bool
}

func start(t *testing.T) *fixture {
	s := &fixture{Rig: rig.Start(t, rig.Options{}), t: t, host: hostile.NewHost(t), archive: tarOf(t, file("dir/file"))}
	s.http = s.HTTP()
	s.http.Timeout = testkit.Patience
	testkit.WriteFile(t, s.Path("file"), "local")
	testkit.WriteFile(t, s.Path("tree/dir/file"), "local")
	s.Sluice("bundle", "create", "tree", "--name", "tree").OK()
	return s
}

func cli(line string, want answers) command {
	return command{line, want, func(s *fixture, box, path string) outcome {
		fill := strings.NewReplacer("BOX", box, "PATH", path, "OUT", "out-"+box)
		args := strings.Fields(line)
		for i := range args {
			args[i] = fill.Replace(args[i])
		}
		if s.followLinks {
			args = append(args, "--follow-links")
		}
		cmd := s.Command(args...)
		cmd.Stdin = bytes.NewReader(s.archive)
		return outcomeOf(rig.Run(s.t, cmd))
	}}
}

// grep searches for every line. To find none is not a failure.
func grep(want answers) command {
	search := cli("grep . BOX:PATH", want)
	return command{search.name, want, func(s *fixture, box, path string) outcome {
		got := search.run(s, box, path)
		if got.output == "" {
			got.code = ""
		}
		return got
	}}
}

// outcomeOf takes the code from the last brackets, since skips come first.
func outcomeOf(r rig.Result) outcome {
	o := outcome{output: r.Stdout + r.Stderr}
	if r.Exit != 0 {
		o.code = "no code"
		for line := range strings.Lines(r.Stderr) {
			if text, ok := strings.CutSuffix(line, "]\n"); ok {
				o.code = copywork.Code(text[strings.LastIndex(text, "[")+1:])
			}
		}
	}
	return o
}

func ticket(direction string, want answers) command {
	issue := cli("ticket "+direction+" BOX:PATH", want)
	return command{issue.name, want, func(s *fixture, box, path string) outcome {
		issued := issue.run(s, box, path)
		if issued.code != "" {
			return issued
		}
		return s.request(strings.ToUpper(direction), strings.Fields(issued.output)[0], "", nil)
	}}
}

func route(line string, want answers) command {
	method, target, _ := strings.Cut(line, " ")
	return command{line, want, func(s *fixture, box, path string) outcome {
		address := s.URL + "/v1/sandboxes/" + box + "/" + strings.Replace(target, "PATH", url.QueryEscape(path), 1)
		if s.followLinks {
			address += "&follow_links=true"
		}
		return s.request(method, address, s.Config.Key, nil)
	}}
}

func (s *fixture) request(method, target, key string, body []byte) outcome {
	if method == http.MethodPut {
		body = s.archive
	}
	req, err := http.NewRequestWithContext(s.t.Context(), method, target, bytes.NewReader(body))
	testkit.Must(s.t, err)
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	if method == http.MethodPost && body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := s.http.Do(req)
	testkit.Must(s.t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	testkit.Must(s.t, err)
	if resp.StatusCode < http.StatusBadRequest {
		return outcome{output: string(reply)}
	}
	return outcome{rig.Decode[wire.Problem](s.t, string(reply)).Code, string(reply)}
}

func file(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg} }
func dir(name string) tar.Header  { return tar.Header{Name: name, Typeflag: tar.TypeDir} }

func symlink(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
}

// tarOf makes a tar whose files are empty.
func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var blob bytes.Buffer
	w := tar.NewWriter(&blob)
	for _, hdr := range headers {
		hdr.Mode |= 0o755
		testkit.Must(t, w.WriteHeader(&hdr))
	}
	testkit.Must(t, w.Close())
	return blob.Bytes()
}
