package copywork

import "encoding/json"

// MaxWanted bounds [Sync.Wanted], [Sync.Only] and [Sync.Ranges] together, so that they fit in a request.
const MaxWanted = 256 << 10

const maxBasis = 128

// Sync holds what the works of a sync need besides those of a copy. The first work
// makes an index of the guest's directory; the second carries the differences.
type Sync struct {
	// Checksum makes the index include each file's SHA-256.
	Checksum bool `json:"checksum,omitempty"`
	// Delete lets a sync into a sandbox remove the entries that the local directory does not have.
	Delete bool `json:"delete,omitempty"`
	// Basis identifies the directory that the index described, if it existed.
	// The second work fails if another directory has taken its place.
	Basis string `json:"basis,omitempty"`
	// Wanted is a Bloom filter of the paths that a sync out is to send.
	Wanted []byte `json:"wanted,omitempty"`
	// Only, if set, is a Bloom filter that narrows an index to some paths and the directories that lead to them.
	Only []byte `json:"only,omitempty"`
	// BlockSize, if set, makes an index list the blocks of each file, which then have about this size.
	BlockSize int64 `json:"block_size,omitempty"`
	// Delta lets a sync into a sandbox build files from parts of the files that they replace. That reads the sandbox,
	// so the caller's key must allow reading too.
	Delta bool `json:"delta,omitempty"`
	// Ranges names the files of which a sync out is to send only parts, and those parts.
	Ranges []byte `json:"ranges,omitempty"`
}

// Action says what a sync does to one path.
type Action string

// The actions of a sync.
const (
	ActionAdd    Action = "add"
	ActionUpdate Action = "update"
	ActionDelete Action = "delete"
)

// Change is one difference between the two sides of a sync.
type Change struct {
	Action Action `json:"action"`
	// Path is relative to the top of the sync.
	Path string `json:"path"`
	// Type and Size are the source's or, for a deletion, the destination's.
	Type EntryType `json:"type"`
	Size int64     `json:"size"`
}

type (
	changeFields Change
	changeJSON   struct {
		*changeFields
		PathB64 []byte `json:"path_b64,omitempty"`
	}
)

// MarshalJSON adds path_b64 if the path is not UTF-8.
func (c Change) MarshalJSON() ([]byte, error) {
	return json.Marshal(changeJSON{(*changeFields)(&c), exactBytes(c.Path)})
}

// UnmarshalJSON prefers path_b64 to path.
func (c *Change) UnmarshalJSON(data []byte) error {
	in := changeJSON{changeFields: (*changeFields)(c)}
	err := json.Unmarshal(data, &in)
	preferExact(&c.Path, in.PathB64)
	return err
}
