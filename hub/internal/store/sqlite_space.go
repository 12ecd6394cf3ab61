package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"example.com/sluice/hub/internal/disk"
	"example.com/sluice/internal/config"
)

// This file keeps SQLite above its disk's floor, and gives the space of deleted records back.
//
// SQLite needs free space even to delete: each change goes to the write-ahead log (WAL) first. The floor leaves that
// space, but another program may take it. So the store also holds an empty reserve file, and deletes the file when
// the disk is full.

const (
	pageSize      = 4096
	reserveSuffix = ".reserve"
)

// walBudget is SQLite's own default of 1,000 pages, or less on a small disk.
func walBudget(space disk.Space) int64 { return min(max(space.Total/64, 64*pageSize), 1000*pageSize) }

// reserveSize is enough to fill the WAL once, and to move it into the database.
func (e *sqliteEngine) reserveSize() int64 { return 2 * e.walBudget }

// footprint is what the database takes on its disk, in bytes.
type footprint struct {
	disk.Space
	// logical is the size that the database's file has once the WAL is moved into it. unused is its free pages.
	logical, unused int64
	// These are the sizes of the three files.
	file, wal, reserve int64
}

func (e *sqliteEngine) footprint(ctx context.Context, q querier, floor *config.Size) (f footprint, err error) {
	if err := q.query(ctx, into(&f.logical), `PRAGMA page_count`); err != nil {
		return f, err
	}
	if err := q.query(ctx, into(&f.unused), `PRAGMA freelist_count`); err != nil {
		return f, err
	}
	f.logical *= pageSize
	f.unused *= pageSize
	if f.Space, err = disk.Measure(filepath.Dir(e.path), floor); err != nil {
		return f, explainFile(err)
	}
	for suffix, size := range map[string]*int64{"": &f.file, "-wal": &f.wal, reserveSuffix: &f.reserve} {
		info, err := os.Stat(e.path + suffix)
		if err == nil {
			*size = info.Size()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return f, explainFile(err)
		}
	}
	return f, nil
}

// explainFile keeps the hub's own paths from a caller.
func explainFile(err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return unavailable(cause.Err.Error(), cause.Op+" "+cause.Path)
	}
	return err
}

// spare returns how much of the disk is free above the floor, once the database and its WAL have grown as far as they
// will without any new record. The WAL passes its budget by the last transaction, and further while readers use it.
func (e *sqliteEngine) spare(f footprint) int64 {
	return f.Free - f.Floor - max(f.logical-f.file, 0) - max(2*e.walBudget-f.wal, 0)
}

func (e *sqliteEngine) capacity(ctx context.Context, tx transaction, limits *Limits) (capacity, error) {
	if limits == nil {
		return unlimited, nil
	}
	f, err := e.footprint(ctx, tx, limits.FreeFloor)
	if err != nil || f.Total == 0 { // some network filesystems report no size
		return unlimited, err
	}
	// A floor that is lower than the reserve must not let new records have the reserve's space.
	owed := max(e.reserveSize()-f.reserve-f.Floor, 0)
	return capacity{room: e.spare(f) + f.unused - owed, space: f.Space, share: f.Total / 4}, nil
}

// spendReserve deletes the reserve file if the disk has too little space for the WAL.
func (e *sqliteEngine) spendReserve(space disk.Space) error {
	if space.Free >= e.walBudget {
		return nil
	}
	if err := os.Remove(e.path + reserveSuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// keepReserve deletes the reserve file on a full disk, and makes it again when there is room.
func (e *sqliteEngine) keepReserve(f footprint) error {
	missing := e.reserveSize() - f.reserve
	if missing <= 0 || e.spare(f) < missing+e.walBudget {
		return e.spendReserve(f.Space)
	}
	file, err := os.OpenFile(e.path+reserveSuffix, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	err = syscall.Fallocate(int(file.Fd()), 0, 0, e.reserveSize())
	if errors.Is(err, errors.ErrUnsupported) {
		_, err = file.Write(make([]byte, e.reserveSize()))
	}
	return errors.Join(err, file.Close())
}

// reclaim gives free pages and an overgrown WAL back to the disk.
func (e *sqliteEngine) reclaim(ctx context.Context, floor *config.Size) error {
	f, err := e.footprint(ctx, e, floor)
	if err != nil {
		return err
	}
	reserveErr := e.keepReserve(f)
	// A busy store soon reuses a few free pages, so they stay unless the disk needs them.
	shrink := f.unused > e.walBudget || f.unused > 0 && e.spare(f) < 0
	if shrink {
		shrink, err = e.dropFreePages(ctx, f)
	}
	if shrink || f.wal > 2*e.walBudget || f.file > f.logical {
		err = errors.Join(err, e.betweenGroups(ctx, func() error { return e.truncateWAL(ctx) }))
	}
	return errors.Join(reserveErr, err)
}

// dropFreePages shortens the database. Its file follows when the WAL is next moved into it.
func (e *sqliteEngine) dropFreePages(ctx context.Context, f footprint) (tried bool, err error) {
	const incremental = 2
	var mode int
	err = e.betweenGroups(ctx, func() error { return e.conn.query(ctx, into(&mode), `PRAGMA auto_vacuum`) })
	if err != nil {
		return false, err
	}
	if mode != incremental {
		return e.rebuild(ctx, f)
	}
	// Each step moves only so many pages that transactions hardly wait, and the WAL stays within its budget.
	step := e.walBudget / pageSize / 8
	statement := fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, step)
	for left := f.unused / pageSize; left > 0 && err == nil && ctx.Err() == nil; left -= step {
		err = e.betweenGroups(ctx, func() error { return e.conn.query(ctx, into(), statement) })
	}
	return true, err
}

// rebuild rewrites a database that was made without incremental vacuum, and turns that on. Transactions wait for it,
// and its cost follows the pages in use, so it waits until those are at most half of the file.
func (e *sqliteEngine) rebuild(ctx context.Context, f footprint) (tried bool, err error) {
	const largestInMemory, retryAfter = 64 << 20, 10 * time.Second
	live := f.logical - f.unused
	scratch := "MEMORY"
	need := live // for the WAL
	if live > largestInMemory {
		scratch = "FILE"
		need = 2 * live
	}
	if live > f.unused || need > f.Free+f.wal || time.Now().Before(e.nextRebuild) {
		return false, nil
	}
	err = e.betweenGroups(ctx, func() error {
		_, err := e.writer.ExecContext(context.WithoutCancel(ctx),
			`PRAGMA temp_store = `+scratch+`; PRAGMA auto_vacuum = INCREMENTAL; VACUUM`)
		_, restoreErr := e.writer.ExecContext(context.WithoutCancel(ctx), `PRAGMA temp_store = MEMORY`)
		return explainSQLite(errors.Join(err, restoreErr))
	})
	if err != nil {
		e.nextRebuild = time.Now().Add(retryAfter)
	}
	return true, err
}

// truncateWAL moves the WAL into the database and empties it. A reader that stays, such as a backup, prevents that;
// it is waited for only briefly, since all transactions wait meanwhile.
func (e *sqliteEngine) truncateWAL(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	_, err := e.writer.ExecContext(ctx, `PRAGMA busy_timeout = 20; PRAGMA wal_checkpoint(TRUNCATE)`)
	_, restoreErr := e.writer.ExecContext(ctx, `PRAGMA `+busyTimeout)
	return explainSQLite(errors.Join(err, restoreErr))
}
