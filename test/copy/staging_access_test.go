package copy

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

const (
	guestUser = 1000
	otherUser = 1001
)

// ownedWorkspace is a sandbox whose user is not root, with a directory /work of that user's.
func ownedWorkspace(t *testing.T, opts rig.Options) workspace {
	testkit.NeedRoot(t)
	opts.NoAgent = true
	r := start(t, opts)
	r.Agent = r.Enroll("host")
	agent := r.Agent.Command()
	agent.Args = append([]string{"sh", "-c", `umask 077 && exec "$@"`, "sh"}, agent.Args...) // as its unit starts it
	agent.Path = "/bin/sh"
	r.Agent.Launch(agent)
	r.Agent.AwaitLog("linked to the hub")
	s := newWorkspace(t, r)
	treetest.Plant(t, s.Guest, "work/src/main.js=old", "work/src/gone.js=old")
	s.shell(s.Guest, "chown -R 1000:1000 .")
	return s
}

// as prepares a program that a user of the sandbox runs in /work.
func (s workspace) as(uid uint32, program string, args ...string) *exec.Cmd {
	cmd := rig.Command(program, []string{"LC_ALL=C", "HOME=/nonexistent"}, args...)
	cmd.Dir = filepath.Join(s.Guest, "work")
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid}
	return cmd
}

// unpackUpToTheEnd pipes a tar into /work, and holds back the end of a last large file until finish is called.
func (s workspace) unpackUpToTheEnd(modes map[string]int64, layout ...string) (staging string, finish func()) {
	s.Helper()
	archive := treetest.Tar(s, func(hdr *tar.Header) {
		if mode, ok := modes[hdr.Name]; ok {
			hdr.Mode = mode
		}
	}, append(layout, "last="+strings.Repeat("x", 8<<20))...)
	cmd := s.Command("cp", "--compress", "never", "-", s.Box+":/work")
	stdin, err := cmd.StdinPipe()
	s.Must(err)
	client := rig.Launch(s, cmd)
	_, err = stdin.Write(archive[:len(archive)-4096])
	s.Must(err)
	testkit.Eventually(s, "the last file is being staged", func() bool {
		found, _ := filepath.Glob(filepath.Join(s.Guest, "work", copywork.StagingPrefix+"*", "last"))
		if len(found) == 1 {
			staging = filepath.Dir(found[0])
		}
		return staging != ""
	})
	return staging, func() {
		_, err := stdin.Write(archive[len(archive)-4096:])
		s.Must(errors.Join(err, stdin.Close()))
		client.Wait().OK()
	}
}

func TestTheGuestCanReadButNotChangeATreeThatIsArriving(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{})
	modes := map[string]int64{".env": 0o600, "private/": 0o700, "shared/": 0o777, "shared/file": 0o666, "locked/": 0o555}
	layout := []string{
		"src/", "src/main.js=new", ".env=secret", "private/", "private/key=secret", "shared/", "shared/file=F",
		"locked/", "locked/file=F", "implied/file=F", "src/revisited=R", "private/revisited=secret", "twin=>src/main.js",
	}
	staging, finish := s.unpackUpToTheEnd(modes, layout...)

	if got := rig.Run(t, s.as(guestUser, "find", ".", "!", "-readable")).OK().Stdout; got != "" {
		t.Errorf("the sandbox's user cannot read:\n%s", got)
	}
	for _, uid := range []uint32{guestUser, otherUser} {
		if got := rig.Run(t, s.as(uid, "find", staging, "-writable")).Stdout; got != "" {
			t.Errorf("user %d can change:\n%s", uid, got)
		}
	}
	if got := rig.Run(t, s.as(otherUser, "grep", "-rls", "secret", staging)).Stdout; got != "" {
		t.Errorf("another user can read:\n%s", got)
	}

	finish()
	s.ownedBy(s.Guest, guestUser, guestUser)
	for name, mode := range modes {
		s.hasMode(fs.FileMode(mode), s.Guest, "work", name)
	}
	s.hasMode(0o644, s.Guest, "work/private/revisited")
	s.hasMode(0o755, s.Guest, "work/implied")
}

func TestStagingShowsNothingThatAnExistingDirectoryHides(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{})
	s.shell(s.Guest, "mkdir -m 700 work/roots work/stated")
	staging, finish := s.unpackUpToTheEnd(
		map[string]int64{"stated/": 0o700},
		"roots/key=secret",
		"stated/",
		"stated/key=secret",
	)
	if got := rig.Run(t, s.as(guestUser, "grep", "-rls", "secret", staging)).Stdout; got != "" {
		t.Errorf("the sandbox's user can read:\n%s", got)
	}
	finish()
	s.hasMode(0o700, s.Guest, "work/roots")
}

// The merge has the agent's privileges, so it would put whatever the guest slipped in where the guest may not write.
func TestTheGuestCannotAddToAMergeThatIsAboutToBePublished(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{Crashpoints: true})
	s.shell(s.Guest, "mkdir -p work/system/etc")
	treetest.Plant(t, s.Local, "tree/etc/motd=hello")
	s.Rig.Arm(t, "agent.planned")
	client := rig.Launch(t, s.Command("cp", "tree/.", s.Box+":/work/system"))
	s.Rig.AwaitStep(t, "agent.planned")
	if got := rig.Run(t, s.as(guestUser, "find", "system", "-type", "d", "-writable")).OK().Stdout; got != "" {
		t.Errorf("the sandbox's user can add to:\n%s", got)
	}
	s.Rig.Release("agent.planned")
	client.Wait().OK()
}

func TestATarThatRepeatsANameStillGetsItsOwner(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{})
	layout := []string{"a/file=first", "a/twin=>a/file", "b/", "b/file=F", "a/", "a/file=second", "c/file=F"}
	s.unpack(treetest.Tar(t, nil, layout...), "/new").OK()
	treetest.Holds(t, filepath.Join(s.Guest, "new"), "a/file=second", "a/twin=first", "b/file=F", "c/file=F")
	s.ownedBy(s.Guest, guestUser, guestUser)
}

// watchScript prints the content of src/main.js whenever Node reports that it has changed.
const watchScript = `
const fs = require("fs");
fs.watch(".", { recursive: true }, (event, name) => {
	if (name === "src/main.js") console.error("saw", fs.readFileSync(name, "utf8"));
}).on("error", (error) => { console.error("failed", error.message); process.exit(1); });
console.error("watching");
`

func TestAWatcherAndGitSurviveASync(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{Crashpoints: true})
	git, bin := testkit.NeedProgram(t, "git"), testkit.TempDir(t)
	rig.Install(t, testkit.NeedProgram(t, "node"), bin) // root's own may be out of the user's reach
	rig.Run(t, s.as(guestUser, git, "init", "-q")).OK()
	watcher := rig.Launch(t, s.as(guestUser, filepath.Join(bin, "node"), "-e", watchScript))
	watcher.AwaitLog("watching")

	treetest.Plant(t, s.Local, "src/main.js=edited", "src/lib/new.js=N", "src/.env=secret")
	s.Must(os.Chmod(filepath.Join(s.Local, "src/.env"), 0o600))
	s.Rig.Arm(t, "tree.received")
	client := rig.Launch(t, s.Command("sync", "--delete", "--exclude", ".git", ".", s.Box+":/work"))
	s.Rig.AwaitStep(t, "tree.received")
	for _, look := range [][]string{{"find", ".", "!", "-readable"}, {git, "add", "--dry-run", "src"},
		{git, "status", "-uall"}} {
		if result := rig.Run(t, s.as(guestUser, look[0], look[1:]...)).
			OK(); result.Stderr != "" ||
			look[0] == "find" && result.Stdout != "" {
			t.Errorf("%q printed %s%s", look, result.Stdout, result.Stderr)
		}
	}
	s.Rig.Release("tree.received")
	client.Wait().OK()
	watcher.AwaitLog("saw edited")
	if watcher.Exited() {
		t.Errorf("the watcher died:\n%s", watcher.Log())
	}
}

func TestTheGuestCannotHaveAnotherUsersDirectoryHandedToIt(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{})
	s.shell(s.Guest, "mkdir work/mine && chown 1000 work/mine && mkdir -m 700 work/mine/b")
	staging, finish := s.unpackUpToTheEnd(map[string]int64{"p/": 0o700}, "p/", "p/a/", "p/a/b/")
	swap := `chmod u+w "$0/p" && mv "$0/p/a" "$0/p/aside" && mv mine "$0/p/a" && chmod u-w "$0/p"`
	rig.Run(t, s.as(guestUser, "sh", "-c", swap, staging)).OK()
	victim, err := os.Open(filepath.Join(staging, "p/a/b"))
	s.Must(err)
	defer victim.Close()
	finish() // the copy is staged anew
	var st syscall.Stat_t
	s.Must(syscall.Fstat(int(victim.Fd()), &st))
	if st.Uid != 0 {
		t.Errorf("root's directory was given to user %d", st.Uid)
	}
}

func TestTheGuestCannotAddToTheStandInOfASharedDirectory(t *testing.T) {
	s := ownedWorkspace(t, rig.Options{Crashpoints: true})
	s.shell(s.Guest, "mkdir -m 1777 work/tmp")
	s.shell(s.Local, "mkdir -m 1777 tmp && echo new > tmp/file")
	s.Rig.Arm(t, "agent.planned")
	client := rig.Launch(t, s.Command("cp", "./.", s.Box+":/work"))
	s.Rig.AwaitStep(t, "agent.planned")
	standIns, err := filepath.Glob(filepath.Join(s.Guest, "work", copywork.StagingPrefix+"*", "tmp"))
	s.Must(err)
	if rig.Run(t, s.as(otherUser, "touch", standIns[0]+"/planted")).Exit == 0 {
		t.Error("another user can add to the merge")
	}
	s.Rig.Release("agent.planned")
	client.Wait().OK()
}
