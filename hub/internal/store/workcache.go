package store

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"example.com/sluice/hub/internal/work"
)

// memo remembers the works that were encoded lately, since each is read many times in
// its short life and decoding is most of a read's cost. It is keyed by the whole record,
// so it is never stale. Works that come from it share what they point to: an edit
// replaces a Blob or an Error, and never changes one.
type memo struct {
	mu           sync.Mutex
	young, older map[string]*work.Work
	bytes        int // of the young records
}

const (
	memoBytes = 2 << 20
	// memoLife keeps an idle hub from holding the records, and small files, of old work.
	memoLife = 2 * time.Second
)

func (m *memo) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.young, m.older = nil, nil
}

func (m *memo) encode(w work.Work) (string, error) {
	data, err := json.Marshal(w)
	if err != nil {
		return "", err
	}
	record := string(data)
	w.Receipt.Skipped = slices.Clip(w.Receipt.Skipped) // so that appending copies it
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.young == nil {
		time.AfterFunc(memoLife, m.forget)
	}
	if m.bytes += len(record); m.young == nil || m.bytes > memoBytes {
		m.young, m.older, m.bytes = map[string]*work.Work{}, m.young, len(record)
	}
	m.young[record] = &w
	return record, nil
}

func (m *memo) decode(record []byte, w *work.Work) error {
	m.mu.Lock()
	known := m.young[string(record)]
	if known == nil {
		known = m.older[string(record)]
	}
	m.mu.Unlock()
	if known == nil {
		if err := json.Unmarshal(record, w); err != nil {
			return err
		}
	} else {
		*w = *known
	}
	// JSON writes no skips as an empty list. A work must read the same whether or not it is still remembered.
	if len(w.Receipt.Skipped) == 0 {
		w.Receipt.Skipped = nil
	}
	w.RecordSize = int64(len(record))
	return nil
}
