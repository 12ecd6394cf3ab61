package hub

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/link"
)

// This file records what an operator does with the hub's disk, and not through its API. The hub may be running.

// auditCommands makes db append each audit record that it stores to the hub's audit log too. The store has the record
// in any case, so a log that cannot be written stops no command: the command may be the only way to mend the hub.
func auditCommands(db *store.Store, stateDir string) {
	cfg := Config{StateDir: stateDir}
	_ = config.Load(cfg.path(configFile), &cfg) // Without hub.toml, the log is in its usual place.
	path := cmp.Or(cfg.AuditLog, defaultAuditLog)
	if path == auditToStdout { // That stands for the running hub's output, and not for this command's.
		return
	}
	if !filepath.IsAbs(path) {
		path = cfg.path(path)
	}
	db.OnAudit(func(record *audit.Record) { _ = durable.Append(path, record.Line()) })
}

// operatorField names the system's user who runs a command, since no API key does.
func operatorField() zap.Field {
	name := strconv.Itoa(os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	return audit.Text("operator", cmp.Or(os.Getenv("SUDO_USER"), name))
}

// auditedCAChange calls change, which edits the files of the CA, and records that. It changes nothing unless the store,
// which is to have the record, can be opened.
func auditedCAChange(stateDir string, event audit.Event, change func(dir string) error) error {
	ctx := context.Background()
	dir := filepath.Join(stateDir, caDir)
	if _, _, err := ca.Read(dir); err != nil {
		return err
	}
	db, err := storeOf(ctx, stateDir)
	if err != nil {
		return err
	}
	defer db.Close()
	auditCommands(db, stateDir)
	if err := change(dir); err != nil {
		return err
	}
	_, intermediate, err := ca.Read(dir)
	if err == nil {
		fingerprint := zap.String("intermediate", link.Fingerprint(intermediate))
		err = db.Audit(ctx, audit.New(ctx, event, fingerprint, operatorField()))
	}
	if err != nil {
		return copywork.AsError(err).Within("the CA has been changed, but its audit record could not be stored")
	}
	return nil
}
