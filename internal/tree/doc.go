// Package tree is the base of the code that reads and changes trees of files. The agent and the client run the same
// code, each over its own implementation of [Dir]. No package below this one reaches a file in any other way.
//
// Start with [Dir], and then [Volume], which resolves paths over a Dir and words its errors. This package also has
// the [Limits] of a copy, the [Walker] that lists directories in bounded memory, and the budgets that all works of a
// process share. Each job has a package of its own:
//
//   - pack turns files and trees into a blob.
//   - change unpacks a blob under a staging name and publishes it. It also removes, moves and makes directories.
//   - dirsync indexes and compares two directories, and carries the difference with pack and change.
//   - delta describes a changed file by its difference from an older one.
//   - listing describes a path or lists a directory.
//   - readfile reads a part of one file, or follows it as it grows.
//   - search finds the lines that match a pattern.
//   - scope applies patterns, a depth and git's ignore rules to the entries of a walk.
//   - etag makes the ETags of files, and judges conditions on them.
//   - codec compresses and decompresses blobs, and reads tars.
package tree
