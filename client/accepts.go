package client

import (
	"io"
	"slices"
	"strings"

	"example.com/sluice/copywork"
)

// restriction names the calls that cannot honour an option, and whose result would be wrong if they ignored it.
type restriction struct {
	option    string
	isSet     func(Options) bool
	refusedBy string // method names, separated by spaces
	remedy    string
}

// restrictions lists every option that some call refuses. A call accepts all other options, even those for which it
// has no use, so that a program can pass one Options value to several calls.
var restrictions = []restriction{
	{
		option:    "Include",
		isSet:     func(o Options) bool { return len(o.Include) > 0 },
		refusedBy: takeNoPatterns,
		remedy:    patternsRemedy,
	},
	{
		option:    "Exclude",
		isSet:     func(o Options) bool { return len(o.Exclude) > 0 },
		refusedBy: takeNoPatterns,
		remedy:    patternsRemedy,
	},
	{
		option:    "Replace",
		isSet:     func(o Options) bool { return o.Replace },
		refusedBy: syncs,
		remedy:    "Only a copy can replace a whole directory. Use Delete with a sync, or remove the directory first.",
	},
	{
		option:    "Delete",
		isSet:     func(o Options) bool { return o.Delete },
		refusedBy: "CopyIn Stage WriteArchive CopyOut CopyBetween Collect Fetch",
		remedy:    "Only a sync deletes what its source lacks. Use SyncIn or SyncOut, or Replace with a copy.",
	},
	{
		option:    "Update",
		isSet:     func(o Options) bool { return o.Update },
		refusedBy: "CopyIn Stage WriteFile WriteArchive CopyOut CopyBetween Collect Fetch Move",
		remedy:    "Only a sync compares times. Use SyncIn or SyncOut.",
	},
	{
		option: "DryRun",
		isSet:  func(o Options) bool { return o.DryRun },
		refusedBy: "CopyIn Stage WriteFile WriteArchive CopyOut CopyBetween Collect ReadFile ReadArchive Fetch FetchTo " +
			"Remove Mkdir Move Exec",
		remedy: "Only a sync has a dry run. Nothing was changed.",
	},
	{
		option:    "Owner",
		isSet:     func(o Options) bool { return o.Owner != nil },
		refusedBy: "Exec",
		remedy:    "A command runs as the container's user, who owns the files that it makes.",
	},
	{
		option:    "Mode",
		isSet:     func(o Options) bool { return o.Mode != nil },
		refusedBy: "CopyIn Stage WriteArchive CopyOut CopyBetween Collect Fetch Mkdir " + syncs,
		remedy:    "Only WriteFile takes a mode. A copy keeps the modes of its source, and a new directory gets 0755.",
	},
	{
		option:    "MaxDepth",
		isSet:     func(o Options) bool { return o.MaxDepth != 0 },
		refusedBy: takeNoListingOptions,
		remedy:    "Only a listing, a search or a watch takes a depth.",
	},
	{
		option:    "GitIgnore",
		isSet:     func(o Options) bool { return o.GitIgnore },
		refusedBy: takeNoPatterns + " ReadFile Fetch FetchTo",
		remedy:    "Git's rules apply only where a copy, a sync or a listing reads a tree. Pass the option to that call.",
	},
	{
		option: "Condition",
		isSet:  func(o Options) bool { return !o.Condition.IsZero() },
		refusedBy: "CopyIn Stage WriteArchive CopyOut CopyBetween Collect ReadFile ReadArchive Fetch FetchTo " +
			"List Mkdir Move Exec " + syncs,
		remedy: "Only WriteFile and Remove take a Condition. Read has IfMatch.",
	},
	{
		option:    "DryRun",
		isSet:     func(o Options) bool { return o.DryRun },
		refusedBy: watchedSyncs,
		remedy:    watchedRemedy,
	},
	{
		option:    "ID",
		isSet:     func(o Options) bool { return o.ID != "" },
		refusedBy: watchedSyncs,
		remedy:    watchedRemedy,
	},
	{
		option:    "Detach",
		isSet:     func(o Options) bool { return o.Detach },
		refusedBy: watchedSyncs,
		remedy:    watchedRemedy,
	},
	{
		option:    "ID",
		isSet:     func(o Options) bool { return o.ID != "" },
		refusedBy: "SyncOut",
		remedy:    "A sync out of a sandbox is safe to repeat without an ID.",
	},
	{
		option:    "Detach",
		isSet:     func(o Options) bool { return o.Detach },
		refusedBy: "SyncOut",
		remedy:    "A sync out of a sandbox needs the local directory. Detach a CopyOut instead.",
	},
}

const (
	watchedSyncs  = "WatchSyncIn WatchSyncOut"
	syncs         = "SyncIn SyncOut " + watchedSyncs
	watchedRemedy = "This option applies only to a single sync, not to a watched one. Use SyncIn or SyncOut."

	takeNoListingOptions = "CopyIn Stage WriteFile WriteArchive CopyOut CopyBetween Collect ReadFile ReadArchive Fetch FetchTo " +
		"Remove Move " + syncs
	takeNoPatterns = "WriteFile WriteArchive Remove Move"
	patternsRemedy = "Patterns apply only where a copy, a sync or a listing reads its source. " +
		"Pass them to that call alone, or choose the entries yourself."
)

// check refuses the first option that the named method can neither honour nor safely ignore.
// Every method that takes Options calls it before it changes anything.
func (o Options) check(method string) error {
	for _, r := range restrictions {
		if r.isSet(o) && slices.Contains(strings.Fields(r.refusedBy), method) {
			return copywork.Errorf(copywork.InvalidRequest, "%s does not take the option %s", method, r.option).
				WithRemedy(r.remedy)
		}
	}
	return nil
}

// checkRead is check for a method that copies to w. A detached read would report success and leave w empty.
func (o Options) checkRead(method string, w io.Writer) error {
	if o.Detach && w != nil && w != io.Discard {
		return copywork.Errorf(copywork.InvalidRequest, "%s does not take the option Detach together with a writer", method).
			WithRemedy("Leave Detach out. Or pass nil as the writer, and get the output with FetchTo.")
	}
	return o.check(method)
}

// checkFetch is check for a method that fetches the detached copy r. The copy's patterns were applied when it was
// made, so the same patterns are harmless, and any others cannot be honoured.
func (o Options) checkFetch(method string, r copywork.Receipt) error {
	refuse := func(option string) error {
		return copywork.Errorf(copywork.InvalidRequest,
			"%s does not take the option %s, unless work %s was made with the same patterns", method, option, r.ID).
			WithRemedy(patternsRemedy)
	}
	switch {
	case len(o.Include) > 0 && !slices.Equal(o.Include, r.Include):
		return refuse("Include")
	case len(o.Exclude) > 0 && !slices.Equal(o.Exclude, r.Exclude):
		return refuse("Exclude")
	}
	return o.check(method)
}
