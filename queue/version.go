package queue

import (
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

// A version of the file's format covers the buckets, the records, and the plans and reports in the records.
//
// Version 2 adds fields to requests, such as a condition. An agent that knows only version 1 would ignore them, and
// so overwrite a file that it should have left alone. A file has version 2 from the moment that it takes such a work
// until it next has no open work. At any other time the earlier agent can still open it.
//
// Version 3 does the same for git's rules in a copy or sync, and for the fields of a sync that sends only changed
// blocks.
//
// Version 4 does the same for a key's path limits. An earlier agent would let the work's links lead anywhere.
const (
	firstVersion  = 1
	latestVersion = 4
)

func setVersion(tx *bolt.Tx, version int) error {
	meta, text := tx.Bucket(metaBucket), strconv.Itoa(version)
	if string(meta.Get(versionKey)) == text {
		return nil
	}
	return meta.Put(versionKey, []byte(text))
}

// raiseVersion gives the file at least the version that req needs.
func raiseVersion(tx *bolt.Tx, req copywork.Request) error {
	current, err := strconv.Atoi(string(tx.Bucket(metaBucket).Get(versionKey)))
	if err != nil {
		return errDamaged
	}
	return setVersion(tx, max(current, versionFor(req)))
}

// versionFor returns the earliest version that can describe req.
func versionFor(req copywork.Request) int {
	filtersMore := req.Selection.MaxDepth != 0 || req.Selection.GitIgnore
	isListing := slices.Contains(op.Of(req.Kind).Output, op.Entries)
	switch {
	case len(req.Within) > 0:
		return 4
	case req.Selection.GitIgnore && !isListing:
		return 3
	case req.Sync.Delta || req.Sync.BlockSize != 0 || len(req.Sync.Only)+len(req.Sync.Ranges) > 0:
		return 3
	case req.FollowLinks || !req.Condition.IsZero() || filtersMore || commandNeedsVersion2(req):
		return 2
	}
	return firstVersion
}

// commandNeedsVersion2 reports whether req runs a command in a way that version 1 cannot describe.
func commandNeedsVersion2(req copywork.Request) bool {
	c := req.Command
	return c != nil && (op.Of(req.Kind).Attachable || c.User != "" || c.Grace != 0 || c.SealedStdin != nil)
}

// lowerVersion returns a file that has no open work to the first version.
func lowerVersion(tx *bolt.Tx) error {
	if id, _ := tx.Bucket(openBucket).Cursor().First(); id != nil {
		return nil
	}
	return setVersion(tx, firstVersion)
}
