package httpapi

import (
	"encoding/json"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// requestField is a field of a submitted request that only some kinds of work can take.
type requestField struct {
	name  string
	isSet bool
	// kinds names, separated by spaces, the kinds that honor the field or lose nothing by ignoring it.
	kinds string
}

// restrictedFields leaves out the fields that are harmless to every kind that ignores them:
// recursive, selection's allow_empty, compress and measure, and placement's directory and no_fsync.
// Released clients send some of those, and a placement with every remove, mkdir and move.
func restrictedFields(r copywork.Request) []requestField {
	const (
		senders   = "out sync_out"
		receivers = "in sync_in"
		edits     = " remove mkdir move"
	)
	selection, placement := r.Selection, r.Placement
	return []requestField{
		{"to", !r.To.IsRoot(), "move"},
		{"contents", r.Contents, "out"},
		{"max_bytes", r.MaxBytes != 0, senders + " " + receivers},
		{"shape", r.Shape != copywork.Shape{}, receivers},
		{"selection.format", selection.Format != "", senders},
		{"selection.directory", selection.Directory, senders + " stat list index" + edits},
		{"selection.named", selection.Named, "out"},
		{"selection.include", len(selection.Include) > 0, senders + " index"},
		{"selection.exclude", len(selection.Exclude) > 0, senders + " index"},
		{"selection.regular_only", selection.RegularOnly, senders},
		{"selection.best_effort", selection.BestEffort, senders},
		{"selection.strict", selection.Strict, senders + " stat" + edits},
		{"placement.name", !placement.Name.IsZero(), "in"},
		{"placement.replace", placement.Replace, "in" + edits},
		{"placement.private", placement.Private, receivers},
		{"placement.owner", placement.Owner != nil, receivers + edits},
		{"placement.strict", placement.Strict, receivers + " stat" + edits},
		{"sync.checksum", r.Sync.Checksum, "index sync_in sync_out"},
		{"sync.delete", r.Sync.Delete, "sync_in"},
		{"sync.basis", r.Sync.Basis != "", "sync_in sync_out"},
		{"sync.wanted", len(r.Sync.Wanted) > 0, "sync_out"},
	}
}

// checkRequest refuses a new request with a field that its kind would ignore. This is not part of
// [copywork.Request.Check], because agents also apply that to work which an older hub acknowledged.
func checkRequest(r copywork.Request) error {
	if err := r.Check(); err != nil {
		return err
	}
	for _, field := range restrictedFields(r) {
		if field.isSet && !slices.Contains(strings.Fields(field.kinds), string(r.Kind)) {
			return copywork.Errorf(copywork.InvalidRequest, "work of the kind %q does not take request.%s", r.Kind, field.name).
				WithRemedy("Nothing was changed. Leave the field out.")
		}
	}
	if r.Command != nil && len(r.Command.SealedEnv) > 0 {
		return invalid("only the hub sets request.command.sealed_env; give the environment as env")
	}
	return checkIncludes(r.Selection.Include)
}

// applyPathEndings gives "/" and "/." at the end of a change's paths the meaning that they have in a
// query. A [copywork.Path] drops them, so they are read from the submission as it was written.
func applyPathEndings(r *copywork.Request, submission []byte) error {
	var written struct{ Request struct{ Path, To any } }
	if err := json.Unmarshal(submission, &written); err != nil {
		return err
	}
	path, _ := written.Request.Path.(string)
	to, _ := written.Request.To.(string)
	if namesDirectory(to) && !r.To.IsRoot() {
		r.Placement.Directory = true
	}
	if !namesDirectory(path) || r.Path.IsRoot() {
		return nil
	}
	switch r.Kind {
	case copywork.KindIn:
		r.Placement.Directory = true
	case copywork.KindRemove, copywork.KindMove:
		if namesContents(path) {
			return wire.ErrContents
		}
		r.Selection.Directory = true
	}
	return nil
}

// checkIncludes refuses an empty pattern, such as an unset shell variable gives. The agent would
// pass over it, and so copy everything.
func checkIncludes(patterns []string) error {
	if slices.ContainsFunc(patterns, func(pattern string) bool { return strings.TrimSpace(pattern) == "" }) {
		return copywork.Errorf(copywork.InvalidRequest, "a pattern to include is empty").
			WithRemedy("Leave it out to copy everything.")
	}
	return nil
}
