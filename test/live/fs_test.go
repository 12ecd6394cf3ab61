package live

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"testing"
	"testing/fstest"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestASandboxAsAFileSystem(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	c := r.Client(r.Config)
	open := func(w rig.Workspace, root string, opts client.FSOptions) fs.FS {
		return c.FS(w.Context(), client.Remote{Sandbox: w.Box, Path: root}, opts)
	}

	r.InWorkspace("it passes fstest", func(w rig.Workspace) {
		names := []string{"a.txt", "dir/b c?&%.txt", "dir/deep/日本.txt", "dir/deep/empty"}
		for i, name := range names {
			testkit.WriteFile(w, w.Guest+"/work/"+name, testkit.NoiseString(1, (len(names)-1-i)*300))
		}
		w.Must(os.Mkdir(w.Guest+"/work/nothing", 0o700))
		w.Must(fstest.TestFS(open(w, "/work", client.FSOptions{}), names...))
		if _, err := fs.Stat(open(w, "", client.FSOptions{}), "work/a.txt"); err != nil {
			w.Errorf("from the sandbox's root: %v", err)
		}
	})

	r.InWorkspace("it passes fstest with links", func(w rig.Workspace) {
		testkit.WriteFile(w, w.Guest+"/usr/lib/os-release", "ID=test\n")
		w.Must(os.Mkdir(w.Guest+"/etc", 0o755))
		w.Must(os.Symlink("/usr/lib/os-release", w.Guest+"/etc/os-release"))
		w.Must(os.Symlink("etc", w.Guest+"/conf"))
		following := open(w, "/conf", client.FSOptions{FollowLinks: true})
		w.Must(fstest.TestFS(following, "os-release"))
		content, err := fs.ReadFile(following, "os-release")
		w.Must(err)
		rig.Equal(w, "the file behind two links", string(content), "ID=test\n")

		refusing := open(w, "/etc", client.FSOptions{})
		if _, err := refusing.Open("os-release"); !errors.Is(err, copywork.Symlink) {
			w.Errorf("opening a link gives %v", err)
		}
		target, err := fs.ReadLink(refusing, "os-release")
		w.Must(err)
		rig.Equal(w, "the link's text", target, "/usr/lib/os-release")
	})

	r.InWorkspace("an open file reads blocks of one version", func(w rig.Workspace) {
		content := testkit.NoiseString(1, 3<<20+5)
		testkit.WriteFile(w, w.Guest+"/f", content)
		writeSparse(w, w.Guest+"/huge", 1<<40, "end")
		fsys := open(w, "/", client.FSOptions{})
		file, err := fsys.Open("f")
		w.Must(err)
		got, err := io.ReadAll(file)
		w.Must(err)
		sameBytes(w, "the file", string(got), content)
		testkit.WriteFile(w, w.Guest+"/f", testkit.NoiseString(2, len(content)))
		if _, err := file.(io.ReaderAt).ReadAt(make([]byte, 1), 0); !errors.Is(err, copywork.PreconditionFailed) {
			w.Errorf("a read of the changed file gives %v", err)
		}

		huge, err := fsys.Open("huge")
		w.Must(err)
		_, err = huge.(io.Seeker).Seek(-3, io.SeekEnd)
		w.Must(err)
		end, err := io.ReadAll(huge)
		w.Must(err)
		rig.Equal(w, "the end of a huge file", string(end), "end")
		if _, err := fsys.Open("missing"); !errors.Is(err, fs.ErrNotExist) {
			w.Errorf("opening a missing file gives %v", err)
		}
	})
}
