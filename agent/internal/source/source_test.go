package source

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
)

func serve(t *testing.T, dirs ...string) *Set {
	t.Helper()
	set := NewSet(guard.Survey(testkit.TempDir(t)))
	for _, dir := range dirs {
		testkit.Must(t, set.AddDir(dir))
	}
	return set
}

func plantLink(t *testing.T, target, path string) {
	t.Helper()
	testkit.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path)))
}

func TestOnlyADirectoryIsASandbox(t *testing.T) {
	canaries := hostile.NewHost(t)
	for _, tree := range hostile.Ordinary() {
		dir := testkit.TempDir(t)
		tree.Plant(t, canaries, dir+"/box")
		testkit.Must(t, os.Mkdir(dir+"/real", 0o755))
		set := serve(t, dir)
		if _, err := set.Find(t.Context(), "box"); !errors.Is(err, copywork.SandboxNotFound) {
			t.Errorf("%s: %v", tree.Name, err)
		}
		if list, err := set.List(t.Context(), "", 10); err != nil || len(list) != 1 || list[0].Name != "real" {
			t.Errorf("%s: listed %v, %v", tree.Name, list, err)
		}
		canaries.Untouched(t)
	}
}

func TestASandboxNameIsNoPath(t *testing.T) {
	canaries, dir := hostile.NewHost(t), testkit.TempDir(t)
	testkit.WriteFile(t, dir+"/dir/dir/file", "")
	set := serve(t, dir)
	for _, name := range append(canaries.BadPaths(dir), "", ".", "dir/dir", "dir/", canaries.Dir) {
		if _, err := set.Find(t.Context(), name); !errors.Is(err, copywork.InvalidRequest) {
			t.Errorf("%q: %v", name, err)
		}
	}
	canaries.Untouched(t)
}

func TestASourceCannotLeadThroughAnother(t *testing.T) {
	outer, elsewhere := testkit.TempDir(t), testkit.TempDir(t)
	plantLink(t, elsewhere, outer+"/box/link")
	for _, inner := range []string{outer, outer + "/box", outer + "/box/link"} {
		for _, order := range [][2]string{{outer, inner}, {inner, outer}} {
			if err := serve(t, order[0]).AddDir(order[1]); !errors.Is(err, copywork.InvalidRequest) {
				t.Errorf("%q: %v", order, err)
			}
		}
	}
}

func TestANameInTwoSourcesIsAmbiguous(t *testing.T) {
	a, b := testkit.TempDir(t), testkit.TempDir(t)
	testkit.Must(t, errors.Join(os.Mkdir(a+"/box", 0o755), os.Mkdir(b+"/box", 0o755)))
	if _, err := serve(t, a, b).Find(t.Context(), "box"); !errors.Is(err, copywork.SandboxAmbiguous) {
		t.Error(err)
	}
}

func TestReopenRefusesALaterSandboxOfTheSameName(t *testing.T) {
	dir := testkit.TempDir(t)
	testkit.Must(t, os.Mkdir(dir+"/box", 0o755))
	set := serve(t, dir)
	first, err := set.Find(t.Context(), "box")
	testkit.Must(t, err)
	same, err := set.Open(t.Context(), "box", first.Incarnation)
	testkit.Must(t, err)
	same.Close()
	testkit.Must(t, errors.Join(os.Remove(dir+"/box"), os.Mkdir(dir+"/box", 0o755)))
	if _, err := set.Open(t.Context(), "box", first.Incarnation); !errors.Is(err, copywork.SandboxNotFound) {
		t.Error(err)
	}
}

func TestASingleSourceIsNotFollowedToWhereItsGuestPointsIt(t *testing.T) {
	canaries, dir := hostile.NewHost(t), testkit.TempDir(t)
	testkit.Must(t, os.MkdirAll(dir+"/home/dir", 0o755))
	set := serve(t)
	testkit.Must(t, set.AddSingle("vm", dir+"/home/dir"))
	list, err := set.List(t.Context(), "", 10)
	if err != nil || len(list) != 1 || list[0].Name != "vm" || list[0].Source != "single" {
		t.Errorf("listed %v, %v", list, err)
	}
	testkit.Must(t, os.RemoveAll(dir+"/home"))
	hostile.LinkToDir.Plant(t, canaries, dir+"/home")
	for _, name := range []string{"vm", "dir"} {
		if _, err := set.Find(t.Context(), name); !errors.Is(err, copywork.SandboxNotFound) {
			t.Errorf("%s: %v", name, err)
		}
	}
	canaries.Untouched(t)
}
