package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"example.com/sluice/agent"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/cmd/internal/daemon"
	"example.com/sluice/copywork"
)

// permanentFailures lists the failures that a restart would not fix.
var permanentFailures = []copywork.Code{
	copywork.Unauthenticated,
	copywork.Forbidden,
	copywork.Expired,
	copywork.NameTaken,
	copywork.Unsupported,
	copywork.InvalidRequest,
	copywork.NotADirectory,
}

func runCommand() *cobra.Command {
	var path, name string
	cmd := &cobra.Command{
		Use:   "run --config FILE",
		Short: "Connect to the hub, and serve its requests until stopped",
		Long: `Connect to the hub, and serve its requests until SIGTERM or SIGINT. The agent reconnects
by itself. It listens on no port unless the config has metrics_listen.

SIGHUP, which "systemctl reload sluice-agent" sends, reloads the sources and most
limits. The agent stays connected, and running work continues. The log names any changed
setting that needs a restart. If the new config is invalid, the agent logs why and keeps
the old one.

If the host is not enrolled yet, the agent enrolls it first, and waits for the hub if
necessary. It reads the join token from the config's token_file, or else from the
systemd credential sluice.token.

The exit status is 78 if the config or the token is invalid, or if the host is not
enrolled and has no token.`,
		Example: "  sluice-agent run --config /etc/sluice/agent.toml",
		Args:    cobra.NoArgs,
	}
	logger := daemon.LogFlag(cmd, zap.InfoLevel)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon.CatchHangup()
		load := func() (agent.Config, error) {
			cfg, err := loadConfig(path)
			cfg.Name = cmp.Or(name, cfg.Name)
			return cfg, err
		}
		cfg, err := load()
		if err != nil {
			return cli.BadConfig(err)
		}
		if cmd.Flags().Changed("name") {
			if err := copywork.CheckLabel("provider name", name); err != nil {
				return cli.BadConfig(copywork.AsError(err).Within("--name"))
			}
		}
		// A staged entry must be readable from the moment that it is made, or a watcher in the guest may die of it.
		// The agent's own files get explicit, private modes.
		syscall.Umask(0o022)
		limitMemory(cfg)
		log := logger()
		reloads := daemon.Reloads(cmd.Context(), log, func() (agent.Config, error) {
			next, err := load()
			if err == nil && runsCommands(next) {
				// Of the settings that the limit depends on, only the sources can change. Commands outlive their source, so
				// the limit is never lowered.
				limitMemory(agent.Config{Slots: cfg.Slots, Commands: cfg.Commands, Sources: next.Sources})
			}
			return next, err
		})
		err = agent.Run(cmd.Context(), cfg, agent.Options{
			Log:     log,
			Version: cli.Version(),
			Ready:   func() { daemon.Ready(cmd.Context()) },
			Alive:   daemon.Watchdog(),
			Reload:  reloads,
		})
		if err != nil && slices.Contains(permanentFailures, copywork.AsError(err).Code) {
			return cli.BadConfig(err)
		}
		return err
	}
	cmd.Flags().StringVar(&path, "config", "", "the agent.toml to read")
	cmd.Flags().StringVar(&name, "name", "", "the provider name to ask for when enrolling, in place of the config's")
	cli.Require(cmd, "config")
	return cmd
}

// limitMemory has the garbage collector work harder before the process passes the size that its budgets allow for.
// The collector would otherwise let the heap grow to twice what is in use. GOMEMLIMIT overrides it.
func limitMemory(cfg agent.Config) {
	const defaultSlots, perSlot, defaultBuffers = 32, 13 << 20, 256 << 20
	limit := int64(max(cfg.Slots, defaultSlots)) * perSlot
	if runsCommands(cfg) {
		limit += int64(cmp.Or(cfg.Commands.TotalBufferBytes, defaultBuffers))
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
	}
}

func runsCommands(cfg agent.Config) bool {
	return slices.ContainsFunc(cfg.Sources, func(s agent.Source) bool { return s.Exec })
}

// loadConfig reads the config as a running agent sees it.
func loadConfig(path string) (agent.Config, error) {
	cfg, err := agent.LoadConfig(path)
	if cfg.TokenFile == "" {
		cfg.TokenFile = tokenCredential()
	}
	return cfg, err
}

// tokenCredential returns the file in which systemd has passed a join token, or "".
func tokenCredential() string {
	dir := os.Getenv("CREDENTIALS_DIRECTORY")
	path := filepath.Join(dir, "sluice.token")
	// After any other error the file may be there, and reading it will report the real cause.
	if _, err := os.Stat(path); dir == "" || errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}
