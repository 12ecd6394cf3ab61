package copywork

import (
	"encoding/json"
	"time"
)

// State says how far a work has come.
type State string

// The states of a work.
const (
	StatePending  State = "pending" // waiting for its provider or its bytes
	StateStaged   State = "staged"  // durable on the hub, and ahead of all later work
	StateRunning  State = "running"
	StateDone     State = "done"
	StateFailed   State = "failed"
	StateCanceled State = "canceled"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == StateDone || s == StateFailed || s == StateCanceled }

// Receipt says how a work stands or how it ended.
type Receipt struct {
	ID      string `json:"id"`
	Kind    Kind   `json:"kind"`
	State   State  `json:"state"`
	Sandbox string `json:"sandbox"`
	// Path is the guest path. For a finished copy in, it is the path at which the copy landed.
	Path string `json:"path"`
	// Resolved is the link-free path to which the request's path led, if the request followed links.
	Resolved *Path `json:"resolved,omitempty"`
	// Include and Exclude are the patterns of a detached copy out, for whoever fetches it later.
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// Files and Bytes count regular files and their sizes.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Deleted counts the entries of every type that a sync removed.
	Deleted int64 `json:"deleted,omitempty"`
	// Changes is what a dry run of a sync found. Only the client fills it in.
	Changes []Change `json:"changes,omitzero"`
	// SHA256 is the digest, in hex, of the file if the work copied a single file, and otherwise of the blob.
	SHA256 string `json:"sha256,omitempty"`
	// Skipped lists the first skips; SkippedTotal counts them all.
	Skipped      []Skip `json:"skipped"`
	SkippedTotal int64  `json:"skipped_total"`
	// Limits names each limit that cut a search's result short.
	Limits []string `json:"limits,omitempty"`
	// Warning, unless empty, says what the agent had to assume, such as the group of new files.
	Warning string `json:"warning,omitempty"`
	// Command is set if the work runs a command.
	Command *CommandInfo `json:"command,omitempty"`
	// Exit is how a command ended. The state is done whatever the exit code, and Bytes counts the output.
	Exit      *Exit     `json:"exit,omitempty"`
	Error     *Error    `json:"error,omitempty"`
	CreatedAt time.Time `json:"created_at,omitzero"`

	// Key is the id of the API key that submitted the work, and KeyName is that key's name.
	Key     string `json:"key,omitempty"`
	KeyName string `json:"key_name,omitempty"`
	// RequestID is the label that the caller gave its request.
	RequestID string `json:"request_id,omitempty"`
	// Progress and WaitingFor are set only while the work is open, and only by the routes that show and list work.
	Progress   *Progress `json:"progress,omitempty"`
	WaitingFor *Wait     `json:"waiting_for,omitempty"`
}

// End makes the receipt final. The state is done if err is nil, and otherwise failed or canceled.
func (r *Receipt) End(err error) {
	r.State = StateDone
	r.Error = nil
	if err == nil {
		return
	}
	r.State = StateFailed
	r.Error = AsError(err)
	if r.Error.Code == Canceled {
		r.State = StateCanceled
	}
}

// Err returns the receipt's failure, or nil.
func (r Receipt) Err() error {
	if r.Error == nil {
		return nil
	}
	return r.Error
}

// A list of skipped entries stops at whichever of these limits it reaches first.
const (
	maxSkips     = 1000
	maxSkipBytes = 256 << 10
)

// AddSkips records that total entries were skipped. listed describes the first of them.
func (r *Receipt) AddSkips(total int64, listed ...Skip) {
	r.SkippedTotal += max(total, int64(len(listed)))
	if len(r.Skipped) >= maxSkips {
		return
	}
	size := 0
	for _, s := range r.Skipped {
		size += len(s.Path) + len(s.Detail)
	}
	for _, s := range listed {
		size += len(s.Path) + len(s.Detail)
		if size > maxSkipBytes || len(r.Skipped) >= maxSkips {
			return
		}
		r.Skipped = append(r.Skipped, s)
	}
}

type (
	receiptFields Receipt
	receiptJSON   struct {
		*receiptFields
		PathB64 []byte `json:"path_b64,omitempty"`
	}
)

// MarshalJSON adds path_b64 if the path is not UTF-8.
func (r Receipt) MarshalJSON() ([]byte, error) {
	if r.Skipped == nil {
		r.Skipped = []Skip{}
	}
	return json.Marshal(receiptJSON{(*receiptFields)(&r), exactBytes(r.Path)})
}

// UnmarshalJSON prefers path_b64 to path.
func (r *Receipt) UnmarshalJSON(data []byte) error {
	in := receiptJSON{receiptFields: (*receiptFields)(r)}
	err := json.Unmarshal(data, &in)
	preferExact(&r.Path, in.PathB64)
	return err
}

// Skip is an entry that a copy left out.
type Skip struct {
	// Path is relative to the top of the copy.
	Path string `json:"path"`
	// Reason is the code with which a strict copy would have failed.
	Reason Code   `json:"reason"`
	Detail string `json:"detail,omitempty"`
}

type (
	skipFields Skip
	skipJSON   struct {
		*skipFields
		PathB64 []byte `json:"path_b64,omitempty"`
	}
)

// MarshalJSON adds path_b64 if the path is not UTF-8.
func (s Skip) MarshalJSON() ([]byte, error) {
	return json.Marshal(skipJSON{(*skipFields)(&s), exactBytes(s.Path)})
}

// UnmarshalJSON prefers path_b64 to path.
func (s *Skip) UnmarshalJSON(data []byte) error {
	in := skipJSON{skipFields: (*skipFields)(s)}
	err := json.Unmarshal(data, &in)
	preferExact(&s.Path, in.PathB64)
	return err
}
