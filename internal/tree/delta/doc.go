// Package delta sends a changed file as the difference from an older one that the receiver has.
//
// A [Lister] cuts each of the two files into blocks at places that depend on the content, so that an insertion moves
// no later cut. [Match] compares the two lists, and describes the new file as a [Patch]: pieces that the old file has,
// and literal pieces that must travel. The client always does the matching:
//
//   - In a sync in, it sends the patch together with the literal bytes. The agent reads that with [NewReader].
//   - In a sync out, it keeps the patch, and asks for the literal bytes as [Ranges] of the new file. So a provider is
//     told no hash or offset of a local file, and cannot choose what is read from it.
//
// Nothing here is trusted to be right. The old file may change at any moment and a list may be false, so the receiver
// builds a new file, and keeps it only if it has the patch's SHA-256.
package delta

// TarType is the type of a tar entry that holds a delta in place of a file's content. A receiver that does not expect
// deltas skips such an entry, and so cannot mistake it for the file.
const TarType = 'P'
