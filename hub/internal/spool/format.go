package spool

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
)

// A blob's file is a sequence of frames. Each frame is a length, a CRC32C and that many bytes. The first frame holds
// the head, in JSON, and the others hold the blob. A checksum also covers its frame's position in the file, so frames
// that have been swapped are detected.
const (
	version     = 1
	frameHeader = 8
)

type storedHead struct {
	Version int `json:"version"`
	Head
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errDamaged = copywork.Errorf(copywork.DigestMismatch, "the bytes were damaged in the hub's spool").
			WithRemedy("None of the damaged bytes were delivered. Copy again, and check the hub's disk.")
)

func checksum(position int64, data []byte) uint32 {
	return crc32.Update(uint32(position)^uint32(position>>32), castagnoli, data)
}

// blockSize is the unit in which a file can have holes.
const blockSize = 4 << 10

var zeroBlock [blockSize]byte

// plannedFrame is a frame that is about to be written at the end of a file. Whole blocks of zeros are left
// unwritten. They read as zeros, so the format is the same with and without them.
type plannedFrame struct {
	position int64
	data     []byte
	written  []span // the parts of data that are not holes
	// cost is the sum of their lengths.
	cost int64
}

type span struct{ from, to int }

func planFrame(position int64, data []byte) plannedFrame {
	p := plannedFrame{position: position, data: data}
	for from := 0; from < len(data); {
		intoBlock := int((position + frameHeader + int64(from)) % blockSize)
		to := min(from+blockSize-intoBlock, len(data))
		if !bytes.Equal(data[from:to], zeroBlock[:]) {
			p.include(from, to)
		}
		from = to
	}
	return p
}

func (p *plannedFrame) include(from, to int) {
	p.cost += int64(to - from)
	if last := len(p.written) - 1; last >= 0 && p.written[last].to == from {
		p.written[last].to = to
		return
	}
	p.written = append(p.written, span{from, to})
}

// write returns the position after the frame. The file must end where the frame begins.
func (p plannedFrame) write(f *os.File) (int64, error) {
	start := p.position + frameHeader
	end := start + int64(len(p.data))
	if p.cost < int64(len(p.data)) {
		if err := f.Truncate(end); err != nil {
			return 0, err
		}
	}
	var header [frameHeader]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(p.data)))
	binary.BigEndian.PutUint32(header[4:], checksum(p.position, p.data))
	if _, err := f.WriteAt(header[:], p.position); err != nil {
		return 0, err
	}
	for _, part := range p.written {
		if _, err := f.WriteAt(p.data[part.from:part.to], start+int64(part.from)); err != nil {
			return 0, err
		}
	}
	return end, nil
}

// shortIsDamage turns the end of a file into errDamaged. Any other error of a read says nothing about the bytes.
func shortIsDamage(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errDamaged
	}
	return err
}

// frame is a frame's header.
type frame struct {
	position int64
	length   int64
	sum      uint32
}

func frameAt(f *os.File, position int64) (frame, error) {
	var header [frameHeader]byte
	if _, err := f.ReadAt(header[:], position); err != nil {
		return frame{}, shortIsDamage(err)
	}
	length := int64(binary.BigEndian.Uint32(header[:]))
	if length == 0 || length > blob.ChunkSize {
		return frame{}, errDamaged
	}
	return frame{position, length, binary.BigEndian.Uint32(header[4:])}, nil
}

func (fr frame) end() int64 { return fr.position + frameHeader + fr.length }

// read returns the frame's bytes, in buf, only if they are intact.
func (fr frame) read(f *os.File, buf []byte) ([]byte, error) {
	data := buf[:fr.length]
	if _, err := f.ReadAt(data, fr.position+frameHeader); err != nil {
		return nil, shortIsDamage(err)
	}
	if checksum(fr.position, data) != fr.sum {
		return nil, errDamaged
	}
	return data, nil
}

func writeHead(f *os.File, head Head) (int64, error) {
	data, err := json.Marshal(storedHead{version, head})
	if err != nil {
		return 0, err
	}
	return planFrame(0, data).write(f)
}

// readHead returns the head, and the position after it.
func readHead(f *os.File) (Head, int64, error) {
	fr, err := frameAt(f, 0)
	if err != nil {
		return Head{}, 0, err
	}
	data, err := fr.read(f, make([]byte, fr.length))
	if err != nil {
		return Head{}, 0, err
	}
	var stored storedHead
	if json.Unmarshal(data, &stored) != nil {
		return Head{}, 0, errDamaged
	}
	if stored.Version > version {
		return Head{}, 0, copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this hub knows only %d",
			f.Name(), stored.Version, version).
			WithRemedy("Run the newer hub that wrote it. The file was not changed.")
	}
	return stored.Head, fr.end(), nil
}
