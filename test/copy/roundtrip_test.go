package copy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func goSource(t *testing.T, pkg string) string {
	return filepath.Join(rig.Run(t, exec.Command("go", "env", "GOROOT")).OK().Line(), "src", pkg)
}

func TestATreeAndAFileGoInAndComeBack(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	file := r.Path("file")
	testkit.WriteFile(t, file, testkit.NoiseString(1, 5<<20+1))
	for name, source := range map[string]string{"tree": goSource(t, "archive"), "file": file} {
		in := r.Sluice("cp", "--json", source, "box:/a/b/"+name).OK().Receipt()
		out := r.Sluice("cp", "--json", "box@host:/a/b/"+name, "back/"+name).OK().Receipt()
		want := testkit.Snap(t, source)
		testkit.Same(t, testkit.Snap(t, filepath.Join(r.Box, "a/b", name)), want)
		testkit.Same(t, testkit.Snap(t, r.Path("back/"+name)), want)
		if in.State != copywork.StateDone || in.Sandbox != "box@host" || in.Path != "/a/b/"+name || in.Files == 0 ||
			in.Files != out.Files ||
			in.Bytes != out.Bytes {
			t.Errorf("the receipts disagree:\n%+v\n%+v", in, out)
		}
		if name == "file" && (in.SHA256 != testkit.Digest(t, file) || out.SHA256 != in.SHA256 || in.Bytes != 5<<20+1) {
			t.Errorf("the receipts do not describe the file:\n%+v\n%+v", in, out)
		}
		r.Agent.AwaitLog(`"work":"` + in.ID + `"`)
	}
}

// The agent has written bytes that the client sent while the client still has more.
func TestTheReceiverReadsWhileTheSenderWrites(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Path("src/big"), testkit.NoiseString(3, 4<<20))
	r.Sluice("cp", "src", "box:/src").OK()
	archive := r.Sluice("cp", "box:/src/.", "-").OK().Stdout
	before := testkit.Snap(t, r.Box).Below()

	cmd := r.Command("cp", "--json", "-", "box:/dst")
	stdin, err := cmd.StdinPipe()
	testkit.Must(t, err)
	p := rig.Launch(t, cmd)
	_, err = stdin.Write([]byte(archive[:3<<20]))
	testkit.Must(t, err)
	testkit.Eventually(t, "the agent has staged part of the file", func() bool {
		staged, _ := filepath.Glob(filepath.Join(r.Box, copywork.StagingPrefix+"*", "big"))
		info, err := os.Stat(strings.Join(staged, ""))
		return err == nil && info.Size() >= 2<<20
	})

	p.Signal(syscall.SIGINT)
	if receipt := p.Wait().Fails(1, copywork.Canceled).Receipt(); receipt.State != copywork.StateCanceled {
		t.Errorf("receipt: %+v", receipt)
	}
	testkit.Same(t, testkit.Snap(t, r.Box).Below(), before)
}
