package fleet

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/wire"
)

// chooser returns the function that applies a filter.
func (f *Fleet) chooser(filter wire.ProviderFilter) (func(store.Provider) bool, error) {
	olderThan := filter.OlderThan
	if olderThan == "hub" {
		olderThan = f.version
	}
	_, globErr := path.Match(filter.Name, "")
	switch {
	case globErr != nil:
		return nil, copywork.Errorf(copywork.InvalidRequest, "%.100q is not a glob, such as 'gpu-*'", filter.Name)
	case filter.State != "" && !slices.Contains(wire.ProviderStates(), filter.State):
		const message = "the state of a provider is online, offline, draining, cordoned, held or revoked, not %.100q"
		return nil, copywork.Errorf(copywork.InvalidRequest, message, filter.State)
	case filter.OlderThan == "hub" && !semver.IsValid(withV(olderThan)):
		return nil, copywork.Errorf(copywork.InvalidRequest, "the hub was built without a version").
			WithRemedy("Give a version, such as 1.4.0.")
	case filter.OlderThan != "" && !semver.IsValid(withV(olderThan)):
		return nil, copywork.Errorf(copywork.InvalidRequest, "%.100q is not a version, such as 1.4.0", olderThan)
	}
	return func(p store.Provider) bool {
		nameFits, _ := path.Match(cmp.Or(filter.Name, "*"), p.Name)
		return nameFits &&
			(filter.State == "" || filter.State == f.describe(p, 0).State) &&
			(filter.Pool == "" || filter.Pool == p.Pool) &&
			(olderThan == "" || compareVersions(p.Version, olderThan) < 0)
	}, nil
}

func withV(version string) string { return "v" + strings.TrimPrefix(version, "v") }

// compareVersions orders versions as semantic versioning does, and builds between two releases by the time of their
// commit, which follows the plus. Any other text comes first.
func compareVersions(a, b string) int {
	a = withV(a)
	b = withV(b)
	return cmp.Or(semver.Compare(a, b), strings.Compare(semver.Build(a), semver.Build(b)))
}
