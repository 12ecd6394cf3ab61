//go:build !linux

package main

import "io/fs"

// streamHasInput reports whether the pipe on stdin has unread bytes. macOS gives their number as the pipe's size.
// Where a pipe has no size, the answer is always no.
func streamHasInput(info fs.FileInfo) bool { return info.Size() > 0 }

// awaitStdin does not wait on these systems, so stdin is looked at only when the command starts and ends.
func awaitStdin() {}
