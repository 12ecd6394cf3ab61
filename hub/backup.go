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
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/transient"
)

// A backup is a tar of the store, the CA and hub.toml, followed by a manifest with the SHA-256 of each file. It has no
// blobs, and no API key in plain text. A replica's store is written out as SQLite, so every backup restores as a
// single hub.
const (
	backupVersion = 1
	manifestFile  = "manifest.json"
)

var backedUp = regexp.MustCompile(`^(hub\.db|hub\.toml|ca/[a-z0-9_-]+\.(pem|key))$`)

type manifest struct {
	Version int               `json:"version"`
	Made    time.Time         `json:"made"`
	SHA256  map[string]string `json:"sha256"`
}

// Backup writes a backup of the hub in stateDir to file. The hub may be running.
// The backup holds the CA's private keys, so only its owner can read it.
func Backup(ctx context.Context, stateDir, file string) error {
	db, err := storeOf(ctx, stateDir)
	if err != nil {
		return err
	}
	defer db.Close()
	if ok, err := mayReplace(stateDir, file); err != nil {
		return err
	} else if !ok {
		return copywork.Errorf(copywork.Conflict, "%s is not a file that a backup may replace", file).
			WithRemedy("Name a new file.")
	}
	files, err := stateFiles(stateDir)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(stateDir, ".backup-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if scratch, err = filepath.Abs(scratch); err != nil {
		return err
	}
	made := db.Now()
	snapshot := filepath.Join(scratch, storeFile)
	if err := db.Snapshot(ctx, snapshot); err != nil {
		return err
	}
	files[storeFile] = snapshot
	return durable.Write(file, func(w io.Writer) error { return writeBackup(tar.NewWriter(w), made, files) })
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

func writeBackup(out *tar.Writer, made time.Time, files map[string]string) error {
	m := manifest{backupVersion, made, map[string]string{}}
	for name, path := range files {
		sum, err := addFile(out, name, path)
		if err != nil {
			return err
		}
		m.SHA256[name] = sum
	}
	data, err := json.Marshal(m)
	if err == nil {
		err = out.WriteHeader(&tar.Header{Name: manifestFile, Mode: 0o600, Size: int64(len(data)), ModTime: made})
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return errors.Join(err, out.Close())
}

func addFile(out *tar.Writer, name, path string) (sha256Hex string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	err = out.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()})
	if err != nil {
		return "", err
	}
	return copyHashed(out, f)
}

func copyHashed(w io.Writer, r io.Reader) (sha256Hex string, err error) {
	digest := sha256.New()
	_, err = io.Copy(io.MultiWriter(w, digest), r)
	return hex.EncodeToString(digest.Sum(nil)), err
}

// Restored describes a hub that Restore has made.
type Restored struct {
	// BackupMade is the moment that the hub has gone back to. Keys and tokens that
	// were revoked after it are live again.
	BackupMade time.Time `json:"backup_made"`
	// FailedWork counts the work that was open then.
	FailedWork int `json:"failed_work"`
}

// Restore makes a hub from a backup in stateDir, which must not hold a hub. It fails the work that was open and
// invalidates all tickets, so that nothing is done twice.
func Restore(ctx context.Context, stateDir, file string) (r Restored, err error) {
	// The first pass only verifies, so that a damaged backup leaves no files behind.
	_, err = readBackup(file, func(_ string, fill func(io.Writer) error) error { return fill(io.Discard) })
	if err != nil {
		return r, err
	}
	err = create(stateDir, func(draft string) (err error) {
		r.BackupMade, err = readBackup(file, func(name string, fill func(io.Writer) error) error {
			path := filepath.Join(stateDir, name)
			if name == storeFile {
				path = draft
			}
			return errors.Join(durable.MkdirAll(filepath.Dir(path)), durable.Write(path, fill))
		})
		if err != nil {
			return err
		}
		return withStore(ctx, draft, func(db *store.Store) (err error) {
			r.FailedWork, err = broker.AfterRestore(ctx, db, db.Now())
			return err
		})
	})
	return r, err
}

// readBackup hands each file to save, and checks them all against the manifest.
func readBackup(file string, save func(name string, fill func(io.Writer) error) error) (made time.Time, err error) {
	f, err := os.Open(file)
	if err != nil {
		return made, err
	}
	defer f.Close()
	bad := copywork.Errorf(copywork.BadArchive, "%s is not a whole backup from `sluice-hub backup`", file).
		WithRemedy("Use another backup, uncompressed.")
	in := tar.NewReader(f)
	sums := map[string]string{}
	hdr, err := in.Next()
	for ; err == nil && hdr.Name != manifestFile; hdr, err = in.Next() {
		if !backedUp.MatchString(hdr.Name) {
			continue // This may be a file of a later version, which the manifest will show.
		}
		err := save(hdr.Name, func(w io.Writer) (err error) {
			sums[hdr.Name], err = copyHashed(w, in)
			return err
		})
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return made, bad
		} else if err != nil {
			return made, err
		}
	}
	var m manifest
	if err == nil {
		err = json.NewDecoder(in).Decode(&m)
	}
	switch {
	case transient.Is(err):
		return made, err
	case err != nil:
		return made, bad
	case m.Version > backupVersion:
		return made, copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this hub knows only %d", file,
			m.Version, backupVersion).
			WithRemedy("Restore it with the newer hub that wrote it.")
	case !maps.Equal(sums, m.SHA256) || sums[storeFile] == "":
		return made, bad
	}
	return m.Made, nil
}
