package op

// Option is a field of a request that only some operations take. Its value is the field's path in the request's JSON.
//
// A field that is harmless wherever it is ignored is not an option. Those fields are recursive, selection.allow_empty,
// selection.compress, selection.measure, placement.directory and placement.no_fsync.
type Option string

// The options.
const (
	To       Option = "to"
	Contents Option = "contents"
	MaxBytes Option = "max_bytes"
	Shape    Option = "shape"

	FollowLinks Option = "follow_links"
	Condition   Option = "condition"
	Read        Option = "read"
	Search      Option = "search"

	// Within is in no operation's row, because a caller cannot set it. The hub takes it from the caller's key.
	Within Option = "within"

	SelectFormat      Option = "selection.format"
	SelectDirectory   Option = "selection.directory"
	SelectNamed       Option = "selection.named"
	SelectInclude     Option = "selection.include"
	SelectExclude     Option = "selection.exclude"
	SelectRegularOnly Option = "selection.regular_only"
	SelectBestEffort  Option = "selection.best_effort"
	SelectStrict      Option = "selection.strict"
	SelectMaxDepth    Option = "selection.max_depth"
	SelectGitIgnore   Option = "selection.gitignore"

	PlaceName    Option = "placement.name"
	PlaceReplace Option = "placement.replace"
	PlacePrivate Option = "placement.private"
	PlaceOwner   Option = "placement.owner"
	PlaceStrict  Option = "placement.strict"

	CommandUser        Option = "command.user"
	CommandGrace       Option = "command.grace"
	CommandStdin       Option = "command.stdin"
	CommandInteractive Option = "command.interactive"
	CommandTerminal    Option = "command.terminal"

	SyncChecksum Option = "sync.checksum"
	SyncDelete   Option = "sync.delete"
	SyncBasis    Option = "sync.basis"
	SyncWanted   Option = "sync.wanted"

	SyncOnly      Option = "sync.only"
	SyncBlockSize Option = "sync.block_size"
	SyncDelta     Option = "sync.delta"
	SyncRanges    Option = "sync.ranges"
)
