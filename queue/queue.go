// Package queue is an agent's durable record of work: what it has accepted,
// what it was about to do when it stopped, and how each work ended. Every
// method is atomic, and is on disk when it returns. Concurrent ones share a commit.
package queue

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"example.com/sluice/copywork"
)

// Record is what the queue knows of one work.
type Record struct {
	Work copywork.Work `json:"work"`
	// Runs counts the runs that were begun, and Stops those that were given up in
	// good order. The rest ended in a crash.
	Runs  uint32 `json:"runs,omitempty"`
	Stops uint32 `json:"stops,omitempty"`
	// Plan and Report are the caller's own JSON: the change that the work has
	// committed to, and how it ended.
	Plan   json.RawMessage `json:"plan,omitempty"`
	Report json.RawMessage `json:"report,omitempty"`
}

// Crashes counts the runs that were begun and not given up, one under way included.
func (r Record) Crashes() uint32 { return r.Runs - r.Stops }

// ErrUnknown says that the queue has no such work.
var ErrUnknown = errors.New("the queue has no such work")

var (
	metaBucket    = []byte("meta")    // version and id
	openBucket    = []byte("open")    // work id: Record, until the hub has its report
	inputBucket   = []byte("input")   // work id: its inline blob
	retiredBucket = []byte("retired") // work id: Record, kept to refuse a replay
	expiryBucket  = []byte("expiry")  // time and work id: when to forget a retired work
)

// Queue is an open queue file. It is safe for concurrent use.
type Queue struct {
	path string
	// mu guards db, which transact may replace.
	mu     sync.RWMutex
	db     *bolt.DB
	closed bool

	group    group
	id       string
	setAside string
}

// ID tells this queue from every other, a later one at the same path included.
func (q *Queue) ID() string { return q.id }

// SetAside returns where Open put a damaged queue file, or "".
func (q *Queue) SetAside() string { return q.setAside }

// Close releases the file and its lock.
func (q *Queue) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	return q.db.Close()
}

// Add accepts a work, with its input if that is small enough to keep. It fails
// with [copywork.Conflict] if the queue has seen the work before.
func (q *Queue) Add(work copywork.Work, input []byte) error { return q.add(Record{Work: work}, input) }

// AddBegun is Add and then Begin in one commit, for a work that is about to run.
func (q *Queue) AddBegun(work copywork.Work) error { return q.add(Record{Work: work, Runs: 1}, nil) }

func (q *Queue) add(r Record, input []byte) error {
	return q.update(func(tx *bolt.Tx) error {
		id := []byte(r.Work.ID)
		if tx.Bucket(openBucket).Get(id) != nil || tx.Bucket(retiredBucket).Get(id) != nil {
			return copywork.Errorf(copywork.Conflict, "work %s is in the queue already", r.Work.ID)
		}
		if input != nil {
			if err := tx.Bucket(inputBucket).Put(id, input); err != nil {
				return err
			}
		}
		return put(tx.Bucket(openBucket), r)
	})
}

// Get returns a work, open or retired.
func (q *Queue) Get(id string) (r Record, err error) {
	err = q.transact((*bolt.DB).View, func(tx *bolt.Tx) error {
		if r, err = get(tx.Bucket(openBucket), id); errors.Is(err, ErrUnknown) {
			r, err = get(tx.Bucket(retiredBucket), id)
		}
		return err
	})
	return r, err
}

// Unretired returns every work whose report the hub does not have yet.
func (q *Queue) Unretired() (records []Record, err error) {
	err = q.transact((*bolt.DB).View, func(tx *bolt.Tx) error {
		return tx.Bucket(openBucket).ForEach(func(_, value []byte) error {
			r, err := decode(value)
			records = append(records, r)
			return err
		})
	})
	return records, err
}

// Begin counts a run before it starts, so that a work which crashes its agent
// cannot do so for ever. It returns the record and the input.
func (q *Queue) Begin(id string) (r Record, input []byte, err error) {
	err = q.change(id, func(tx *bolt.Tx, record *Record) {
		record.Runs++
		r, input = *record, bytes.Clone(tx.Bucket(inputBucket).Get([]byte(id)))
	})
	return r, input, err
}

// Stop notes that a run was given up without a crash.
func (q *Queue) Stop(id string) error {
	return q.change(id, func(_ *bolt.Tx, r *Record) { r.Stops++ })
}

// SavePlan journals the change that a work is about to make, or with nil that
// nothing is left to do. The work has got past whatever ended its earlier runs, so
// they no longer count as crashes.
func (q *Queue) SavePlan(id string, plan json.RawMessage) error {
	return q.change(id, func(_ *bolt.Tx, r *Record) { r.Plan, r.Stops = plan, max(r.Runs, 1)-1 })
}

// SaveReport journals how a work ended.
func (q *Queue) SaveReport(id string, report json.RawMessage) error {
	return q.change(id, func(_ *bolt.Tx, r *Record) { r.Report = report })
}

func (q *Queue) change(id string, edit func(*bolt.Tx, *Record)) error {
	return q.update(func(tx *bolt.Tx) error {
		r, err := get(tx.Bucket(openBucket), id)
		if err != nil {
			return err
		}
		edit(tx, &r)
		return put(tx.Bucket(openBucket), r)
	})
}

// Retire notes that the hub has a work's report, or that the work was refused. The
// queue keeps report, and nothing bulkier, until the given time; see [Queue.Expire].
func (q *Queue) Retire(id string, report json.RawMessage, until time.Time) error {
	return q.update(func(tx *bolt.Tx) error {
		key := []byte(id)
		if tx.Bucket(retiredBucket).Get(key) != nil {
			return nil
		}
		return errors.Join(
			tx.Bucket(openBucket).Delete(key),
			tx.Bucket(inputBucket).Delete(key),
			put(tx.Bucket(retiredBucket), Record{Work: copywork.Work{ID: id}, Report: report}),
			tx.Bucket(expiryBucket).Put(append(timeKey(until), key...), nil),
		)
	})
}

// A stored record is its CRC32C, then its JSON. bbolt checks only its own meta
// pages, and a flipped bit in a path must not send a copy elsewhere.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func put(b *bolt.Bucket, r Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return b.Put([]byte(r.Work.ID), append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)), data...))
}

func get(b *bolt.Bucket, id string) (Record, error) {
	value := b.Get([]byte(id))
	if value == nil {
		return Record{}, ErrUnknown
	}
	return decode(value)
}

func intact(value []byte) bool {
	return len(value) >= crc32.Size && binary.BigEndian.Uint32(value) == crc32.Checksum(value[crc32.Size:], castagnoli)
}

func decode(value []byte) (r Record, err error) {
	if !intact(value) {
		return r, errDamaged
	}
	err = json.Unmarshal(value[crc32.Size:], &r)
	return r, err
}
