package change_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"sync"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
)

// ledger lists what has been changed and not synced since. A power cut cannot show
// this for a tree's files: their early writeback nearly always wins the race.
type ledger struct{ dirty sync.Map }

type ledgerDir struct {
	tree.Dir
	*ledger
	path string
}

func (d ledgerDir) OpenDir(name string) (tree.Dir, error) {
	dir, err := d.Dir.OpenDir(name)
	return ledgerDir{dir, d.ledger, d.path + "/" + name}, err
}

func (d ledgerDir) Mkdir(name string, mode fs.FileMode) error {
	d.dirty.Store(d.path, true)
	d.dirty.Store(d.path+"/"+name, true)
	return d.Dir.Mkdir(name, mode)
}

func (d ledgerDir) Create(name string, mode fs.FileMode) (tree.Writer, error) {
	d.dirty.Store(d.path, true)
	d.dirty.Store(d.path+"/"+name, true)
	w, err := d.Dir.Create(name, mode)
	return ledgerFile{w, d.ledger, d.path + "/" + name}, err
}

func (d ledgerDir) Sync() error {
	d.dirty.Delete(d.path)
	return nil
}

type ledgerFile struct {
	tree.Writer
	*ledger
	path string
}

func (f ledgerFile) Sync() error {
	f.dirty.Delete(f.path)
	return nil
}

func TestAllOfAStagedTreeIsSynced(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i := range 300 { // more than two batches, and each directory is come back to
		testkit.Must(t, w.WriteHeader(&tar.Header{Name: fmt.Sprintf("dir%d/sub/file%d", i/7%5, i), Mode: 0o644}))
	}
	testkit.Must(t, w.Close())
	limits, err := tree.Limits{}.WithDefaults()
	testkit.Must(t, err)
	for _, noFsync := range []bool{false, true} {
		root, err := localfs.Open(t.TempDir())
		testkit.Must(t, err)
		defer root.Close()
		l := &ledger{}
		v, job := tree.Volume{Root: ledgerDir{root, l, ""}, Limits: limits}, tree.Job{ID: "id", Receipt: &copywork.Receipt{}}
		staged, err := change.Stage(
			t.Context(),
			v,
			job,
			copywork.Path{},
			copywork.Placement{NoFsync: noFsync},
			copywork.Shape{Format: copywork.FormatTar},
			bytes.NewReader(archive.Bytes()),
		)
		testkit.Must(t, err)
		staged.Close()
		unsynced := 0
		for range l.dirty.Range {
			unsynced++
		}
		if (unsynced > 0) != noFsync {
			t.Errorf("with NoFsync %v, %d files and directories are not synced", noFsync, unsynced)
		}
	}
}
