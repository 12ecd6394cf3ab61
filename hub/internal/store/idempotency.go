package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"example.com/sluice/copywork"
)

// IdempotencyWindow is how long an idempotency key is remembered.
const IdempotencyWindow = 24 * time.Hour

// IdempotencyKey recognises a request that was made before. The zero value matches no request.
type IdempotencyKey struct {
	// Spent is the id of an earlier record that this request may replace, because it failed and can be retried.
	Spent string

	key         string
	label       []byte
	fingerprint [sha256.Size]byte
	now         time.Time
}

// NewIdempotencyKey describes a request that the API key made with label as its Idempotency-Key header.
func NewIdempotencyKey[T any](key, label string, now time.Time, request T) (IdempotencyKey, error) {
	if label == "" {
		return IdempotencyKey{}, nil
	}
	data, err := json.Marshal(request)
	sum := sha256.Sum256([]byte(label))
	return IdempotencyKey{key: key, label: sum[:], fingerprint: sha256.Sum256(data), now: now}, err
}

// Lookup returns the id of the record that an earlier copy of the request made, or "" if there is none.
func (s *Store) Lookup(ctx context.Context, r IdempotencyKey) (string, error) {
	return r.lookup(ctx, s)
}

// RecordUnder returns the id of the record that an API key has made with label as its Idempotency-Key header, whatever
// the request was, or "" if there is none.
func (s *Store) RecordUnder(ctx context.Context, key, label string, now time.Time) (id string, err error) {
	sum := sha256.Sum256([]byte(label))
	err = s.query(ctx, into(&id), `SELECT record_id FROM repeats WHERE key_id = ? AND label = ? AND expires > ?`,
		key, sum[:], now.UnixMilli())
	return id, err
}

func (r IdempotencyKey) lookup(ctx context.Context, q querier) (id string, err error) {
	if r.label == nil {
		return "", nil
	}
	var fingerprint []byte
	err = q.query(ctx, into(&id, &fingerprint), `SELECT record_id, fingerprint FROM repeats
		WHERE key_id = ? AND label = ? AND expires > ?`, r.key, r.label, r.now.UnixMilli())
	if err == nil && id != "" && !bytes.Equal(fingerprint, r.fingerprint[:]) {
		return "", copywork.Errorf(copywork.Conflict, "this idempotency key was used for %s, with other parameters", id).
			WithRemedy("Repeat that request exactly, or use a new --id (over HTTP, Idempotency-Key).")
	}
	return id, err
}

// register returns the id of the record that an earlier copy of the request made. If there is none, it stores id as
// this request's record and returns "".
func (r IdempotencyKey) register(ctx context.Context, tx transaction, id string) (earlier string, err error) {
	if r.label == nil {
		return "", nil
	}
	if err := tx.lock(ctx, "repeat "+r.key+hex.EncodeToString(r.label)); err != nil {
		return "", err
	}
	earlier, err = r.lookup(ctx, tx)
	if err != nil || earlier != "" && earlier != r.Spent {
		return earlier, err
	}
	return "", tx.exec(ctx, `INSERT INTO repeats VALUES (?, ?, ?, ?, ?) ON CONFLICT (key_id, label) DO UPDATE
		SET fingerprint = excluded.fingerprint, record_id = excluded.record_id, expires = excluded.expires`,
		r.key, r.label, r.fingerprint[:], id, r.now.Add(IdempotencyWindow).UnixMilli())
}

// ForgetIdempotencyKeys drops the idempotency keys that have expired.
func (s *Store) ForgetIdempotencyKeys(ctx context.Context, now time.Time) error {
	return s.change(ctx, `DELETE FROM repeats WHERE expires <= ?`, now.UnixMilli())
}
