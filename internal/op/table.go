package op

import "slices"

// These options are shared by several operations.
var (
	sendOptions = []Option{
		MaxBytes, SelectFormat, SelectDirectory, SelectInclude, SelectExclude,
		SelectRegularOnly, SelectBestEffort, SelectStrict,
	}
	receiveOptions = []Option{MaxBytes, Shape, PlacePrivate, PlaceOwner, PlaceStrict}
	// Released clients send a whole placement with every remove, mkdir and move, so all three accept one.
	editOptions = []Option{SelectDirectory, SelectStrict, PlaceReplace, PlaceOwner, PlaceStrict}
)

var table = []Operation{
	{
		Name:           "in",
		Permission:     MayWrite,
		Effect:         ChangesFiles,
		Input:          []Format{File, Tar},
		Options:        slices.Concat(receiveOptions, []Option{PlaceName, PlaceReplace}),
		HoldsLaterWork: true,
		Pool:           FilePool,
		Fence:          Exclusive,
		OnRevoke:       FinishIfStaged,
	},
	{
		Name:              "out",
		Permission:        MayRead,
		Effect:            ReadsFiles,
		Output:            []Format{File, Tar},
		OutputCompression: CompressedIfAsked,
		Options:           slices.Concat(sendOptions, []Option{Contents, SelectNamed}),
		PlacedByFetch:     true,
		Pool:              FilePool,
		Fence:             Shared,
		OnRevoke:          Cancel,
	},
	{
		Name:       "stat",
		Permission: MayRead,
		Effect:     ReadsFiles,
		Output:     []Format{Entries},
		Options:    []Option{SelectDirectory, SelectStrict, PlaceStrict},
		Pool:       FilePool,
		Fence:      Shared,
		OnRevoke:   Cancel,
	},
	{
		Name:       "list",
		Permission: MayRead,
		Effect:     ReadsFiles,
		Output:     []Format{Entries},
		Options:    []Option{SelectDirectory},
		Pool:       FilePool,
		Fence:      Shared,
		OnRevoke:   Cancel,
	},
	{
		Name:           "remove",
		Permission:     MayWrite,
		Effect:         ChangesFiles,
		Options:        editOptions,
		HoldsLaterWork: true,
		Pool:           FilePool,
		Fence:          Exclusive,
		OnRevoke:       FinishIfStaged,
	},
	{
		Name:           "mkdir",
		Permission:     MayWrite,
		Effect:         ChangesFiles,
		Options:        editOptions,
		HoldsLaterWork: true,
		Pool:           FilePool,
		Fence:          Exclusive,
		OnRevoke:       FinishIfStaged,
	},
	{
		Name:           "move",
		Permission:     MayWrite,
		Effect:         ChangesFiles,
		Options:        slices.Concat(editOptions, []Option{To}),
		HoldsLaterWork: true,
		Pool:           FilePool,
		Fence:          Exclusive,
		OnRevoke:       FinishIfStaged,
	},
	{
		Name:           "exec",
		Permission:     MayExec,
		Effect:         RunsCommand,
		Output:         []Format{Streams},
		HoldsLaterWork: true,
		Pool:           CommandPool,
		Fence:          Unfenced,
		OnRevoke:       Cancel,
	},
	{
		Name:              "index",
		Permission:        MayRead,
		Effect:            ReadsFiles,
		Output:            []Format{Index},
		OutputCompression: CompressedAtWill,
		Options:           []Option{SelectDirectory, SelectInclude, SelectExclude, SyncChecksum},
		Pool:              FilePool,
		Fence:             Shared,
		OnRevoke:          Cancel,
	},
	{
		Name:           "sync_in",
		Permission:     MayWrite,
		Effect:         ChangesFiles,
		Input:          []Format{Tar},
		Options:        slices.Concat(receiveOptions, []Option{SyncChecksum, SyncDelete, SyncBasis}),
		HoldsLaterWork: true,
		Pool:           FilePool,
		Fence:          Exclusive,
		OnRevoke:       FinishIfStaged,
	},
	{
		Name:              "sync_out",
		Permission:        MayRead,
		Effect:            ReadsFiles,
		Output:            []Format{File, Tar},
		OutputCompression: CompressedIfAsked,
		Options:           slices.Concat(sendOptions, []Option{SyncChecksum, SyncBasis, SyncWanted}),
		Pool:              FilePool,
		Fence:             Shared,
		OnRevoke:          Cancel,
	},
}
