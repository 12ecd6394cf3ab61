//go:build releases

package compatibility

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// These tests are about the first release, which has no live path, no conditions and no following of links.
const firstRelease = "1900f14"

const threeLines = "one\ntwo\nthree\n"

// digestOfThreeLines is an ETag that every version understands.
var digestOfThreeLines = fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(threeLines)))

func firstAndToday(t *testing.T) (first, today version) {
	t.Parallel()
	return buildRelease(t, firstRelease), version{"today", rig.ModuleDir(), rig.Bin(t)}
}

// addFiles fills a host's sandbox, and returns a function which checks that nothing in it has changed.
func (s *fixture) addFiles(host *rig.Agent) (checkUnchanged func()) {
	testkit.WriteFile(s.t, inBox(host, "dir/f"), threeLines)
	testkit.WriteFile(s.t, inBox(host, "dir/large"), large)
	testkit.Must(s.t, os.Symlink("dir", inBox(host, "link")))
	before := testkit.Snap(s.t, inBox(host, ""))
	return func() { testkit.Same(s.t, testkit.Snap(s.t, inBox(host, "")), before) }
}

func TestTheFirstAgentServesItsRoutesAndRefusesTheRest(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, today, today)
	defer s.addFiles(s.addHost("host", first))()
	const box = " /v1/sandboxes/box"
	const file = box + "/file?path=/dir/f"

	entry := rig.Decode[copywork.Entry](t, s.do(200, "GET"+box+"/stat?path=/dir/f", "").body)
	same(t, "the size", fmt.Sprint(entry.Size), fmt.Sprint(len(threeLines)))
	listing := rig.Decode[struct{ Items []copywork.Entry }](t, s.do(200, "GET"+box+"/list?path=/&recursive=true", "").body)
	same(t, "the count of entries", fmt.Sprint(len(listing.Items)), "4")
	same(t, "the file", s.do(200, "GET"+file, "", "If-Match: "+digestOfThreeLines).body, threeLines)
	same(t, "the range", s.do(206, "GET"+box+"/file?path=/dir/large", "", "Range: bytes=7-99999").body, large[7:100_000])
	s.do(412, "GET"+file, "", `If-Match: "`+strings.Repeat("0", 64)+`"`)
	s.readsAsEver()

	s.do(422, "HEAD"+file, "")
	for _, request := range [][]string{
		{"GET" + box},
		{"GET" + box + "/search?path=/&pattern=one"},
		{"GET" + box + "/watch?path=/"},
		{"GET" + file + "&follow=true"},
		{"GET" + file + "&lines=1-2"},
		{"GET" + file + "&tail=1"},
		{"GET" + file, `If-Match: "1-2-3"`},
		{"GET" + box + "/stat?path=/dir/f&digest=true"},
		{"GET" + box + "/list?path=/&include=dir"},
		{"GET" + box + "/list?path=/&exclude=dir"},
		{"GET" + box + "/list?path=/&max_depth=2"},
		{"GET" + box + "/list?path=/&gitignore=true"},
		{"GET" + box + "/list?path=/link&follow_links=true"},
		{"GET" + box + "/stat?path=/link&follow_links=true"},
		{"GET" + box + "/file?path=/link/f&follow_links=true"},
		{"GET" + box + "/archive?path=/link&follow_links=true"},
		{"PUT" + box + "/file?path=/link/f&follow_links=true"},
		{"PUT" + file, "If-Match: " + digestOfThreeLines},
		{"PUT" + file, "If-None-Match: *"},
		{"DELETE" + file, "If-Match: " + digestOfThreeLines},
	} {
		problem := s.do(422, request[0], "", request[1:]...).body
		if !strings.Contains(problem, `"unsupported"`) || !strings.Contains(problem, "Upgrade sluice-agent") {
			t.Errorf("%q gives %s", request, problem)
		}
	}
	for _, option := range []string{`"user":"app"`, `"grace":"1s"`, `"stdin":"a"`, `"background":true`} {
		rig.Contains(t, s.do(422, "POST"+box+"/exec", `{"args":["true"],`+option+`}`).body, "Upgrade sluice-agent")
	}
}

// readsAsEver makes the reads of the first release with today's command and client.
func (s *fixture) readsAsEver() {
	t := s.t
	entry := rig.Decode[copywork.Entry](t, s.sluice("stat", "--json", "box:/link").OK().Stdout)
	same(t, "the link's target", entry.Target, "dir")
	same(t, "the listing", s.sluice("ls", "box:/dir").OK().Stdout, "f\nlarge\n")
	same(t, "the files", s.sluice("cat", "box:/dir/f", "box:/dir/large").OK().Stdout, threeLines+large)
	same(t, "the range", s.sluice("cat", "--bytes", "4-6", "box:/dir/f").OK().Stdout, "two")
	var content strings.Builder
	_, err := s.Client(s.Config).
		ReadFile(t.Context(), client.Remote{Sandbox: "box", Path: "/dir/large"}, &content, client.Options{})
	testkit.Must(t, err)
	same(t, "the file", content.String(), large)
}

func TestTheFirstHubServesTodaysClientAndRefusesWhatIsNew(t *testing.T) {
	first, today := firstAndToday(t)
	s := newFixture(t, first, today)
	defer s.addFiles(s.addHost("host", today))()
	s.readsAsEver()
	testkit.WriteFile(t, s.Path("local"), "other")
	key := s.newKey("--allow", "read")
	for _, command := range []string{
		"sandbox show box",
		"grep one box:/",
		"watch box:/",
		"cat --follow box:/dir/f",
		"cat --lines 1-2 box:/dir/f",
		"cat --tail 1 box:/dir/f",
		"cat -L box:/link/f",
		"stat --digest box:/dir/f",
		"stat -L box:/link",
		"ls --include f box:/dir",
		"ls --exclude f box:/dir",
		"ls --max-depth 1 box:/",
		"ls --gitignore box:/",
		"cp -L local box:/link/f",
		"write --create box:/dir/f",
		"write --if-match " + digestOfThreeLines + " box:/dir/f",
		"rm --if-match " + digestOfThreeLines + " box:/dir/f",
		"work ls --open",
		"audit",
		"usage --by key",
		"provider ls --state online",
		"provider cordon host",
		"key create --allow read --path /dir",
		"key create --allow read --sandbox box --sandbox other",
		"key create --allow read --rate 10",
		"key create --allow read --quota 1MiB",
		"key rotate " + key.ID,
		"key revoke --cascade " + key.ID,
		"login --token-file local",
	} {
		exit := 1
		if strings.HasPrefix(command, "grep") {
			exit = 2 // For grep, 1 means that nothing has matched.
		}
		s.sluice(strings.Fields(command)...).Fails(exit, copywork.Unsupported, "Upgrade the hub")
	}
	s.as(key.Secret).sluice("stat", "box:/").OK()
	for _, flag := range []string{"-i", "-t", "--user=app", "--grace=1s", "--background"} {
		s.sluice("exec", "box", flag, "--", "true").Fails(125, copywork.Unsupported)
	}
	c := s.Client(s.Config)
	file := client.Remote{Sandbox: "box", Path: "/dir/f"}
	_, editErr := c.Edit(t.Context(), file, "one", "1", client.EditOptions{})
	_, readErr := c.Read(t.Context(), file, io.Discard, client.ReadOptions{IfMatch: "1-2-3"})
	if !errors.Is(editErr, copywork.Unsupported) || !errors.Is(readErr, copywork.Unsupported) {
		t.Errorf("an edit gives %v, and a conditional read gives %v", editErr, readErr)
	}
}
