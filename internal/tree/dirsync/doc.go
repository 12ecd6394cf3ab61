// Package dirsync makes one directory match another by sending only what differs.
//
// A sync takes two works. In the first, the agent describes the guest's directory with [WriteIndex]. The client reads
// that with [ReadIndex], indexes its own directory with [Scan], and calls [Compare]. The client compares, whichever
// way the files go. The second work carries the changes:
//
//   - In a sync in, the client sends a tar of the changes that starts with the list of what to delete. It calls
//     [Transfer.Open], and the agent calls [StageIn].
//   - In a sync out, the client asks for the changes with a Bloom filter of their paths, and makes the list of what
//     to delete itself. So a provider neither learns what the client has nor chooses what the client deletes. The
//     agent calls [OpenWanted], and the client calls [Transfer.Stage].
//
// If files have changed that both sides have, a further index of each side lists their blocks before the changes are
// carried; see [Diff.BlockQuery] and package delta.
//
// In both directions, the receiver publishes the changes and the deletions with one plan. Start reading at [Compare].
package dirsync
