package proc

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// OOMCounter watches the kernel's count of the processes that it has killed in a cgroup for lack of memory.
// The engines keep only a flag, and only for a whole container.
type OOMCounter struct {
	// file holds the count. It is empty if the cgroup has no such file.
	file    string
	initial int
}

// WatchOOMKills notes the present count of the process's cgroup, under cgroups v1 or v2.
func (p *Process) WatchOOMKills() OOMCounter {
	cgroups, _ := p.Read("cgroup")
	for line := range strings.Lines(cgroups) {
		file := oomFile(line)
		if file == "" {
			continue
		}
		if kills, ok := readOOMKills(file); ok {
			return OOMCounter{file: file, initial: kills}
		}
	}
	return OOMCounter{}
}

// Increased reports whether the kernel has killed a process since the watch began. It is false if the count cannot
// be read.
func (c OOMCounter) Increased() bool {
	kills, _ := readOOMKills(c.file)
	return kills > c.initial
}

// oomFile returns the file that may hold the count for one line of /proc/PID/cgroup, or "".
func oomFile(line string) string {
	fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
	if len(fields) < 3 {
		return ""
	}
	controllers, cgroup := fields[1], fields[2]
	switch {
	case slices.Contains(strings.Split(cgroup, "/"), ".."):
		return "" // the cgroup is outside the agent's cgroup namespace
	case controllers == "memory":
		return filepath.Join("/sys/fs/cgroup/memory", cgroup, "memory.oom_control")
	case controllers == "":
		return filepath.Join("/sys/fs/cgroup", cgroup, "memory.events")
	}
	return ""
}

func readOOMKills(file string) (kills int, ok bool) {
	data, _ := os.ReadFile(file) // a file that cannot be read has no count
	for line := range strings.Lines(string(data)) {
		if number, ok := strings.CutPrefix(line, "oom_kill "); ok {
			kills, err := strconv.Atoi(strings.TrimSpace(number))
			return kills, err == nil
		}
	}
	return 0, false
}
