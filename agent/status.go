package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"example.com/sluice/agent/internal/doctor"
	"example.com/sluice/copywork"
)

// State says whether an agent is running, and whether it is linked to its hub.
type State string

// The states of an agent.
const (
	Stopped   State = "stopped"
	Enrolling State = "enrolling"
	Offline   State = "offline"
	Online    State = "online"
	// Silent is an agent that has locked its state directory, but has stopped updating its status.
	Silent State = "silent"
)

// Status is the latest status that an agent wrote.
type Status struct {
	State State `json:"state"`
	// Since is when it came into that state, if that is known.
	Since time.Time `json:"since,omitzero"`
	// Error is why it is not online, if that is known.
	Error *copywork.Error `json:"error,omitempty"`

	Provider             string    `json:"provider,omitempty"`
	Hub                  string    `json:"hub,omitempty"`
	CertificateExpiresAt time.Time `json:"certificate_expires_at,omitzero"`

	Version string `json:"version,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// OpenWorks counts the works for which the hub has no report yet. They include the RunningWorks.
	OpenWorks    int `json:"open_works"`
	RunningWorks int `json:"running_works"`
}

// An agent listens on no port and keeps its queue locked, so it publishes its status in a file.
const (
	statusFile    = "status.json"
	statusVersion = 1
	// The file is written when it changes, and otherwise this often.
	statusEvery = 30 * time.Second
)

type storedStatus struct {
	Format int `json:"format"`
	Status
}

// ReadStatus returns the status of the agent with this config, without disturbing that agent.
func ReadStatus(cfg Config) (Status, error) {
	running, err := isLocked(filepath.Join(cfg.StateDir, queueFile))
	if err != nil {
		return Status{}, doctor.ExplainPermission(err)
	}
	s, written, err := readStatusFile(filepath.Join(cfg.StateDir, statusFile))
	switch {
	case err != nil:
		return s, doctor.ExplainPermission(err)
	case !running:
		return cfg.stoppedSince(s), nil
	case s.State == Stopped || time.Since(written) > 3*statusEvery:
		s.State = Silent
		s.Since = written
		s.Error = nil
	}
	return s, nil
}

// stoppedSince returns the status of an agent that is not running. last is the status that it wrote last.
func (c Config) stoppedSince(last Status) Status {
	s := Status{State: Stopped, Hub: last.Hub, Version: last.Version, OpenWorks: last.OpenWorks}
	if last.State == Stopped { // Otherwise the agent was killed before it could write why it stopped.
		s.Since = last.Since
		s.Error = last.Error
	}
	identity, _, err := c.credentials()
	if identity != nil {
		c.redirect(identity)
		s.Provider = identity.Provider
		s.Hub = identity.Address
		s.CertificateExpiresAt = identity.Certificate().NotAfter
	}
	if c.TokenFile == "" && s.Error != nil {
		err = nil // it may have had its token from systemd
	}
	// An error that keeps an agent from starting at all is never written to the file, so it is looked for here.
	if err = cmp.Or(c.checkStart(), err); err != nil {
		s.Error = copywork.AsError(err)
	}
	return s
}

// Err returns nil for an agent that is online, and otherwise what is wrong.
func (s Status) Err() error {
	const seeLog = "See its log: `journalctl -u sluice-agent`."
	switch {
	case s.State == Online:
		return nil
	case s.Error != nil:
		return s.Error.Within("the agent is " + string(s.State)).WithRemedy(cmp.Or(s.Error.Remedy, seeLog))
	case s.State == Stopped:
		return copywork.Errorf(copywork.NotRunning, "the agent is not running").
			WithRemedy("Start it: `systemctl start sluice-agent`.")
	case s.State == Silent:
		return copywork.Errorf(copywork.Timeout, "the agent is running, but has stopped updating its status").
			WithRemedy(seeLog)
	}
	return copywork.Errorf(copywork.HubUnreachable, "the agent has not reached its hub yet").
		WithRemedy("Try again shortly.")
}

// isLocked reports whether another process has locked a file. It holds a shared lock for a moment, which only delays
// an agent that is just starting.
func isLocked(path string) (bool, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	err = syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	return false, err
}

// readStatusFile returns the zero Status if the file is missing, or was damaged by a power cut.
func readStatusFile(path string) (_ Status, written time.Time, _ error) {
	info, statErr := os.Stat(path)
	data, err := os.ReadFile(path)
	err = cmp.Or(statErr, err)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Status{}, written, err
	}
	var stored storedStatus
	damage := json.Unmarshal(data, &stored)
	if stored.Format > statusVersion {
		return Status{}, written, copywork.Errorf(copywork.Unsupported,
			"%s has format version %d, and this agent knows only %d", path, stored.Format, statusVersion).
			WithRemedy("Run the newer agent that wrote it.")
	}
	if err == nil && damage == nil {
		return stored.Status, info.ModTime(), nil
	}
	return Status{}, written, nil
}
