package cache

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"sync"
	"time"

	"example.com/sluice/copywork"
)

// An entry is a directory with three files:
//
//   - "data" has the contents of the bundle's files, uncompressed and one after another. Each large file starts on a
//     block of its own, so that it can be cloned.
//   - "index" has one [member] for each entry of the bundle's tar, encoded with package gob.
//   - "manifest.json" has the [manifest]. Its modification time is when the entry was last used.
//
// Nothing is synced to disk. Instead, an entry that was written by an earlier process is verified before it is used.
const (
	formatVersion = 1

	dataFile     = "data"
	indexFile    = "index"
	manifestFile = "manifest.json"

	// The cache removes only directories whose names start with one of these.
	entryPrefix   = "sluice-bundle-"
	scratchPrefix = "sluice-scratch-"

	blockSize = 4 << 10
	// cloneSize is the size from which cloning a file is faster than copying it.
	cloneSize = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// manifest describes an entry.
type manifest struct {
	Version int             `json:"version"`
	Format  copywork.Format `json:"format"`
	// BlobSHA256 is the digest of the blob from which the entry was made. Digest is the one that a receipt has, which
	// differs if the blob is one compressed file.
	BlobSHA256 string    `json:"blob_sha256"`
	Digest     string    `json:"digest"`
	Expires    time.Time `json:"expires"`
	// Bytes is how much of the disk the entry takes.
	Bytes    int64  `json:"bytes"`
	IndexCRC uint32 `json:"index_crc32c"`
}

// member is the part of a tar header that unpacking uses, and the place of the member's content.
type member struct {
	Name, Linkname string
	Type           byte
	Mode, Size     int64
	Seconds, Nanos int64
	// The data file has Length bytes of content at Offset.
	Offset, Length int64
	CRC            uint32
}

func memberOf(hdr *tar.Header) member {
	return member{
		Name:     hdr.Name,
		Linkname: hdr.Linkname,
		Type:     hdr.Typeflag,
		Mode:     hdr.Mode,
		Size:     hdr.Size,
		Seconds:  hdr.ModTime.Unix(),
		Nanos:    int64(hdr.ModTime.Nanosecond()),
	}
}

func (m member) header() *tar.Header {
	return &tar.Header{
		Name:     m.Name,
		Linkname: m.Linkname,
		Typeflag: m.Type,
		Mode:     m.Mode,
		Size:     m.Size,
		ModTime:  time.Unix(m.Seconds, m.Nanos),
	}
}

// isAligned reports whether the member's content has whole blocks to itself.
func (m member) isAligned() bool { return m.Size >= cloneSize }

func roundUpToBlock(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }

// entry is one cached bundle.
type entry struct {
	manifest
	id, dir string

	// The cache's lock guards these fields.
	users   int
	lastUse time.Time

	// verifying guards verified, which is the state of the entry's files when their bytes were last known to be right.
	verifying sync.Mutex
	verified  fileStates
}

func (e *entry) path(name string) string { return filepath.Join(e.dir, name) }

// touch records a use on the disk, so that the order of eviction survives a restart.
func (e *entry) touch() {
	_ = os.Chtimes(e.path(manifestFile), time.Time{}, time.Now()) // Without it, the entry is only evicted sooner.
}

// loadEntry reads the entry that an earlier process left in dir.
func loadEntry(id, dir string) (*entry, error) {
	e := &entry{id: id, dir: dir}
	info, err := os.Stat(e.path(manifestFile))
	if err != nil {
		return nil, err
	}
	e.lastUse = info.ModTime()
	data, err := os.ReadFile(e.path(manifestFile))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &e.manifest); err != nil {
		return nil, err
	}
	if e.Version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this agent knows only %d", e.Version, formatVersion)
	}
	return e, nil
}
