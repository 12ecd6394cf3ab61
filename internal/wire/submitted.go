package wire

import (
	"encoding/json"
	"slices"

	"example.com/sluice/copywork"
)

// Submitted is the answer to POST /v1/work: a receipt, with one more field if the
// work has ended with an output that is small.
type Submitted struct {
	Receipt copywork.Receipt
	Output  *SmallOutput
}

// SmallOutput is a small blob that is sent in the same answer as its receipt.
type SmallOutput struct {
	Shape   copywork.Shape `json:"shape"`
	Content []byte         `json:"content,omitempty"`
	SHA256  string         `json:"sha256"`
}

// MarshalJSON adds the output to the receipt's JSON object. Embedding would not work, because the receipt's own
// MarshalJSON would take over.
func (s Submitted) MarshalJSON() ([]byte, error) {
	receipt, err := json.Marshal(s.Receipt)
	if err != nil || s.Output == nil {
		return receipt, err
	}
	output, err := json.Marshal(s.Output)
	return slices.Concat(receipt[:len(receipt)-1], []byte(`,"output":`), output, []byte("}")), err
}

// UnmarshalJSON undoes MarshalJSON.
func (s *Submitted) UnmarshalJSON(data []byte) error {
	var extra struct {
		Output *SmallOutput `json:"output"`
	}
	if err := json.Unmarshal(data, &extra); err != nil {
		return err
	}
	s.Output = extra.Output
	return json.Unmarshal(data, &s.Receipt)
}
