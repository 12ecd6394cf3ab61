package agent

import (
	"cmp"
	"context"
	"path/filepath"

	"example.com/sluice/agent/internal/doctor"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. An agent can work in spite of a warning.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "fail"
)

// Finding is one thing that [Doctor] saw. Every finding that is not OK has a code and a remedy.
type Finding struct {
	// Check is kernel, config, sources, permissions, descriptors, disk, certificate, hub, clock or agent.
	Check   string        `json:"check"`
	Verdict Verdict       `json:"verdict"`
	Message string        `json:"message"`
	Code    copywork.Code `json:"code,omitempty"`
	Remedy  string        `json:"remedy,omitempty"`
}

// Doctor checks everything that an agent with the config file at path needs. If only names some checks, Doctor
// makes just those. It changes nothing, and may be called while that agent runs. It returns an error only for a
// name that is not a check's.
func Doctor(ctx context.Context, path string, only ...string) ([]Finding, error) {
	if err := doctor.CheckNames(only); err != nil {
		return nil, err
	}
	var findings []Finding
	for _, f := range doctor.Run(ctx, describeInstallation(path), only) {
		findings = append(findings, Finding{
			Check:   f.Check,
			Verdict: Verdict(f.Verdict),
			Message: f.Message,
			Code:    f.Code,
			Remedy:  f.Remedy,
		})
	}
	return findings, nil
}

// describeInstallation reads the config file at path and the agent's status, even if the config is not valid.
func describeInstallation(path string) doctor.Installation {
	cfg := Config{path: path}
	loadErr := config.Load(path, &cfg)
	status, statusErr := ReadStatus(cfg)
	installation := doctor.Installation{
		ConfigPath: path,
		LoadErr:    loadErr,
		StateDir:   cfg.StateDir,
		QueuePath:  filepath.Join(cfg.StateDir, queueFile),
		TokenFile:  cfg.TokenFile,
		HubAddress: cfg.Hub,
		FreeFloor:  cfg.Limits.FreeFloor,
		Process: doctor.Process{
			ReadErr:        statusErr,
			Problem:        status.Err(),
			Online:         status.State == Online,
			StoppedCleanly: status.State == Stopped && status.Error == nil,
			PID:            status.PID,
			Version:        status.Version,
			OpenWorks:      status.OpenWorks,
		},
		CheckKernel:   checkKernel,
		CheckSettings: cfg.checkSettings,
		OpenSources:   cfg.openSources,
		Credentials:   cfg.credentials,
		Capacity: func() (slots, maxDepth int) {
			prepared, _ := cfg.withDefaults() // CheckSettings reports the error
			return prepared.Slots, prepared.Limits.Depth
		},
	}
	for _, s := range cfg.Sources {
		if s.Path != "" {
			installation.Folders = append(installation.Folders, s.Path)
		}
		if s.servesContainers() {
			installation.ServesContainers = true
		}
		if s.Exec {
			installation.RunsCommands = true
		}
	}
	return installation
}

// checkSettings returns the first fault of the config, leaving out the faults of its sources.
func (c Config) checkSettings() error {
	_, err := c.withDefaults()
	return cmp.Or(err, c.checkEnrollment(), c.checkMetricsListen())
}
