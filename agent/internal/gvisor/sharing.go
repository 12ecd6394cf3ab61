package gvisor

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"example.com/sluice/agent/internal/container"
)

// Flags are the arguments of runsc.
type Flags []string

// values returns the value of each use of a flag, however it is spelled.
func (f Flags) values(name string) (values []string) {
	for i, argument := range f {
		given, value, hasValue := strings.Cut(strings.TrimLeft(argument, "-"), "=")
		if given != name || !strings.HasPrefix(argument, "-") {
			continue
		}
		if !hasValue && i+1 < len(f) && !strings.HasPrefix(f[i+1], "-") {
			value = f[i+1]
		}
		values = append(values, value)
	}
	return values
}

func (f Flags) value(name string) string { return cmp.Or(f.values(name)...) }

// privateMountsFlag returns the flag under which gVisor does not share a container's mounts with the host, or "".
// Annotations can set flags too.
func privateMountsFlag(flags Flags, annotations map[string]string) string {
	shares := map[string]func(value string) bool{
		"overlay":            func(value string) bool { return value == "false" },
		"overlay2":           func(value string) bool { return value == "none" || strings.HasPrefix(value, "root:") },
		"file-access-mounts": func(value string) bool { return value == "shared" },
	}
	for _, name := range slices.Sorted(maps.Keys(shares)) {
		isShared := shares[name]
		values := flags.values(name)
		if value, isSet := annotations["dev.gvisor.flag."+name]; isSet {
			values = append(values, value)
		}
		if i := slices.IndexFunc(values, func(value string) bool { return !isShared(value) }); i >= 0 {
			return strings.TrimSuffix("--"+name+"="+values[i], "=")
		}
	}
	return ""
}

const hintPrefix = "dev.gvisor.spec.mount."

// WhyPrivate returns the reason why the guest may not see the host's changes in a mount, or the host the guest's,
// together with a remedy. It returns "" for a mount that is shared. isRunning says that flags are those of [Find].
func WhyPrivate(m container.Mount, flags Flags, annotations map[string]string, isRunning bool) (why, remedy string) {
	if m.Type == container.TypeTmpfs {
		return "is a tmpfs inside gVisor", "Mount a volume or a folder of the host there."
	}
	if flag := privateMountsFlag(flags, annotations); flag != "" {
		return "is kept from the host by gVisor's " + flag, "Run the container with a runsc that does not have that flag."
	}
	for _, hint := range hintsFor(m, annotations) {
		if annotations[hintPrefix+hint+".type"] == "bind" && annotations[hintPrefix+hint+".share"] == "shared" {
			continue
		}
		// A release of gVisor that has this flag shows through its gofer whether the annotation has been honoured: the
		// gofer lacks a private mount, or has it read-only. An earlier release leaves no such trace.
		forceShared := "dev.gvisor.empty-dir." + hint + ".force-shared"
		isForced, _ := strconv.ParseBool(annotations[forceShared])
		if isForced && isRunning && flags.value("gofer-mount-confs") != "" {
			continue
		}
		return "may be private to gVisor, because of the annotations " + hintPrefix + hint + ".*",
			"Remove them, or with a recent gVisor add the annotation " + forceShared + `: "true" and use it while it runs.`
	}
	return "", ""
}

// hintsFor returns the names under which the annotations have hints for a mount, in order. A hint applies if it has the
// name of the mount's volume, as in a pod, or if it names the mount's source.
func hintsFor(m container.Mount, annotations map[string]string) (names []string) {
	for key, value := range annotations {
		rest, isHint := strings.CutPrefix(key, hintPrefix)
		name, field, _ := strings.Cut(rest, ".")
		if isHint && (name == m.Name || field == "source" && filepath.Clean(value) == filepath.Clean(m.Source)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
