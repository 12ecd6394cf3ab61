package copywork

import (
	"cmp"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"example.com/sluice/internal/op"
)

const (
	maxPatterns = 10000
	// maxPathBytes is the length of the longest path that a receipt can hold.
	// An agent's own limit is usually far lower.
	maxPathBytes = 64 << 10
)

// Check reports what is wrong with a request that came from another process.
func (r Request) Check() error {
	operation := op.Of(r.Kind)
	switch {
	case !operation.Known():
		return Errorf(Unsupported, "%q is not a kind of work that this version knows", string(r.Kind))
	case operation.HasInput() && !slices.Contains(operation.Input, op.Format(r.Shape.Format)):
		const message = "the format of a copy is %s, not %q"
		return Errorf(InvalidRequest, message, alternatives(operation.Input), r.Shape.Format)
	case len(r.Sync.Wanted)+len(r.Sync.Only)+len(r.Sync.Ranges) > MaxWanted || len(r.Sync.Basis) > maxBasis:
		const message = "a sync's wanted, only and ranges are limited to %d bytes together, and its basis to %d"
		return Errorf(LimitExceeded, message, MaxWanted, maxBasis)
	case max(len(r.Path.rel), len(r.To.rel)) >= maxPathBytes:
		return Errorf(LimitExceeded, "a path is longer than the limit of %d bytes", maxPathBytes).
			WithRemedy("Use a shorter path.")
	case (operation.Effect == op.RunsCommand) != (r.Command != nil):
		return Errorf(InvalidRequest, "an exec or a process needs a command, and no other work takes one")
	case r.Command != nil:
		return r.Command.check()
	case r.MaxBytes < 0 || r.Shape.Size < 0:
		return Errorf(InvalidRequest, "a size cannot be negative")
	case r.Shape.Mode != nil && *r.Shape.Mode&^fs.ModePerm != 0:
		return Errorf(InvalidRequest, "mode %#o has bits outside 0777", uint32(*r.Shape.Mode)).
			WithRemedy("Sluice never sets setuid, setgid or sticky bits.")
	case r.Placement.Owner != nil && max(r.Placement.Owner.UID, r.Placement.Owner.GID) == math.MaxUint32:
		return Errorf(InvalidRequest, "%d is not a user or group id", uint32(math.MaxUint32))
	}
	return cmp.Or(r.Selection.check(), r.Condition.check(), r.Read.check(), r.Search.check())
}

// alternatives returns text such as `"file" or "tar"`.
func alternatives(formats []op.Format) string {
	quoted := make([]string, len(formats))
	for i, format := range formats {
		quoted[i] = strconv.Quote(string(format))
	}
	return strings.Join(quoted, " or ")
}

func (s Selection) check() error {
	patterns := slices.Concat(s.Include, s.Exclude)
	switch {
	case !slices.Contains([]Format{"", FormatFile, FormatTar}, s.Format):
		return Errorf(InvalidRequest, `the format of a copy is "file" or "tar", not %q`, s.Format)
	case !slices.Contains([]Compression{"", CompressAuto, CompressAlways, CompressNever}, s.Compress):
		return Errorf(InvalidRequest, `compress is "auto", "always" or "never", not %q`, s.Compress)
	case s.MaxDepth < 0:
		return Errorf(InvalidRequest, "max_depth cannot be negative")
	case len(patterns) > maxPatterns:
		return Errorf(LimitExceeded, "%d patterns are more than the limit of %d", len(patterns), maxPatterns)
	case slices.ContainsFunc(patterns, func(p string) bool { return !utf8.ValidString(p) }):
		return Errorf(InvalidRequest, "a pattern is not UTF-8").WithRemedy("Match such a byte with '?'.")
	}
	return nil
}
