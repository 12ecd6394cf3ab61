package symlink

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
)

func resolveIn(links map[string]string, text string) (string, error) {
	path, err := copywork.ParsePath(text)
	if err != nil {
		return "", err
	}
	resolved, err := Resolve(path, func(p copywork.Path) (string, error) { return links[p.String()], nil })
	return resolved.String(), err
}

func TestLinksLeadWhereTheGuestWouldGo(t *testing.T) {
	links := map[string]string{
		"/bin":            "usr/bin",
		"/var/run":        "../run",
		"/var/lock":       "/var/run/lock",
		"/etc/os-release": "../usr/lib/os-release",
		"/escape":         "../../../etc",
		"/after-link":     "var/run/../opt", // ".." leaves /run, and not /var
		"/top":            "/",
	}
	for path, want := range map[string]string{
		"/":                  "/",
		"/plain/and/missing": "/plain/and/missing",
		"/bin":               "/usr/bin",
		"/bin/sh":            "/usr/bin/sh",
		"/var/run/data":      "/run/data",
		"/var/lock/x":        "/run/lock/x",
		"/escape/os-release": "/usr/lib/os-release",
		"/after-link":        "/opt",
		"/top/top/bin":       "/usr/bin",
	} {
		if got, err := resolveIn(links, path); err != nil || got != want {
			t.Errorf("%s resolves to %s (%v), want %s", path, got, err, want)
		}
	}
}

func TestAtMostFortyLinksAreFollowed(t *testing.T) {
	links := map[string]string{}
	for i := range 41 {
		links[fmt.Sprint("/", i)] = fmt.Sprint(i + 1)
	}
	if got, err := resolveIn(links, "/1"); err != nil || got != "/41" {
		t.Errorf("40 links lead to %s (%v), want /41", got, err)
	}
	if _, err := resolveIn(links, "/0"); !errors.Is(err, copywork.Symlink) {
		t.Errorf("41 links give %v, want symlink", err)
	}
}

func TestALinkCannotLeadIntoAStagingArea(t *testing.T) {
	_, err := resolveIn(map[string]string{"/link": copywork.StagingPrefix + "x"}, "/link")
	if !errors.Is(err, copywork.InvalidPath) {
		t.Errorf("got %v, want invalid_path", err)
	}
}

func TestAnUnreadableNameIsNotTakenForAPlainOne(t *testing.T) {
	path, _ := copywork.ParsePath("/bin")
	_, err := Resolve(path, func(copywork.Path) (string, error) { return "", syscall.EIO })
	if !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v, want EIO", err)
	}
}
