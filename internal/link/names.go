package link

import (
	"bytes"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
)

// MaxNames is how many names of sandboxes one provider can report. That many of the longest names fit in one message.
const MaxNames = 8000

// Names is an agent's report of the sandboxes that it has.
type Names struct {
	Sandboxes []string
	// Truncated says that there are more than MaxNames.
	Truncated bool
	// SourceFailed says that one of the agent's sources could not be listed.
	SourceFailed bool
	// Malformed says that the report had invalid names, which [DecodeNames] has left out.
	Malformed bool
}

// Encode returns the report's wire form, with its first MaxNames names.
func (n Names) Encode() *linkpb.Names {
	out := &linkpb.Names{Truncated: n.Truncated || len(n.Sandboxes) > MaxNames, SourceFailed: n.SourceFailed}
	for _, name := range n.Sandboxes[:min(len(n.Sandboxes), MaxNames)] {
		out.Names = append(out.Names, name...)
		out.Names = append(out.Names, '\n')
	}
	return out
}

// DecodeNames undoes Encode. It looks at no more than MaxNames names, however many the message has.
func DecodeNames(in *linkpb.Names) Names {
	const maxLine = 256
	n := Names{Truncated: in.GetTruncated(), SourceFailed: in.GetSourceFailed()}
	count := 0
	for line := range bytes.Lines(in.GetNames()) {
		if count == MaxNames {
			n.Truncated = true
			break
		}
		count++
		name, whole := bytes.CutSuffix(line[:min(len(line), maxLine)], []byte("\n"))
		if !whole || copywork.CheckLabel("name", string(name)) != nil {
			n.Malformed = true
			continue
		}
		n.Sandboxes = append(n.Sandboxes, string(name))
	}
	return n
}
