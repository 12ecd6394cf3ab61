package queue

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"runtime/debug"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"example.com/sluice/copywork"
)

// catchDamage calls read, and turns a panic into errDamaged. bbolt panics on a bad page, and gets a memory fault on
// a file that is too short.
func catchDamage(read func() error) (err error) {
	previous := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(previous)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return read()
}

// verify checks the version, loads the queue's id, and reads every page. Damage must be found now, under
// catchDamage, because later it would crash the agent.
func (q *Queue) verify(path string, tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errDamaged
	}
	found, err := strconv.Atoi(string(meta.Get(versionKey)))
	if err != nil {
		return errDamaged
	}
	if found > latestVersion {
		return copywork.Errorf(copywork.Unsupported,
			"%s has format version %d, and this agent knows only %d", path, found, latestVersion).
			WithRemedy("Run the newer agent that wrote it. The file was not changed.")
	}
	q.id = string(meta.Get(idKey))
	if copywork.CheckLabel("id", q.id) != nil {
		return errDamaged
	}
	checkRecord := func(key, value []byte) error {
		if r, err := decode(value); err != nil || r.Work.ID != string(key) {
			return errDamaged
		}
		return nil
	}
	visit := func(_, _ []byte) error { return nil }
	err = errors.Join(
		tx.Bucket(openBucket).ForEach(checkRecord),
		tx.Bucket(retiredBucket).ForEach(checkRecord),
		tx.Bucket(inputBucket).ForEach(visit),
		tx.Bucket(expiryBucket).ForEach(visit),
	)
	if err != nil {
		return err
	}
	return verifyPages(tx)
}

// metaPages is the number of pages at the start of a bbolt file that each hold a root record.
const metaPages = 2

// verifyPages checks the lengths of the pages and the list of free pages. Otherwise only a write would look at them.
func verifyPages(tx *bolt.Tx) (err error) {
	pages := int(tx.Size()) / tx.DB().Info().PageSize
	free := 0
	for id := metaPages; id < pages; id++ {
		switch page, err := tx.Page(id); {
		case err != nil:
			return err
		case page.Type == "free":
			free++
		case id+page.OverflowCount >= pages: // with such a length, tx.Check would take for ever
			return errDamaged
		default:
			id += page.OverflowCount
		}
	}
	if free != tx.DB().Stats().FreePageN {
		return errDamaged
	}
	for fault := range tx.Check() {
		err = fmt.Errorf("%w: %w", errDamaged, fault)
	}
	return err
}

// verifyMetaPages checks the checksums of both meta pages. If one is damaged, bbolt silently falls back to the other,
// and the commit that is lost in this way may have journaled a plan.
func verifyMetaPages(path string, pageSize int) error {
	const pageHeader, metaSize, checksumSize = 16, 56, 8
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for page := range metaPages {
		var meta [metaSize + checksumSize]byte
		_, err := f.ReadAt(meta[:], int64(page*pageSize+pageHeader))
		if errors.Is(err, io.EOF) {
			return errDamaged
		}
		if err != nil {
			return err
		}
		sum := fnv.New64a()
		sum.Write(meta[:metaSize])
		if sum.Sum64() != binary.NativeEndian.Uint64(meta[metaSize:]) {
			return errDamaged
		}
	}
	return nil
}
