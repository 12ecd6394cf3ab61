package runner

import (
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/change"
)

// handlers has one row for each operation that an agent performs. No other code in this package names a kind of work,
// and a kind that has no row fails as unsupported.
//
// To add a read, write a [producer] in read.go, and add a row like that of KindStat. Leave out readDepth if the read
// covers the whole tree at its path.
var handlers = map[copywork.Kind]handler{
	copywork.KindOut:     {run: reading(sendCopy), live: afterOpening(openFile)},
	copywork.KindSyncOut: {run: reading(sendWanted)},
	copywork.KindStat:    {run: reading(sendStat), live: afterOpening(openStat), readDepth: statDepth},
	copywork.KindList:    {run: reading(sendListing), live: inFence(sendListing), readDepth: listingDepth},
	copywork.KindIndex:   {run: reading(sendIndex), previewsChange: indexesDestination},
	copywork.KindSearch:  {live: afterOpening(openSearch)},
	copywork.KindWatch:   {live: afterOpening(openWatch)},
	copywork.KindInspect: {live: sendDescription, opensWholeSandbox: true},

	copywork.KindIn: {
		run:         uploading(unpackCopy),
		resume:      (*run).resumeChange,
		targets:     copyTargets,
		removesPath: ifReplacing,
		addsEntries: true,
		needsOwner:  true,
	},
	copywork.KindSyncIn: {
		run:         uploading(unpackSync),
		resume:      (*run).resumeChange,
		removesPath: ifReplacing,
		addsEntries: true,
		needsOwner:  true,
	},
	copywork.KindMkdir: {
		run:           editing(change.PlanMkdir),
		keepsExisting: true,
		resume:        (*run).resumeChange,
		addsEntries:   true,
		needsOwner:    true,
	},
	copywork.KindRemove: {
		run:           editing(change.PlanRemove),
		keepsLastName: true,
		resume:        (*run).resumeChange,
		removesPath:   always,
	},
	copywork.KindMove: {
		run:           editing(change.PlanMove),
		keepsLastName: true,
		resume:        (*run).resumeChange,
		reach:         moveReach,
		targets:       moveTargets,
		removesPath:   always,
		addsEntries:   true,
	},

	copywork.KindExec: {
		run:               (*run).exec,
		resume:            (*run).resumeCommand,
		addsEntries:       true,
		opensWholeSandbox: true,
	},
	copywork.KindProcess: {
		run:               (*run).startProcess,
		resume:            (*run).resumeCommand,
		addsEntries:       true,
		opensWholeSandbox: true,
	},
	copywork.KindAttach: {live: serveAttachment, opensNoSandbox: true},
	copywork.KindSignal: {live: sendSignal, opensNoSandbox: true},
}

// handler is how the runner performs one operation. An operation needs run for the durable path, live for the live
// path, and resume if it writes. The zero values of the other fields describe an operation that reads the tree at the
// request's path.
//
// Code that a row refers to must use [run.handler], because any use of the table would be an initialization cycle.
type handler struct {
	// run performs the operation in the open sandbox.
	run runFunc
	// live serves the operation on the live path.
	live liveFunc
	// resume completes a work that had journaled a commitment when the agent stopped.
	resume func(*run, Commitment) (Result, *Again)

	// reach returns the deepest paths at which the work may start to act, with its destination last.
	// If nil, that is the request's path, joined with the name in its placement.
	reach func(copywork.Request) []copywork.Path
	// targets returns the paths that the work reads or changes. See [Targets]. If nil, that is the request's path.
	targets func(req copywork.Request, isDirectory func(copywork.Path) bool) []copywork.Path
	// readDepth returns how many levels below its path a shallow read looks. If nil, the work covers the whole tree.
	readDepth func(copywork.Request) (depth int, shallow bool)

	// removesPath says whether the work removes, moves or swaps what is at its path. A mount point allows none of that.
	removesPath condition
	// previewsChange says whether a read must see only the mounts that a change at the same path could enter.
	previewsChange condition
	// addsEntries says that the work may add names to a directory, so that missing parents of mounts must be made.
	addsEntries bool
	// keepsExisting says that the work changes nothing in a directory that is at its path already.
	keepsExisting bool
	// keepsLastName says that the work acts on a link at the end of its path, even if the request follows links.
	keepsLastName bool
	// needsOwner says that the work creates entries, which belong to the sandbox's user unless the request names one.
	needsOwner bool
	// opensWholeSandbox says that the work is about the sandbox itself, so that all of it is opened, whatever the path.
	opensWholeSandbox bool
	// opensNoSandbox says that a live call acts on a command, which has its sandbox open already.
	opensNoSandbox bool
}

type runFunc func(*run, context.Context) error

// condition is a fact about an operation that depends on the request. A nil condition never holds.
type condition func(copywork.Request) bool

func (c condition) holds(req copywork.Request) bool { return c != nil && c(req) }

func always(copywork.Request) bool { return true }

func ifReplacing(req copywork.Request) bool { return req.Placement.Replace }

func errNoHandler(kind copywork.Kind) *copywork.Error {
	return copywork.Errorf(copywork.Unsupported, "%q is not a kind of work that this version knows", string(kind))
}

func (h handler) reachOf(req copywork.Request) []copywork.Path {
	if h.reach != nil {
		return h.reach(req)
	}
	return []copywork.Path{req.Path.Join(req.Placement.Name)}
}

func (h handler) targetsOf(req copywork.Request, isDirectory func(copywork.Path) bool) []copywork.Path {
	if h.targets != nil {
		return h.targets(req, isDirectory)
	}
	return []copywork.Path{req.Path}
}

func (h handler) depthOf(req copywork.Request) (depth int, shallow bool) {
	if h.readDepth != nil {
		return h.readDepth(req)
	}
	return 0, false
}
