package queue

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	bolt "go.etcd.io/bbolt"
)

const (
	// maxRetiredBytes bounds the records of retired works. That is enough for some 80,000 small works.
	maxRetiredBytes = 32 << 20
	// expireBatch keeps each transaction short.
	expireBatch = 1000
	timeKeySize = 8
)

// Expire forgets the retired works whose time has passed. If the rest take more than 32 MiB, it also forgets the
// works that would expire soonest, so that the file stays bounded however fast work arrives.
func (q *Queue) Expire(now time.Time) error {
	for {
		var due [][]byte
		err := q.view(func(tx *bolt.Tx) error {
			due = dueKeys(tx, now)
			return nil
		})
		if err != nil || len(due) == 0 {
			return err
		}
		err = q.update(func(tx *bolt.Tx) (err error) {
			for _, key := range due {
				id := key[timeKeySize:]
				err = errors.Join(err, tx.Bucket(expiryBucket).Delete(key), tx.Bucket(retiredBucket).Delete(id))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
}

// dueKeys returns the next batch of keys to remove from the expiry bucket.
func dueKeys(tx *bolt.Tx, now time.Time) (due [][]byte) {
	retired := tx.Bucket(retiredBucket)
	excess := 0
	if tx.Size() > maxRetiredBytes { // Stats visits every page, which a small file can be spared
		excess = retired.Stats().LeafInuse - maxRetiredBytes
	}
	limit := timeKey(now)
	c := tx.Bucket(expiryBucket).Cursor()
	for key, _ := c.First(); key != nil && len(due) < expireBatch; key, _ = c.Next() {
		if excess <= 0 && bytes.Compare(key, limit) >= 0 {
			break
		}
		due = append(due, bytes.Clone(key))
		excess -= len(retired.Get(key[timeKeySize:]))
	}
	return due
}

// timeKey returns the start of a key in the expiry bucket. Such keys sort by time.
func timeKey(t time.Time) []byte { return binary.BigEndian.AppendUint64(nil, uint64(max(t.Unix(), 0))) }
