package live

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

var linksFollow = client.Options{FollowLinks: true}

func TestFollowingLinks(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	conditionRun(r, "reads", linksReads)
	conditionRun(r, "changes", linksChanges)
	conditionRun(r, "the last name of what is removed or moved", linksLastName)
	conditionRun(r, "not inside a tree", linksInsideTree)
	conditionRun(r, "HTTP and tickets", linksHTTP)
	conditionRun(r, "loops and dead ends", linksLimits)
	conditionRun(r, "a user's link lends no right to read", linksOwnerReads)
	conditionRun(r, "a user's link lends no right to search or watch", linksOwnerStreams)
	conditionRun(r, "a user's link lends no right to write", linksOwnerChanges)
	conditionRun(r, "staged work makes the link", linksAfterStagedWork)
	conditionRun(r, "an older change does not overwrite a later one", linksOrder)
	conditionRun(r, "the link changes while the agent is down", linksCrashes)
}

// linksRun runs a command of sluice with -L. A word that starts with a colon is a path in the sandbox.
func linksRun(b conditionBox, line string) rig.Result {
	b.Helper()
	cmd := b.Command(append(strings.Fields(strings.ReplaceAll(line, " :", " "+b.Box+":")), "-L")...)
	cmd.Stdin = strings.NewReader("stdin")
	return rig.Run(b, cmd)
}

func linksWrite(b conditionBox, path, content string, opts client.Options) (copywork.Receipt, error) {
	return b.client.WriteFile(b.Context(), b.at(path), strings.NewReader(content), opts)
}

func linksResolved(b conditionBox, receipt copywork.Receipt, want string) {
	b.Helper()
	rig.Equal(b, "the resolved path", fmt.Sprint(receipt.Resolved), want)
}

func linksReads(b conditionBox) {
	treetest.Plant(b, b.Guest, "usr/lib/real=content", "etc/release->../usr/lib/real", "lib->/usr/lib", "up->../../../lib")
	b.Sluice("cat", b.Box+":/etc/release").Fails(1, copywork.Symlink, "--follow-links")
	for _, path := range []string{"/etc/release", "/lib/real", "/up/real"} {
		rig.Equal(b, path, linksRun(b, "cat :"+path).OK().Stdout, "content")
	}
	rig.Equal(b, "a range", linksRun(b, "cat :/etc/release --bytes 1-3").OK().Stdout, "ont")
	rig.Contains(b, linksRun(b, "stat :/etc/release").OK().Stdout, b.etag("/usr/lib/real"))
	rig.Contains(b, linksRun(b, "grep content :/up").OK().Stdout, "/up/real:content")
	rig.Contains(b, linksRun(b, "ls :/up").OK().Stdout, "real")

	read, err := b.client.Read(b.Context(), b.at("/etc/release"), io.Discard, client.ReadOptions{FollowLinks: true})
	b.Must(err)
	linksResolved(b, read.Receipt, "/usr/lib/real")
	receipt := linksRun(b, "cp :/etc/release . --json").OK().Receipt()
	linksResolved(b, receipt, "/usr/lib/real")
	linksRun(b, "cp :/up .").OK()
	linksRun(b, "sync :/up synced").OK()
	treetest.Holds(b, b.Local, "release=content", "up/real=content", "synced/real=content")

	var archive bytes.Buffer
	_, err = b.client.ReadArchive(b.Context(), b.at("/up"), &archive, linksFollow)
	b.Must(err)
	rig.Contains(b, archive.String(), "up/real")
}

func linksChanges(b conditionBox) {
	links := []string{"dir->/real", "file->real/file", "dangling->real/new/made"}
	treetest.Plant(
		b,
		b.Guest,
		append(links, "real/file=old", "real/gone=old", "real/from=moved", "real/synced/extra=old")...)
	treetest.Plant(b, b.Local, "copied=local", "tree/leaf=local")
	receipt, err := linksWrite(
		b,
		"/file",
		"new",
		client.Options{FollowLinks: true, Condition: conditionIfMatch(b.etag("/real/file"))},
	)
	b.Must(err)
	linksResolved(b, receipt, "/real/file")
	for _, line := range []string{
		"write :/dangling --create", "cp copied :/dir", "cp tree :/dir", "mkdir :/dir/empty", "rm :/dir/gone",
		"mv :/dir/from :/dir/to", "sync tree :/dir/synced --delete", "stage " + b.Box + " copied --dir /dir/inputs",
	} {
		linksRun(b, line).OK()
	}
	treetest.Holds(b, b.Guest, append(links, "real/file=new", "real/new/made=stdin", "real/copied=local",
		"real/tree/leaf=local", "real/empty/", "real/to=moved", "real/synced/leaf=local", "real/inputs/copied=local")...)
}

func linksLastName(b conditionBox) {
	treetest.Plant(b, b.Guest, "real/file=kept", "a->real", "b->real/file", "c->real/file", "dir->real", "x=x", "y=y")
	linksRun(b, "rm -r :/a/").Fails(1, copywork.Symlink)
	for _, line := range []string{"rm -r :/a", "mv :/b :/moved", "mv :/x :/c", "mv :/y :/dir"} {
		linksRun(b, line).OK()
	}
	treetest.Holds(b, b.Guest, "real/file=kept", "real/y=y", "moved->real/file", "c=x", "dir->real")
}

func linksInsideTree(b conditionBox) {
	treetest.Plant(b, b.Guest, "real/inner->../elsewhere", "real/sub->inner", "elsewhere/file=old", "dir->real")
	treetest.Plant(b, b.Local, "tree/inner/file=new")
	if listing := linksRun(b, "ls -R :/dir").OK().Stdout; strings.Contains(listing, "file") {
		b.Errorf("the listing went through a link:\n%s", listing)
	}
	linksRun(b, "cp tree/. :/dir").Fails(1, copywork.Symlink)
	treetest.Holds(b, b.Guest+"/elsewhere", "file=old")
}

func linksHTTP(b conditionBox) {
	treetest.Plant(b, b.Guest, "real=old", "link->real")
	rig.Equal(
		b,
		"the class of a PUT",
		b.request("PUT", "file?path=/link&follow_links=true", "If-Match", "*", []byte("put"))/100,
		2,
	)
	rig.Equal(b, "a GET", b.request("GET", "file?path=/link&follow_links=true", "Accept", "*/*", nil), http.StatusOK)
	treetest.Holds(b, b.Guest, "real=put", "link->real")
	use := func(direction, body string) string {
		url := strings.Fields(linksRun(b, "ticket "+direction+" :/link").OK().Stdout)[0]
		req, err := http.NewRequestWithContext(b.Context(), strings.ToUpper(direction), url, strings.NewReader(body))
		b.Must(err)
		resp, err := b.Rig.HTTP().Do(req)
		b.Must(err)
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		b.Must(err)
		return string(reply)
	}
	use("put", "ticket")
	rig.Equal(b, "the download", use("get", ""), "ticket")
	treetest.Holds(b, b.Guest, "real=ticket", "link->real")
}

func linksLimits(b conditionBox) {
	treetest.Plant(
		b,
		b.Guest,
		"0=content",
		"d/",
		"a->b",
		"b->a",
		"missing->absent/../0",
		"staging->"+copywork.StagingPrefix+"x",
		"long->"+strings.Repeat("d/../", 700)+"longer",
		"longer->"+strings.Repeat("d/../", 700)+"0",
	)
	for i := range 41 {
		b.Must(os.Symlink(fmt.Sprint(i), fmt.Sprint(b.Guest, "/", i+1)))
	}
	linksRun(b, "cat :/40").OK()
	for path, code := range map[string]copywork.Code{
		"/41": copywork.Symlink, "/a": copywork.Symlink, "/missing": copywork.NotFound, "/1/below": copywork.NotADirectory,
		"/staging": copywork.InvalidPath, "/long": copywork.LimitExceeded,
	} {
		linksRun(b, "cat :"+path).Fails(1, code)
		linksRun(b, "write :"+path).Fails(1, code)
	}
}

// linksPlantUsers makes a small system. User 1000 owns /home and the link /home/root, which leads to the root.
func linksPlantUsers(b conditionBox) {
	testkit.NeedRoot(b)
	treetest.Plant(
		b,
		b.Guest,
		"etc/public=public",
		"etc/shadow=SECRET",
		"etc/closed/SECRET=SECRET",
		"etc/closed/out->/etc/public",
		"tmp/roots=root",
		"home/own/file=own",
		"home/mixed/roots/file=root",
		"home/readonly=root",
		"home/root->/",
		"byRoot->/home/root/etc/shadow",
		"shadow->etc/shadow",
	)
	for _, path := range []string{"", "/root", "/own", "/own/file", "/mixed"} {
		b.Must(os.Lchown(b.Guest+"/home"+path, 1000, 1000))
	}
	for path, mode := range map[string]os.FileMode{
		"": 0o755, "/etc/shadow": 0o640, "/etc/closed": 0o700, "/tmp": 0o777 | os.ModeSticky, "/tmp/roots": 0o666,
	} {
		b.Must(os.Chmod(b.Guest+path, mode))
	}
}

const linksRefusal = "the symlink /home/root belongs to user 1000"

func linksOwnerReads(b conditionBox) {
	linksPlantUsers(b)
	rig.Equal(b, "a public file", linksRun(b, "cat :/home/root/etc/public").OK().Stdout, "public")
	rig.Equal(b, "a file behind root's link", linksRun(b, "cat :/shadow").OK().Stdout, "SECRET")
	for _, line := range []string{
		"cat :/home/root/etc/shadow", "cat :/byRoot", "cat :/home/root/shadow", "cat :/home/root/etc/closed/SECRET",
		"cat :/home/root/etc/closed/out", "stat :/home/root/etc/shadow --digest", "ls :/home/root/etc/closed",
		"cp :/home/root/etc copy", "sync :/home/root/etc synced",
	} {
		linksRun(b, line).Fails(1, copywork.PermissionDenied, linksRefusal)
	}
	// These succeed, and leave out what the user could not read.
	for _, line := range []string{
		"ls -R :/home/root/etc", "collect " + b.Box + " collected --dir /home/root/etc", "stat :/home/root/etc/shadow",
	} {
		out := linksRun(b, line).OK().Stdout
		if strings.Contains(out, "SECRET") || strings.Contains(out, b.etag("/etc/shadow")) {
			b.Errorf("%s gave:\n%s", line, out)
		}
	}
	treetest.Holds(b, b.Local+"/collected", "public=public")
}

func linksOwnerStreams(b conditionBox) {
	linksPlantUsers(b)
	found := linksRun(b, "grep public|SECRET :/home/root/etc")
	rig.Equal(b, "the matches", found.Line(), "/home/root/etc/public:public")
	rig.Contains(b, found.Stderr, linksRefusal)

	enough := errors.New("enough")
	follow := func(path string) error {
		opts := client.FollowOptions{FollowLinks: true}
		return b.client.Follow(b.Context(), b.at(path), opts, func(copywork.Chunk) error { return enough })
	}
	rig.Equal(b, "how a follow of a public file ends", follow("/home/root/etc/public"), enough)
	b.fails("a follow", follow("/home/root/etc/shadow"), copywork.PermissionDenied)

	var first copywork.Event
	watch := func(path string) error {
		return b.client.Watch(b.Context(), b.at(path), client.WatchOptions{FollowLinks: true}, func(e copywork.Event) error {
			if e.Type != copywork.EventReady {
				first = e
				return enough
			}
			testkit.WriteFile(b, b.Guest+"/etc/closed/hidden", "")
			testkit.WriteFile(b, b.Guest+"/etc/seen", "")
			return nil
		})
	}
	b.fails("a watch", watch("/home/root/etc/closed"), copywork.PermissionDenied)
	rig.Equal(b, "how a watch of a public directory ends", watch("/home/root/etc"), enough)
	rig.Equal(b, "the first event", first, copywork.Event{Type: copywork.EventCreated, Path: "seen"})
}

func linksOwnerChanges(b conditionBox) {
	linksPlantUsers(b)
	treetest.Plant(b, b.Local, "tree/a=new", "tree/roots/file=new", "empty/")
	const via = ":/home/root"
	testkit.WriteFile(b, b.Guest+"/disguise/inner/"+copywork.StagingPrefix+"x/file", "root")
	b.Must(errors.Join(os.Chown(b.Guest+"/disguise", 1000, 1000), os.Chown(b.Guest+"/disguise/inner", 1000, 1000)))
	before := testkit.Snap(b, b.Guest+"/home/mixed/roots")
	for _, line := range []string{
		"write @/etc/public", "write @/etc/new/file", "write @/tmp/roots", "write @/home/readonly", "mkdir @/etc/new",
		"rm @/etc/public", "rm @/tmp/roots", "rm -r @/home/mixed", "rm -r @/disguise/inner",
		"mv @/etc/public :/home/taken",
		"mv :/home/own/file @/etc", "mv :/home/own/file @/etc/closed", "mv @/home/mixed/roots :/home/own",
		"cp tree/. @/etc", "cp tree/. @/home/mixed", "cp tree/. @/home/mixed --replace", "sync empty @/home/mixed --delete",
	} {
		linksRun(b, strings.ReplaceAll(line, "@", via)).Fails(1, copywork.PermissionDenied, linksRefusal)
	}
	testkit.Same(b, testkit.Snap(b, b.Guest+"/home/mixed/roots"), before)
	treetest.Holds(b, b.Guest+"/home", "own/file=own", "mixed/roots/file=root", "readonly=root", "root->/")
	for _, line := range []string{
		"write @/tmp/new", "write @/home/own/file", "write @/home/own/a/b/file", "mkdir @/etc", "mkdir @/tmp/c/d",
		"mv @/home/own/file @/home/own/moved",
	} {
		linksRun(b, strings.ReplaceAll(line, "@", via)).OK()
	}
	treetest.Holds(b, b.Guest+"/home/own", "moved=stdin", "a/b/file=stdin")
	treetest.Holds(b, b.Guest+"/tmp", "roots=root", "new=stdin", "c/d/")
	b.Must(os.RemoveAll(b.Guest + "/home/own/a"))
	linksRun(b, "cp tree/. "+via+"/home/own --owner 1000:1000").OK()
	linksRun(b, "sync tree "+via+"/home/own --delete").OK()
	treetest.Holds(b, b.Guest+"/home/own", "a=new", "roots/file=new")
	linksRun(b, "rm -r "+via+"/home/own").OK()
	rig.Equal(b, "whether /home/own exists", rig.Exists(b.Guest+"/home/own"), false)
}

func linksAfterStagedWork(b conditionBox) {
	const step = "agent.staged"
	b.Rig.Arm(b, step)
	archive := treetest.Tar(b, nil, "link->real")
	_, err := b.client.WriteArchive(b.Context(), b.at("/dir"), bytes.NewReader(archive), client.Options{Detach: true})
	b.Must(err)
	b.Rig.AwaitStep(b, step)
	_, err = linksWrite(b, "/dir/link", "new", client.Options{FollowLinks: true, Detach: true})
	b.Must(err)
	b.Rig.Release(step)
	b.etag("/dir") // a read waits for staged work
	treetest.Holds(b, b.Guest, "dir/link->real", "dir/real=new")
}

func linksOrder(b conditionBox) {
	treetest.Plant(b, b.Guest, "real=old", "link->real")
	for _, paths := range [][2]string{{"/link", "/real"}, {"/real", "/link"}} {
		write := func(path, content string) error {
			_, err := linksWrite(b, path, content, client.Options{FollowLinks: path == "/link"})
			return err
		}
		// The older change pauses before it enters the fence, so only the scheduler can keep the later one back.
		finish := conditionPauseAt(b.Workspace, "agent.staged", func() error { return write(paths[0], "older") })
		_, err := linksWrite(b, paths[1], "later", client.Options{FollowLinks: paths[1] == "/link", Detach: true})
		b.Must(errors.Join(err, finish()))
		b.etag("/real") // a read waits for staged work
		treetest.Holds(b, b.Guest, "real=later", "link->real")
	}
}

func linksCrashes(b conditionBox) {
	treetest.Plant(b, b.Guest, "first/", "second/", "link->first")
	point := func(target string) {
		b.Must(os.Remove(b.Guest + "/link"))
		b.Must(os.Symlink(target, b.Guest+"/link"))
	}
	for _, step := range []string{"agent.staged", "agent.planned", "tree.renamed", "agent.recorded"} {
		point("first")
		var receipt copywork.Receipt
		finish := conditionPauseAt(b.Workspace, step, func() (err error) {
			receipt, err = linksWrite(b, "/link/file", step, linksFollow)
			return err
		})
		conditionCrash(b.Workspace, step, func() { point("second") })
		b.Must(finish())
		linksResolved(b, receipt, "/first/file")
		conditionAwaitTidy(b, b.Guest+"/first")
		treetest.Holds(b, b.Guest, "first/file="+step, "second/", "link->second")
	}

	// A work that has failed removes its staging name once more after a restart, in case the first try failed too.
	point("first")
	finish := conditionPauseAt(b.Workspace, "agent.staged", func() error {
		_, err := linksWrite(b, "/link/new", "new", client.Options{FollowLinks: true, Condition: conditionCreate})
		return err
	})
	staging, err := filepath.Glob(b.Guest + "/first/" + copywork.StagingPrefix + "*")
	b.Must(err)
	testkit.WriteFile(b, b.Guest+"/first/new", "guest")
	b.Rig.Arm(b, "agent.finished")
	b.Rig.Release("agent.staged")
	b.Rig.AwaitStep(b, "agent.finished")
	conditionCrash(b.Workspace, "agent.finished", func() {
		testkit.WriteFile(b, staging[0], "left behind")
		point("second")
	})
	b.fails("the write", finish(), copywork.PreconditionFailed)
	conditionAwaitTidy(b, b.Guest+"/first")
	treetest.Holds(b, b.Guest, "first/file=agent.recorded", "first/new=guest", "second/", "link->second")
}
