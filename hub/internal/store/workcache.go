package store

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"example.com/sluice/hub/internal/work"
)

// workCache remembers the works that were encoded recently, because each work is read many times in its short life
// and decoding is most of a read's cost. The key is the whole record, so an entry is never stale. Works that come from
// the cache share their pointers, so an edit must replace a Blob or an Error, and never change one in place.
type workCache struct {
	mu           sync.Mutex
	young, older map[string]*work.Work
	bytes        int // of the young records
}

const (
	workCacheBytes = 2 << 20
	// workCacheLifetime keeps an idle hub from holding the records, and small files, of old work.
	workCacheLifetime = 2 * time.Second
)

func (m *workCache) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.young, m.older = nil, nil
}

func (m *workCache) encode(w work.Work) (string, error) {
	data, err := json.Marshal(w)
	if err != nil {
		return "", err
	}
	record := string(data)
	w = asDecoded(w)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.young == nil {
		time.AfterFunc(workCacheLifetime, m.forget)
	}
	m.bytes += len(record)
	if m.young == nil || m.bytes > workCacheBytes {
		m.older = m.young
		m.young = map[string]*work.Work{}
		m.bytes = len(record)
	}
	m.young[record] = &w
	return record, nil
}

func (m *workCache) decode(record []byte, w *work.Work) error {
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
	*w = asDecoded(*w)
	w.RecordSize = int64(len(record))
	return nil
}

// asDecoded makes a work read the same whether or not it is still remembered, and makes it safe to share.
func asDecoded(w work.Work) work.Work {
	w.Receipt.Skipped = slices.Clip(w.Receipt.Skipped) // so that appending copies it
	if len(w.Receipt.Skipped) == 0 {
		w.Receipt.Skipped = nil // JSON writes no skips as an empty list
	}
	return w
}
