package queue

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"
)

// A record is stored as the CRC32C of its JSON, followed by the JSON. bbolt has checksums only for its own meta
// pages, and a flipped bit in a path must not send a copy to another place.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func put(b *bolt.Bucket, r Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	checksum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli))
	return b.Put([]byte(r.Work.ID), append(checksum, data...))
}

func get(b *bolt.Bucket, id string) (Record, error) {
	value := b.Get([]byte(id))
	if value == nil {
		return Record{}, ErrUnknown
	}
	return decode(value)
}

func decode(value []byte) (Record, error) {
	if len(value) < crc32.Size {
		return Record{}, errDamaged
	}
	data := value[crc32.Size:]
	if binary.BigEndian.Uint32(value) != crc32.Checksum(data, castagnoli) {
		return Record{}, errDamaged
	}
	var r Record
	err := json.Unmarshal(data, &r)
	return r, err
}
