package capability

import (
	"iter"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

type (
	request = copywork.Request
	command = copywork.Command
)

// options says how to tell whether a request sets each option.
var options = []struct {
	name  op.Option
	isSet func(*request) bool
}{
	{op.To, func(r *request) bool { return !r.To.IsRoot() }},
	{op.Contents, func(r *request) bool { return r.Contents }},
	{op.MaxBytes, func(r *request) bool { return r.MaxBytes != 0 }},
	{op.Shape, func(r *request) bool { return r.Shape != copywork.Shape{} }},
	{op.FollowLinks, func(r *request) bool { return r.FollowLinks }},
	{op.Condition, func(r *request) bool { return !r.Condition.IsZero() }},
	{op.Read, func(r *request) bool { return r.Read != copywork.Read{} }},
	{op.Search, func(r *request) bool { return r.Search != copywork.Search{} }},
	{op.Within, func(r *request) bool { return len(r.Within) > 0 }},
	{op.SelectMaxDepth, func(r *request) bool { return r.Selection.MaxDepth != 0 }},
	{op.SelectGitIgnore, func(r *request) bool { return r.Selection.GitIgnore }},
	{op.SelectFormat, func(r *request) bool { return r.Selection.Format != "" }},
	{op.SelectDirectory, func(r *request) bool { return r.Selection.Directory }},
	{op.SelectNamed, func(r *request) bool { return r.Selection.Named }},
	{op.SelectInclude, func(r *request) bool { return len(r.Selection.Include) > 0 }},
	{op.SelectExclude, func(r *request) bool { return len(r.Selection.Exclude) > 0 }},
	{op.SelectRegularOnly, func(r *request) bool { return r.Selection.RegularOnly }},
	{op.SelectBestEffort, func(r *request) bool { return r.Selection.BestEffort }},
	{op.SelectStrict, func(r *request) bool { return r.Selection.Strict }},
	{op.PlaceName, func(r *request) bool { return !r.Placement.Name.IsZero() }},
	{op.PlaceReplace, func(r *request) bool { return r.Placement.Replace }},
	{op.PlacePrivate, func(r *request) bool { return r.Placement.Private }},
	{op.PlaceOwner, func(r *request) bool { return r.Placement.Owner != nil }},
	{op.PlaceStrict, func(r *request) bool { return r.Placement.Strict }},
	{op.SyncChecksum, func(r *request) bool { return r.Sync.Checksum }},
	{op.SyncDelete, func(r *request) bool { return r.Sync.Delete }},
	{op.SyncBasis, func(r *request) bool { return r.Sync.Basis != "" }},
	{op.SyncWanted, func(r *request) bool { return len(r.Sync.Wanted) > 0 }},
	{op.SyncOnly, func(r *request) bool { return len(r.Sync.Only) > 0 }},
	{op.SyncBlockSize, func(r *request) bool { return r.Sync.BlockSize != 0 }},
	{op.SyncDelta, func(r *request) bool { return r.Sync.Delta }},
	{op.SyncRanges, func(r *request) bool { return len(r.Sync.Ranges) > 0 }},
	{op.CommandUser, inCommand(func(c *command) bool { return c.User != "" })},
	{op.CommandGrace, inCommand(func(c *command) bool { return c.Grace != 0 })},
	{op.CommandStdin, inCommand(func(c *command) bool { return len(c.Stdin) > 0 || len(c.SealedStdin) > 0 })},
	{op.CommandInteractive, inCommand(func(c *command) bool { return c.Interactive })},
	{op.CommandTerminal, inCommand(func(c *command) bool { return c.Terminal != nil })},
}

func inCommand(isSet func(*command) bool) func(*request) bool {
	return func(r *request) bool { return r.Command != nil && isSet(r.Command) }
}

// optionsOf yields the options that a request sets.
func optionsOf(req *request) iter.Seq[op.Option] {
	return func(yield func(op.Option) bool) {
		for _, option := range options {
			if option.isSet(req) && !yield(option.name) {
				return
			}
		}
	}
}
