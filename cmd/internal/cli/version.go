package cli

import (
	"cmp"
	"errors"
	"runtime/debug"
	"strings"

	"golang.org/x/mod/module"
)

// version is set by the Makefile, from packaging/version.sh.
var version string

// Version returns the version of this binary, such as 1.4.0. A build between two releases has the earlier release's
// number, then the time of its commit and then that commit, as in 1.4.0+git20270131093000.0123456789ab.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return fromModuleVersion(info.Main.Version)
	}
	return "unknown"
}

// fromModuleVersion rewrites the version that a plain `go build` records.
func fromModuleVersion(recorded string) string {
	base, baseErr := module.PseudoVersionBase(strings.TrimSuffix(recorded, "+dirty"))
	committed, timeErr := module.PseudoVersionTime(recorded)
	commit, commitErr := module.PseudoVersionRev(recorded)
	if errors.Join(baseErr, timeErr, commitErr) != nil {
		return strings.TrimPrefix(recorded, "v")
	}
	text := cmp.Or(strings.TrimPrefix(base, "v"), "0.0.0") + "+git" + committed.Format("20060102150405") + "." + commit
	if strings.HasSuffix(recorded, "+dirty") {
		text += ".dirty"
	}
	return text
}
