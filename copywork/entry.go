package copywork

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"strconv"
	"time"
)

// EntryType says what an Entry is.
type EntryType string

// The types of entry.
const (
	TypeFile    EntryType = "file"
	TypeDir     EntryType = "dir"
	TypeSymlink EntryType = "symlink"
	TypeSpecial EntryType = "special" // a FIFO, socket or device
	TypeMount   EntryType = "mount"   // another mount; only its name is known
)

// Entry describes one name in a sandbox. It never describes a link's target.
type Entry struct {
	// Path is relative to the listed directory. A stat gives the whole path.
	Path    string      `json:"path"`
	Type    EntryType   `json:"type"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"-"` // the permission bits; in JSON, an octal string
	ModTime time.Time   `json:"mtime,omitzero"`
	UID     uint32      `json:"uid"`
	GID     uint32      `json:"gid"`
	// Target is the text of a symlink.
	Target string `json:"target,omitempty"`
	// ETag is opaque, and changes with a file's content. Only a stat of a regular file has one.
	ETag string `json:"etag,omitempty"`
	// SHA256 is the file's digest in hex, if a stat asked for it.
	SHA256 string `json:"sha256,omitempty"`
}

type (
	entryFields Entry
	entryJSON   struct {
		*entryFields
		Mode      string `json:"mode"`
		PathB64   []byte `json:"path_b64,omitempty"`
		TargetB64 []byte `json:"target_b64,omitempty"`
	}
)

// MarshalJSON adds path_b64 and target_b64 for text that is not UTF-8.
func (e Entry) MarshalJSON() ([]byte, error) {
	mode := fmt.Sprintf("%04o", uint32(e.Mode.Perm()))
	return json.Marshal(entryJSON{(*entryFields)(&e), mode, exactBytes(e.Path), exactBytes(e.Target)})
}

// UnmarshalJSON prefers path_b64 and target_b64 to path and target.
func (e *Entry) UnmarshalJSON(data []byte) error {
	in := entryJSON{entryFields: (*entryFields)(e)}
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	preferExact(&e.Path, in.PathB64)
	preferExact(&e.Target, in.TargetB64)
	mode, err := strconv.ParseUint(in.Mode, 8, 9)
	e.Mode = fs.FileMode(mode)
	return err
}
