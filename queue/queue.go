package queue

import (
	"bytes"
	"encoding/json"
	"errors"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"example.com/sluice/copywork"
)

// Record is what the queue knows of one work.
type Record struct {
	Work copywork.Work `json:"work"`
	// Runs counts the runs that were begun, and Stops counts the runs that were given up without a crash.
	Runs  uint32 `json:"runs,omitempty"`
	Stops uint32 `json:"stops,omitempty"`
	// Resolution is the caller's own JSON: the paths to which the request's symlinks led.
	Resolution json.RawMessage `json:"resolution,omitempty"`
	// Plan and Report are the caller's own JSON: the change that the work has
	// committed to, and how it ended.
	Plan   json.RawMessage `json:"plan,omitempty"`
	Report json.RawMessage `json:"report,omitempty"`
}

// Crashes counts the runs that were begun and never stopped. A run that is under way counts too.
func (r Record) Crashes() uint32 { return r.Runs - r.Stops }

// ErrUnknown says that the queue has no such work.
var ErrUnknown = errors.New("the queue has no such work")

var (
	metaBucket    = []byte("meta")    // the format's version and the queue's id
	openBucket    = []byte("open")    // work id -> Record, until the hub has the report
	inputBucket   = []byte("input")   // work id -> inline input
	retiredBucket = []byte("retired") // work id -> Record, kept to refuse a replay
	expiryBucket  = []byte("expiry")  // keys only: when to forget a retired work, then its id
)

// Queue is an open queue file. It is safe for concurrent use.
type Queue struct {
	path string
	// mu guards closed and db, which reopen may replace.
	mu     sync.RWMutex
	db     *bolt.DB
	closed bool

	group    commitGroup
	id       string
	setAside string
}

// ID distinguishes this queue from every other queue, even from a later one at the same path.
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

// Add accepts a work. input is nil unless the work's input is small enough to keep in the queue.
// Add fails with [copywork.Conflict] if the queue has seen the work before.
func (q *Queue) Add(work copywork.Work, input []byte) error { return q.add(Record{Work: work}, input) }

// AddBegun is Add and then Begin in one commit, for a work that is about to run.
func (q *Queue) AddBegun(work copywork.Work) error { return q.add(Record{Work: work, Runs: 1}, nil) }

func (q *Queue) add(r Record, input []byte) error {
	return q.update(func(tx *bolt.Tx) error {
		id := []byte(r.Work.ID)
		if tx.Bucket(openBucket).Get(id) != nil || tx.Bucket(retiredBucket).Get(id) != nil {
			return copywork.Errorf(copywork.Conflict, "work %s is in the queue already", r.Work.ID)
		}
		if err := raiseVersion(tx, r.Work.Request); err != nil {
			return err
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
	err = q.view(func(tx *bolt.Tx) error {
		r, err = get(tx.Bucket(openBucket), id)
		if errors.Is(err, ErrUnknown) {
			r, err = get(tx.Bucket(retiredBucket), id)
		}
		return err
	})
	return r, err
}

// Unretired returns every work whose report the hub does not have yet.
func (q *Queue) Unretired() (records []Record, err error) {
	err = q.view(func(tx *bolt.Tx) error {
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
	err = q.editRecord(id, func(tx *bolt.Tx, record *Record) {
		record.Runs++
		r = *record
		input = bytes.Clone(tx.Bucket(inputBucket).Get([]byte(id)))
	})
	return r, input, err
}

// Stop notes that a run was given up without a crash.
func (q *Queue) Stop(id string) error {
	return q.editRecord(id, func(_ *bolt.Tx, r *Record) { r.Stops++ })
}

// SaveResolution journals where a work's symlinks led, before the work puts anything there.
func (q *Queue) SaveResolution(id string, resolution json.RawMessage) error {
	return q.editRecord(id, func(_ *bolt.Tx, r *Record) { r.Resolution = resolution })
}

// SavePlan journals the change that a work is about to make. A nil plan says that nothing is left to do.
// The work has got past whatever ended its earlier runs, so those runs no longer count as crashes.
func (q *Queue) SavePlan(id string, plan json.RawMessage) error {
	return q.editRecord(id, func(_ *bolt.Tx, r *Record) {
		r.Plan = plan
		r.Stops = max(r.Runs, 1) - 1 // all but the current run
	})
}

// SaveReport journals how a work ended.
func (q *Queue) SaveReport(id string, report json.RawMessage) error {
	return q.editRecord(id, func(_ *bolt.Tx, r *Record) { r.Report = report })
}

// editRecord changes the record of an open work.
func (q *Queue) editRecord(id string, edit func(*bolt.Tx, *Record)) error {
	return q.update(func(tx *bolt.Tx) error {
		r, err := get(tx.Bucket(openBucket), id)
		if err != nil {
			return err
		}
		edit(tx, &r)
		return put(tx.Bucket(openBucket), r)
	})
}

// Retire notes that the hub has a work's report, or that the work was refused. The queue drops the work's request
// and input, and keeps only report until the given time. See [Queue.Expire].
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
			lowerVersion(tx),
		)
	})
}
