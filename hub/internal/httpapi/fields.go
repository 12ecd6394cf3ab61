package httpapi

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/wire"
)

// checkRequest refuses a new request that is malformed, or that sets a field which would be ignored.
func checkRequest(r copywork.Request) error {
	if err := r.Check(); err != nil {
		return err
	}
	if err := capability.CheckOptions(r); err != nil {
		return err
	}
	if r.Command != nil && len(r.Command.SealedEnv) > 0 {
		return invalid("only the hub sets request.command.sealed_env; give the environment as env")
	}
	if r.Command != nil && len(r.Command.SealedStdin) > 0 {
		return invalid("only the hub sets request.command.sealed_stdin; send the input to an interactive process")
	}
	return checkIncludes(r.Selection.Include)
}

// applyPathEndings gives "/" and "/." at the end of a change's paths the meaning that they have in a
// query. A [copywork.Path] drops them, so they are read from the submission as it was written.
func applyPathEndings(r *copywork.Request, submission []byte) error {
	// Most submissions have no such ending and no escape that could spell one, and need not be parsed a second time.
	mayHaveEnding := slices.ContainsFunc([]string{`/"`, `/."`, `\`}, func(text string) bool {
		return bytes.Contains(submission, []byte(text))
	})
	if !mayHaveEnding {
		return nil
	}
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
			WithRemedy("Leave it out to choose everything.")
	}
	return nil
}
