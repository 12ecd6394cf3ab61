package hub

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	"gopkg.in/natefinch/lumberjack.v2"

	"example.com/sluice/hub/internal/disk"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/transient"
)

// The bounds on the default of audit_bytes, which is a quarter of the log's disk.
const (
	minAuditBytes     = 10 << 20
	defaultAuditBytes = 10 << 30
)

// auditRetention needs a config that has been prepared.
func (c Config) auditRetention() store.AuditRetention {
	// By default, one key's records of one class take at most about a sixteenth of a single hub's disk.
	const defaultCount, diskPerRecord = 1_000_000, 16 << 10
	count := defaultCount
	if space, err := disk.Measure(c.StateDir, nil); err == nil && space.Total > 0 && !c.isReplica() {
		count = int(min(space.Total/diskPerRecord+1, defaultCount))
	}
	return store.AuditRetention{
		Age:   time.Duration(c.Limits.AuditRetention),
		Count: cmp.Or(c.Limits.MaxAuditRecords, count),
	}
}

// auditToStdout is the value of audit_log that leaves the log to whatever collects the hub's output.
const auditToStdout = "/dev/stdout"

// auditLog is where the audit log's lines go.
type auditLog interface {
	io.WriteCloser
	// roomForRefusal returns an error if lines about refused requests must be left out.
	roomForRefusal() error
}

func (c Config) openAuditLog(log *zap.Logger) (auditLog, error) {
	if c.AuditLog == auditToStdout {
		return auditStream{os.Stdout}, nil
	}
	return c.openAuditFile(log)
}

// auditStream is an audit log that the hub neither rotates nor closes.
type auditStream struct{ io.Writer }

func (auditStream) roomForRefusal() error { return nil }
func (auditStream) Close() error          { return nil }

// auditFile is the audit log's file. It rotates at a tenth of its limit, and never fills its disk. Only one goroutine
// may write to it at a time.
type auditFile struct {
	file  *lumberjack.Logger
	floor *Size
	// opened describes the file that had the log's name at the last write.
	opened fs.FileInfo
}

// checkAuditLog is needed because lumberjack would rename anything that it cannot open, even a directory.
func (c Config) checkAuditLog() error {
	if info, err := os.Stat(c.AuditLog); err == nil && !info.Mode().IsRegular() && c.AuditLog != auditToStdout {
		return config.Invalid("audit_log", "%s is not a regular file", c.AuditLog)
	}
	return nil
}

func (c Config) openAuditFile(log *zap.Logger) (*auditFile, error) {
	const files = 10
	if err := c.checkAuditLog(); err != nil {
		return nil, err
	}
	openErr := touch(c.AuditLog)
	limit := int64(defaultAuditBytes)
	if space, err := disk.Measure(filepath.Dir(c.AuditLog), nil); err == nil && space.Total > 0 {
		limit = min(max(space.Total/4, minAuditBytes), limit)
	}
	limit = cmp.Or(int64(c.Limits.AuditBytes), limit)
	file := &lumberjack.Logger{Filename: c.AuditLog, MaxSize: int(limit / files >> 20), MaxBackups: files - 1}
	// lumberjack's errors do not say whether they are transient. It tries to open the file again for each line.
	if transient.Is(openErr) {
		log.Warn("cannot open the audit log yet", zap.Error(openErr))
	} else if _, err := file.Write(nil); err != nil {
		return nil, config.Invalid("audit_log", "%v", err)
	}
	return &auditFile{file: file, floor: c.floorOf(filepath.Dir(c.AuditLog))}, nil
}

func touch(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// roomForRefusal returns an error if the log's disk is at its floor. Anyone can cause a line about a refused request,
// so those lines may not use any of the floor.
func (a *auditFile) roomForRefusal() error { return a.room(1) }

// Write may use half of the floor, so that the work which ends after the floor is reached is on record.
func (a *auditFile) Write(line []byte) (int, error) {
	if err := a.room(2); err != nil {
		return 0, err
	}
	a.followName()
	return a.file.Write(line)
}

// followName makes the next line go to the file that has the log's name now, if logrotate or an operator has moved or
// deleted the file that is open.
func (a *auditFile) followName() {
	name := a.file.Filename
	current, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) && touch(name) == nil {
		current, err = os.Stat(name)
	}
	if err != nil || os.SameFile(current, a.opened) || !current.Mode().IsRegular() {
		return
	}
	a.opened = current
	_ = a.file.Close() // Every line was written without a buffer. The next write opens the file again, to append.
}

// room returns an error if the log's disk has less free space than its floor divided by divisor.
func (a *auditFile) room(divisor int64) error {
	const longestLine = 32 << 10
	space, err := disk.Measure(filepath.Dir(a.file.Filename), a.floor)
	// A disk that cannot be measured is no reason to lose a line.
	if err == nil && space.Total > 0 && space.Free-longestLine < space.Floor/divisor {
		return space.AtFloor("audit log")
	}
	return nil
}

func (a *auditFile) Close() error { return a.file.Close() }
