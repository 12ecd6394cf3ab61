package hub

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/transient"
)

// A backup is a tar of the store, the CA, hub.toml and the spool's files of bundles, followed by a manifest with the
// SHA-256 of each file. It has no other blobs, and no API key in plain text. A replica's store and bundles are written
// out as a single hub keeps them, so every backup restores as a single hub. Version 1 had no bundles.
const (
	backupVersion = 2
	manifestFile  = "manifest.json"
)

var backedUp = regexp.MustCompile(`^(hub\.db|hub\.toml|ca/[a-z0-9_-]+\.(pem|key)|spool/[a-z0-9]+)$`)

type manifest struct {
	Version int               `json:"version"`
	Made    time.Time         `json:"made"`
	SHA256  map[string]string `json:"sha256"`
}

// Backup writes a backup of the hub in stateDir to file. The hub may be running.
// The backup holds the CA's private keys, so only its owner can read it.
func Backup(ctx context.Context, stateDir, file string) error {
	return backUp(ctx, stateDir, file, true)
}

// BackupWithoutBundles is like [Backup], but leaves out the bundles of 64 KiB or more, which can be most of its size.
// A hub that is restored from it treats those bundles as removed.
func BackupWithoutBundles(ctx context.Context, stateDir, file string) error {
	return backUp(ctx, stateDir, file, false)
}

// StreamBackup is like [Backup] or [BackupWithoutBundles], but writes the backup to w. If it fails, it may have written
// a part of a backup, which [Restore] refuses.
func StreamBackup(ctx context.Context, stateDir string, w io.Writer, withBundles bool) error {
	source, err := openBackupSource(ctx, stateDir)
	if err != nil {
		return err
	}
	defer source.db.Close()
	return source.write(ctx, w, withBundles)
}

func backUp(ctx context.Context, stateDir, file string, withBundles bool) error {
	source, err := openBackupSource(ctx, stateDir)
	if err != nil {
		return err
	}
	defer source.db.Close()
	if ok, err := mayReplace(stateDir, file); err != nil {
		return err
	} else if !ok {
		return copywork.Errorf(copywork.Conflict, "%s is not a file that a backup may replace", file).
			WithRemedy("Name a new file.")
	}
	return durable.Write(file, func(w io.Writer) error { return source.write(ctx, w, withBundles) })
}

// backupSource is the hub of which a backup is made.
type backupSource struct {
	stateDir string
	cfg      Config
	db       *store.Store
}

func openBackupSource(ctx context.Context, stateDir string) (backupSource, error) {
	cfg, err := commandConfig(stateDir)
	if err != nil {
		return backupSource{}, err
	}
	db, err := cfg.openStore(ctx)
	return backupSource{stateDir: stateDir, cfg: cfg, db: db}, err
}

// write takes a snapshot of the store, and writes the whole backup to w.
func (s backupSource) write(ctx context.Context, w io.Writer, withBundles bool) error {
	files, err := stateFiles(s.stateDir)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(s.stateDir, ".backup-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if scratch, err = filepath.Abs(scratch); err != nil {
		return err
	}
	made := s.db.Now()
	files[storeFile] = filepath.Join(scratch, storeFile)
	if err := s.db.Snapshot(ctx, files[storeFile]); err != nil {
		return err
	}
	out := backupWriter{tar: tar.NewWriter(w), manifest: manifest{backupVersion, made, map[string]string{}}}
	for name, path := range files {
		if err := out.add(name, path); err != nil {
			return err
		}
	}
	if withBundles {
		if err := s.cfg.backUpBundles(ctx, s.db, scratch, out); err != nil {
			return err
		}
	}
	return out.close()
}

// stateFiles maps the names in a backup to the files that they stand for.
func stateFiles(stateDir string) (map[string]string, error) {
	names := []string{storeFile, configFile}
	entries, err := os.ReadDir(filepath.Join(stateDir, caDir))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		names = append(names, caDir+"/"+entry.Name())
	}
	files := map[string]string{}
	for _, name := range names {
		if path := filepath.Join(stateDir, name); backedUp.MatchString(name) && exists(path) {
			files[name] = path
		}
	}
	return files, nil
}

// mayReplace reports whether file is absent, or is a regular file that is not one of the hub's own.
func mayReplace(stateDir, file string) (bool, error) {
	info, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return false, err
	}
	switch name, err := nameInState(stateDir, info); {
	case err != nil:
		return false, err
	case name == "":
		return true, nil
	case name == storeFile || name == storeFile+"-shm":
		// Opening and closing one of these files would drop the locks that this process holds on it.
		return false, nil
	}
	return isTar(file)
}

// nameInState returns the name that a file has below the state directory, or "" if it has none.
func nameInState(stateDir string, info os.FileInfo) (found string, err error) {
	err = fs.WalkDir(os.DirFS(stateDir), ".", func(name string, _ fs.DirEntry, walkErr error) error {
		own, err := os.Stat(filepath.Join(stateDir, name))
		if err == nil && os.SameFile(own, info) {
			found = name
			return fs.SkipAll
		}
		// Blobs come and go, and a folder such as lost+found is not the hub's to read.
		if err = errors.Join(walkErr, err); transient.Is(err) {
			return err
		}
		return nil
	})
	return found, err
}

// isTar reports whether a file is a tar, which distinguishes an earlier backup from the hub's own files.
func isTar(path string) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	_, err = tar.NewReader(f).Next()
	if transient.Is(err) {
		return false, err
	}
	return err == nil, nil
}

// backupWriter writes the files of a backup, and then its manifest.
type backupWriter struct {
	tar      *tar.Writer
	manifest manifest
}

func (w backupWriter) add(name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	err = w.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()})
	if err != nil {
		return err
	}
	w.manifest.SHA256[name], err = copyHashed(w.tar, f)
	return err
}

func (w backupWriter) close() error {
	data, err := json.Marshal(w.manifest)
	if err == nil {
		err = w.tar.WriteHeader(
			&tar.Header{Name: manifestFile, Mode: 0o600, Size: int64(len(data)), ModTime: w.manifest.Made},
		)
	}
	if err == nil {
		_, err = w.tar.Write(data)
	}
	return errors.Join(err, w.tar.Close())
}

func copyHashed(w io.Writer, r io.Reader) (sha256Hex string, err error) {
	digest := sha256.New()
	_, err = io.Copy(io.MultiWriter(w, digest), r)
	return hex.EncodeToString(digest.Sum(nil)), err
}
