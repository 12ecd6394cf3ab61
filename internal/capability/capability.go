// Package capability decides whether a request can be honored: by its operation, and by the agent that will run it.
// An agent ignores the fields that it does not know, so the hub must refuse such a request before it is offered.
package capability

import (
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

// Set is what an agent supports. The agent sends it in its hello.
type Set struct {
	Operations []string `json:"operations,omitempty"`
	Options    []string `json:"options,omitempty"`
	// Live says that the agent serves the live path.
	Live bool `json:"live,omitempty"`
}

// Current returns what this version of the agent supports.
func Current() Set {
	set := Set{Live: true}
	for _, operation := range op.OfAgents() {
		set.Operations = append(set.Operations, operation.Name)
	}
	for _, option := range options {
		set.Options = append(set.Options, string(option.name))
	}
	return set
}

// unlisted is what the agents of the first release support. Their hello has no list. Never add to this set.
var unlisted = Set{
	Operations: []string{
		"in", "out", "stat", "list", "remove", "mkdir", "move", "exec", "index", "sync_in", "sync_out",
	},
	Options: []string{
		"to", "contents", "max_bytes", "shape",
		"selection.format", "selection.directory", "selection.named", "selection.include", "selection.exclude",
		"selection.regular_only", "selection.best_effort", "selection.strict",
		"placement.name", "placement.replace", "placement.private", "placement.owner", "placement.strict",
		"sync.checksum", "sync.delete", "sync.basis", "sync.wanted",
	},
}

// ignores reports whether the agent is one that lists an option, but does not yet apply it in this kind of work.
func (s Set) ignores(kind string, option op.Option) bool {
	switch kind {
	case "list":
		return !s.Live && (option == op.SelectInclude || option == op.SelectExclude)
	case "out", "index", "sync_out":
		// Agents learned to apply git's rules in copies when they learned deltas.
		return option == op.SelectGitIgnore && !slices.Contains(s.Options, string(op.SyncDelta))
	}
	return false
}

// Known returns the part of the set that this version knows. The hub keeps no more of an agent's list than that,
// so a hostile agent cannot fill the hub's memory with names.
func (s Set) Known() Set {
	if len(s.Operations) == 0 {
		return Set{}
	}
	known := Current()
	known.Operations = intersect(known.Operations, s.Operations)
	known.Options = intersect(known.Options, s.Options)
	known.Live = s.Live
	if len(known.Operations) == 0 {
		// An empty list would be mistaken for an agent of the first release.
		known.Operations = []string{"none"}
	}
	return known
}

func intersect(ours, theirs []string) []string {
	return slices.DeleteFunc(ours, func(name string) bool { return !slices.Contains(theirs, name) })
}

// Check refuses a request that needs an operation or an option which the provider's agent does not support.
func (s Set) Check(provider string, req copywork.Request) error {
	const remedy = "Upgrade sluice-agent there."
	if len(s.Operations) == 0 {
		s = unlisted
	}
	if !slices.Contains(s.Operations, string(req.Kind)) {
		const message = "the agent of %s does not support work of the kind %q"
		return copywork.Errorf(copywork.Unsupported, message, provider, req.Kind).WithRemedy(remedy)
	}
	for option := range optionsOf(&req) {
		if s.ignores(string(req.Kind), option) || !slices.Contains(s.Options, string(option)) {
			const message = "the agent of %s does not support request.%s"
			return copywork.Errorf(copywork.Unsupported, message, provider, option).WithRemedy(remedy)
		}
	}
	return nil
}

// CheckOptions refuses a new durable request that sets an option which its operation would ignore. This is not part of
// [copywork.Request.Check], because agents also apply that check to work which an older hub has acknowledged.
func CheckOptions(req copywork.Request) error {
	if op.Of(req.Kind).Paths == op.Live {
		return copywork.Errorf(copywork.InvalidRequest, "work of the kind %q cannot be queued", req.Kind).
			WithRemedy("Use its own route. See /v1/openapi.json.")
	}
	for option := range optionsOf(&req) {
		if !slices.Contains(op.Of(req.Kind).Options, option) {
			const message = "work of the kind %q does not take request.%s"
			return copywork.Errorf(copywork.InvalidRequest, message, req.Kind, option).
				WithRemedy("Nothing was changed. Leave the field out.")
		}
	}
	return nil
}
