package copywork

import "encoding/json"

// EventType says what a watch or a follow has seen.
type EventType string

// The types of event.
const (
	// EventReady comes first. Every change after it is reported.
	EventReady    EventType = "ready"
	EventCreated  EventType = "created"
	EventModified EventType = "modified"
	EventRemoved  EventType = "removed"
	// EventOverflow says that a watch has missed changes. Look at the tree again; the watch goes on.
	EventOverflow EventType = "overflow"
	// EventTruncated says that a followed file was cut short or overwritten.
	EventTruncated EventType = "truncated"
	// EventRotated says that another file has taken a followed file's name.
	EventRotated EventType = "rotated"
)

// Event is one thing that a watch has seen.
type Event struct {
	Type EventType `json:"event"`
	// Path is relative to the watched directory.
	Path string `json:"path,omitempty"`
}

type (
	eventFields Event
	eventJSON   struct {
		*eventFields
		PathB64 []byte `json:"path_b64,omitempty"`
	}
)

// MarshalJSON adds path_b64 if the path is not UTF-8.
func (e Event) MarshalJSON() ([]byte, error) {
	return json.Marshal(eventJSON{(*eventFields)(&e), exactBytes(e.Path)})
}

// UnmarshalJSON prefers path_b64 to path.
func (e *Event) UnmarshalJSON(data []byte) error {
	in := eventJSON{eventFields: (*eventFields)(e)}
	err := json.Unmarshal(data, &in)
	preferExact(&e.Path, in.PathB64)
	return err
}
