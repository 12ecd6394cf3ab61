package client

import (
	"context"
	"encoding/json"
	"iter"
	"net/url"
	"slices"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

type (
	// AuditFilter chooses audit records. A field that is zero chooses all.
	AuditFilter = wire.AuditFilter
	// Usage adds up the works of one key, sandbox or provider that have ended.
	Usage = wire.Usage
	// UsageGroup is "key", "sandbox" or "provider".
	UsageGroup = wire.UsageGroup
)

// AuditRecord is one line of the audit log. Each event has further fields of its own, which its JSON keeps.
type AuditRecord struct {
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	// Key is the id of the caller's API key, and From is the caller's IP address.
	Key       string `json:"key"`
	KeyName   string `json:"key_name"`
	From      string `json:"from"`
	RequestID string `json:"request_id"`

	Work    string        `json:"work"`
	Kind    copywork.Kind `json:"kind"`
	Sandbox string        `json:"sandbox"`
	Path    string        `json:"path"`

	whole json.RawMessage
}

type auditFields AuditRecord

// UnmarshalJSON also keeps the fields that AuditRecord does not name.
func (r *AuditRecord) UnmarshalJSON(data []byte) error {
	r.whole = slices.Clone(data)
	return json.Unmarshal(data, (*auditFields)(r))
}

// MarshalJSON returns the record as the hub has sent it.
func (r AuditRecord) MarshalJSON() ([]byte, error) {
	if r.whole == nil {
		return json.Marshal(auditFields(r))
	}
	return r.whole, nil
}

func auditQuery(filter AuditFilter) url.Values {
	query := filterQuery(map[string]string{
		"path":    filter.Path,
		"sandbox": filter.Sandbox,
		"key":     filter.Key,
		"event":   filter.Event,
	})
	for name, at := range map[string]time.Time{"since": filter.Since, "until": filter.Until} {
		if !at.IsZero() {
			query.Set(name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	return query
}

// Audit yields the audit records that the key may see and the filter chooses, newest first. It needs Observe or Admin.
func (c *Client) Audit(ctx context.Context, filter AuditFilter) iter.Seq2[AuditRecord, error] {
	return filteredPages[AuditRecord](ctx, c, "/v1/audit", auditQuery(filter))
}

// Usage yields sums of the works in those records, in order of name. The filter can have neither Path nor Event.
func (c *Client) Usage(ctx context.Context, by UsageGroup, filter AuditFilter) iter.Seq2[Usage, error] {
	query := auditQuery(filter)
	query.Set("by", string(by))
	query.Set("limit", "20000") // The hub adds up all the records again for each page.
	if filter.Path != "" || filter.Event != "" {
		return failedList[Usage](copywork.Errorf(copywork.InvalidRequest, "Usage takes neither Path nor Event"))
	}
	return filteredPages[Usage](ctx, c, "/v1/usage", query)
}
