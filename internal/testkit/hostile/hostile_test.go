//go:build linux

package hostile

import (
	"os"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

func TestHostNoticesEveryTouch(t *testing.T) {
	h := NewHost(t)
	planted := testkit.TempDir(t) + "/planted"
	SharedFile.Plant(t, h, planted)
	h.Untouched(t)
	for name, do := range map[string]func() error{
		"open":                      func() error { return touch(h.Dir+"/dir/file", os.O_RDONLY) },
		"list":                      func() error { _, err := os.ReadDir(h.Dir); return err },
		"create":                    func() error { return os.Mkdir(h.Dir+"/new", 0o755) },
		"chmod":                     func() error { return os.Chmod(h.Dir+"/file", 0o600) },
		"remove":                    func() error { return os.Remove(h.Dir + "/dir/dir/file") },
		"write through a hard link": func() error { return touch(planted, os.O_WRONLY) },
		"chmod through a hard link": func() error { return os.Chmod(planted, 0o600) },
	} {
		testkit.Must(t, do())
		if len(h.Touched()) == 0 {
			t.Errorf("%s went unnoticed", name)
		}
	}
}

func TestNaiveCopierIsCaught(t *testing.T) {
	h := NewHost(t)
	for _, race := range Naive() {
		t.Run(race.Name, func(t *testing.T) {
			if f := h.Interleave(t, race, 1); f.Escapes == 0 {
				t.Errorf("interleaving missed it: %v", f)
			}
			deadline := time.Now().Add(testkit.Patience)
			f := h.Force(t, race, 1, func(f Figures) bool { return f.Escapes > 0 || time.Now().After(deadline) })
			if f.Escapes == 0 {
				t.Errorf("force missed it: %v", f)
			}
		})
	}
}
