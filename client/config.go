package client

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/tree"
)

// Config is client.toml.
type Config struct {
	URL string `toml:"url"`
	Key string `toml:"key"`
	// CA is the hub's root certificate in PEM form. If empty, the system's are trusted.
	CA string `toml:"ca,omitempty,multiline"`
	// Wait is how long to wait for an offline provider. If it is nil, that is 30 seconds.
	Wait *Duration `toml:"wait,omitempty"`
	// NoProgress is how long a connection may stall before it is replaced. The default is 60 seconds.
	NoProgress Duration `toml:"no_progress,omitempty"`
	// Limits bounds what one copy reads from, or writes to, the local disk.
	Limits Limits `toml:"limits,omitempty"`
}

type (
	// Limits bounds one copy. A limit that is zero takes its default.
	Limits = tree.Limits
	// Duration is a [time.Duration] that a config file writes as "30s".
	Duration = config.Duration
)

// LoadConfig reads the file at path. If path is "", it does what the sluice command does. It reads the file that
// $SLUICE_CONFIG names, or else sluice/client.toml in the user's config folder, and lets $SLUICE_URL, $SLUICE_KEY and
// $SLUICE_CA_FILE override the file.
func LoadConfig(path string) (cfg Config, err error) {
	if path != "" {
		err = config.Load(path, &cfg)
		return cfg, err
	}
	if cfg, err = loadDefault(); err != nil {
		return cfg, err
	}
	cfg.URL = cmp.Or(os.Getenv("SLUICE_URL"), cfg.URL)
	cfg.Key = cmp.Or(os.Getenv("SLUICE_KEY"), cfg.Key)
	if file := os.Getenv("SLUICE_CA_FILE"); file != "" {
		if cfg.CA, err = config.ReadFile(file); err != nil {
			err = copywork.AsError(err).Within("SLUICE_CA_FILE")
		}
	}
	return cfg, err
}

func loadDefault() (cfg Config, err error) {
	if path := os.Getenv("SLUICE_CONFIG"); path != "" {
		if err = config.Load(path, &cfg); err != nil {
			err = copywork.AsError(err).Within("SLUICE_CONFIG")
		}
		return cfg, err
	}
	dir, dirErr := os.UserConfigDir()
	path := filepath.Join(dir, "sluice", "client.toml")
	if dirErr == nil {
		if err = config.Load(path, &cfg); !errors.Is(err, copywork.NotFound) {
			return cfg, err
		}
	}
	if os.Getenv("SLUICE_URL") != "" {
		return cfg, nil
	}
	return cfg, copywork.Errorf(copywork.InvalidRequest, "no hub is configured: there is no %s", path).
		WithRemedy("Set SLUICE_CONFIG to the client.toml that `sluice-hub init` or `sluice-hub dev` wrote, " +
			"or set SLUICE_URL and SLUICE_KEY.")
}
