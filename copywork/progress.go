package copywork

// Progress counts the bytes of an open work on each of its two hops. They are counted as they travel, so after any
// compression. A count is nil if the hub cannot tell it, as when the provider is offline.
type Progress struct {
	// ClientBytes have passed between the caller and the hub.
	ClientBytes *int64 `json:"client_bytes,omitempty"`
	// HostBytes have passed between the hub and the provider.
	HostBytes *int64 `json:"host_bytes,omitempty"`
	// TotalBytes is how many must pass on each hop, or 0 if that is not known yet.
	TotalBytes int64 `json:"total_bytes,omitempty"`
}

// Wait says what keeps an open work from going on.
type Wait struct {
	Reason WaitReason `json:"reason"`
	// Work is the id of the other work, if the reason is [WaitWork] and the agent can tell which it is.
	Work string `json:"work,omitempty"`
}

// WaitReason is a kind of thing that a work can wait for.
type WaitReason string

// The reasons for which a work waits.
const (
	// WaitCaller means that the caller has yet to send the work's input, or to read its output.
	WaitCaller WaitReason = "caller"
	// WaitLink means that the provider is offline, or does not answer.
	WaitLink WaitReason = "link"
	// WaitSlot means that the agent is running as many works as its limits allow.
	WaitSlot WaitReason = "slot"
	// WaitEngine means that the container engine, or the filesystem of a folder, has yet to open the sandbox.
	WaitEngine WaitReason = "engine"
	// WaitWork means that another work comes first.
	WaitWork WaitReason = "work"
)

// String completes the sentence "The work is waiting for ...".
func (w Wait) String() string {
	switch w.Reason {
	case WaitCaller:
		return "its caller"
	case WaitLink:
		return "the link to its host"
	case WaitSlot:
		return "a free slot on its host"
	case WaitEngine:
		return "the engine or the disk that has its sandbox"
	case WaitWork:
		if w.Work == "" {
			return "another work"
		}
		return "the work " + w.Work
	}
	return string(w.Reason)
}
