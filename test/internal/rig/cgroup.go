package rig

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// NewCgroup makes a cgroup below this process's own, for the engines to make theirs in.
func NewCgroup() (string, error) {
	mount, err := exec.Command("findmnt", "--noheadings", "--first-only", "--types", "cgroup2", "--output", "TARGET").
		Output()
	if err != nil {
		return "", err
	}
	cgroups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, own, _ := strings.Cut(string(cgroups), "0::")
	return os.MkdirTemp(filepath.Join(strings.TrimSpace(string(mount)), strings.TrimSpace(own)), "sluice-test-")
}

// RemoveCgroup kills the processes in a cgroup of NewCgroup, and waits a while for them to leave.
func RemoveCgroup(dir string) {
	_ = os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0)
	var groups []string
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			groups = append(groups, path)
		}
		return nil
	})
	deadline := time.Now().Add(10 * time.Second)
	for _, group := range slices.Backward(groups) {
		for errors.Is(syscall.Rmdir(group), syscall.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}
