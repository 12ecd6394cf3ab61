// Package buffer pools the buffers through which the tree packages copy file contents.
package buffer

import (
	"io"
	"sync"
)

// Size is small enough to stay in a core's cache between uses.
const Size = 256 << 10

var pool = sync.Pool{New: func() any { return new([Size]byte) }}

// Get returns a buffer whose contents are undefined.
func Get() *[Size]byte { return pool.Get().(*[Size]byte) }

// Put gives a buffer back.
func Put(buf *[Size]byte) { pool.Put(buf) }

// Fill fills p as far as r allows. Unlike io.ReadFull it passes on r's own
// error, so a clean end and a cut stay apart.
func Fill(r io.Reader, p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var m int
		m, err = r.Read(p[n:])
		n += m
	}
	return n, err
}
