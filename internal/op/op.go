// Package op declares the operations that Sluice performs on a sandbox. Each operation is one row of the table in
// table.go. The hub and the agent's scheduler read those rows, so they never test for a particular kind of work.
//
// The package imports nothing of Sluice's, because copywork itself reads the table.
package op

import "slices"

// Operation describes one kind of work.
type Operation struct {
	// Name is the value of the operation's copywork.Kind.
	Name       string
	Permission Permission
	// OtherPermission, if set, allows the operation to a key that lacks Permission.
	OtherPermission Permission
	Effect          Effect
	Paths           Paths
	Reach           Reach
	// Input lists the formats that the caller may upload. It is empty if the operation takes no input.
	Input []Format
	// Output lists the formats that the agent may send back. It is empty if the receipt is the whole answer.
	Output            []Format
	OutputCompression Compression
	// Options lists the options that the operation honors, or can ignore without changing its result.
	// The hub refuses a durable request that sets any other option. On the live path, each route sets its own.
	Options []Option
	// HoldsLaterWork says that once detached work is staged, all later work in its sandbox waits for it.
	HoldsLaterWork bool
	// Attachable says that the work is a command whose input and output travel on the live path. Its agent accepts it
	// only once it has started, and refuses it if it cannot start at once. From then on, work_timeout does not apply.
	Attachable bool
	// PlacedByFetch says that the caller who fetches a kept output also places it on a disk,
	// so the receipt repeats the patterns that the work was submitted with.
	PlacedByFetch bool
	// MakesBundle says that the work's blob can be kept as a bundle. PlacesBundle says that a bundle can be its input.
	MakesBundle, PlacesBundle bool
	Pool                      Pool
	Fence                     Fence
	OnRevoke                  Revocation
}

// Permission is what an API key must allow.
type Permission string

// The permissions that operations need.
const (
	MayRead  Permission = "read"
	MayWrite Permission = "write"
	MayExec  Permission = "exec"
)

// Effect says what an operation does to its sandbox.
type Effect int

const (
	// ReadsFiles changes nothing, so the work can be run again or dropped at any time.
	ReadsFiles Effect = iota + 1
	// ChangesFiles takes effect in one journaled step. Work that was canceled has changed nothing.
	ChangesFiles
	// RunsCommand may have changed anything once it has started, even if it is then canceled.
	// Its receipt has an exit status, and its output is kept however it ends.
	RunsCommand
	// ControlsCommand acts on the command of another work, and has no path of its own.
	ControlsCommand
	// StoresInput touches no sandbox. The work is done once the hub has its input.
	StoresInput
)

// Paths says how an operation can travel between the hub and the agent.
type Paths int

const (
	// Durable work is stored on the hub and in the agent's queue, and its bytes pass through the spool.
	Durable Paths = iota
	// DurableOrLive operations are relayed in memory where that is possible.
	DurableOrLive
	// Live operations are always relayed in memory.
	Live
	// HubOnly work is stored on the hub like durable work, but no agent is told about it.
	HubOnly
)

// Reach says how much of a sandbox an operation may read or change, starting at the request's path.
type Reach int

const (
	// WholeTree is the path and everything below it.
	WholeTree Reach = iota
	// EntriesUnlessRecursive is the path and the entries directly in it, unless the request is recursive.
	EntriesUnlessRecursive
	// PathAlone is the path, without anything below it.
	PathAlone
	// NoPath is for an operation that takes no path.
	NoPath
)

// Format is the value of a copywork.Format.
type Format string

// The formats of a blob.
const (
	File    Format = "file"
	Tar     Format = "tar"
	Entries Format = "entries"
	Index   Format = "index"
	Streams Format = "streams"
	Lines   Format = "lines"
)

// Compression says when the agent may compress an operation's output.
type Compression int

const (
	// NeverCompressed output is always sent as it is.
	NeverCompressed Compression = iota
	// CompressedIfAsked output follows the request's selection.
	CompressedIfAsked
	// CompressedAtWill output is compressed whenever the agent chooses.
	CompressedAtWill
)

// Pool names the agent's slots that an operation runs in.
type Pool int

const (
	// FilePool is for operations on files, which end by themselves.
	FilePool Pool = iota + 1
	// CommandPool is for commands. They may run for hours, so they must not take the slots of file operations.
	CommandPool
)

// Fence says how an operation shares its paths with other work.
type Fence int

const (
	// Unfenced work neither waits for the users of a path nor holds them up.
	Unfenced Fence = iota + 1
	// Shared work runs beside other readers, and never beside a writer.
	Shared
	// Exclusive work has its paths to itself.
	Exclusive
)

// Revocation says what happens to open work when its API key is revoked.
type Revocation int

const (
	// Cancel stops the work, whatever its phase.
	Cancel Revocation = iota + 1
	// FinishIfStaged lets work take effect if its caller has been told that it is staged. Other work is canceled.
	FinishIfStaged
)

// unknown stands for a kind that is not in the table. Requests for it are refused.
// Until then it is treated as a change, which is the cautious reading.
var unknown = Operation{Permission: MayWrite, Effect: ChangesFiles, Pool: FilePool, Fence: Exclusive, OnRevoke: Cancel}

// Of returns the operation for a copywork.Kind. The caller must not modify it.
func Of[Kind ~string](kind Kind) *Operation {
	for i := range table {
		if table[i].Name == string(kind) {
			return &table[i]
		}
	}
	return &unknown
}

// All returns every operation.
func All() []Operation { return slices.Clone(table) }

// OfAgents returns the operations that an agent performs.
func OfAgents() []Operation {
	return slices.DeleteFunc(All(), func(o Operation) bool { return o.Paths == HubOnly })
}

// Known reports whether this version of Sluice has the operation.
func (o *Operation) Known() bool { return o != &unknown }

// Writes reports whether the operation itself may change its sandbox.
func (o *Operation) Writes() bool { return o.Effect == ChangesFiles || o.Effect == RunsCommand }

// HasInput reports whether the operation takes a blob from its caller.
func (o *Operation) HasInput() bool { return len(o.Input) > 0 }

// HasOutput reports whether the operation sends a blob back to its caller.
func (o *Operation) HasOutput() bool { return len(o.Output) > 0 }
