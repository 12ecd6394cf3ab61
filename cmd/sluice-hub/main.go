// Command sluice-hub is the central service of Sluice.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/cmd/internal/daemon"
	"example.com/sluice/copywork"
	"example.com/sluice/hub"
	"example.com/sluice/internal/transient"
)

func main() {
	root := &cobra.Command{Use: "sluice-hub", Short: "Run a Sluice hub"}
	root.AddCommand(
		initCommand(),
		serveCommand(),
		checkCommand(),
		devCommand(),
		backupCommand(),
		restoreCommand(),
		adminKeyCommand(),
		migrateCommand(),
		caCommand(),
	)
	daemon.Main(root)
}

func stateDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "state-dir", "", "the directory that holds the hub's CA, database and transfer data")
	cli.Require(cmd, "state-dir")
	cmd.PreRunE = refuseEmptyPaths
}

func configFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "config", "", "the hub.toml to read (default: the one in the state directory)")
}

// refuseEmptyPaths refuses a flag that names a file but was given no text, as by a shell variable that is not set.
// The command would otherwise use the working directory, or rotate the CA in another way than was asked.
func refuseEmptyPaths(cmd *cobra.Command, _ []string) error {
	for _, name := range []string{"state-dir", "dir", "root-key", "cert", "bootstrap"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return cli.Usage("--%s is empty", name)
		}
	}
	return nil
}

// loadConfig reads hub.toml. systemd does not restart a hub whose config is bad, so a failure that may pass is not
// reported as that.
func loadConfig(stateDir, path string) (hub.Config, error) {
	cfg, err := hub.LoadConfig(stateDir, path)
	if err != nil && !transient.Is(err) {
		return cfg, cli.BadConfig(err)
	}
	return cfg, err
}

func initCommand() *cobra.Command {
	var opts hub.InitOptions
	cmd := &cobra.Command{
		Use:     "init --state-dir DIR --host NAME",
		Short:   "Make a new hub's CA, database, config and first admin key",
		Example: "  sluice-hub init --state-dir /var/lib/sluice-hub --host hub.example.com",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.APIPort <= 0 || opts.LinkPort <= 0 || opts.APIPort == opts.LinkPort {
				return cli.Usage("--api-port and --link-port must be two different ports")
			}
			if err := hub.Init(cmd.Context(), opts); err != nil {
				return err
			}
			return printInitialized(cmd, opts.StateDir)
		},
	}
	stateDirFlag(cmd, &opts.StateDir)
	cmd.Flags().StringVar(&opts.Host, "host", "", "the name or address by which clients and hosts reach the hub")
	cmd.Flags().IntVar(&opts.APIPort, "api-port", 7443, "the port of the HTTPS API")
	cmd.Flags().IntVar(&opts.LinkPort, "link-port", 7444, "the port that agents connect to")
	cli.Require(cmd, "host")
	return cmd
}

func printInitialized(cmd *cobra.Command, stateDir string) error {
	dir, err := filepath.Abs(stateDir)
	if err != nil {
		return err
	}
	clientConfig := filepath.Join(dir, "client.toml")
	if cli.JSON(cmd) {
		return cli.PrintJSON(
			os.Stdout,
			map[string]string{
				"config":        filepath.Join(dir, "hub.toml"),
				"client_config": clientConfig,
				"ca_file":       hub.CAFile(dir),
			},
		)
	}
	_, err = fmt.Printf(`The hub is ready. Start it:

  sluice-hub serve --state-dir %s

Then use its first admin key, and make a token with which a host can enroll:

  export SLUICE_CONFIG=%s
  sluice token create
`, shellQuote(dir), shellQuote(clientConfig))
	return err
}

func serveCommand() *cobra.Command {
	var stateDir, path, bootstrapDir string
	cmd := &cobra.Command{
		Use:   "serve --state-dir DIR",
		Short: "Serve clients and agents until stopped",
		Long: `Serve clients and agents until SIGTERM or SIGINT. SIGHUP makes the hub reload its
config. The hub applies the changes that it can, and logs those that need a restart. If
the new config is invalid, the hub keeps the old one.`,
		Example: "  sluice-hub serve --state-dir /var/lib/sluice-hub",
		Args:    cobra.NoArgs,
	}
	logger := daemon.LogFlag(cmd, zap.InfoLevel)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon.CatchHangup()
		if bootstrapDir != "" {
			if path != "" {
				return cli.Usage("--bootstrap takes hub.toml from its directory, so it cannot be combined with --config")
			}
			if err := hub.Bootstrap(cmd.Context(), stateDir, bootstrapDir); err != nil {
				return markPermanent(err)
			}
		}
		cfg, err := loadConfig(stateDir, path)
		if err != nil {
			return err
		}
		log := logger()
		err = hub.Run(cmd.Context(), cfg, hub.Options{
			Log:     log,
			Version: cli.Version(),
			Ready:   func(hub.Addresses) { daemon.Ready(cmd.Context()) },
			Alive:   daemon.Watchdog(),
			Reload:  daemon.Reloads(cmd.Context(), log, func() (hub.Config, error) { return hub.LoadConfig(stateDir, path) }),
		})
		return markPermanent(err)
	}
	stateDirFlag(cmd, &stateDir)
	configFlag(cmd, &path)
	cmd.Flags().StringVar(&bootstrapDir, "bootstrap", "",
		"create the hub, if it does not exist, from the hub.toml, root CA and credentials in this directory")
	return cmd
}

func checkCommand() *cobra.Command {
	var stateDir, path string
	cmd := &cobra.Command{
		Use:   "check --state-dir DIR",
		Short: "Check hub.toml, the files that it names, and the CA",
		Long: `Check hub.toml, the files that it names, and the CA, as a start or a reload would. This
command changes nothing and does not use the network, so it is safe while the hub is
running. The exit status is 78 if the config is invalid.`,
		Example: "  sluice-hub check --state-dir /var/lib/sluice-hub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := loadConfig(stateDir, path); err != nil {
				return err
			}
			if _, err := hub.ShowCA(stateDir); err != nil {
				return markPermanent(err)
			}
			return printResult(cmd, map[string]bool{"valid": true}, "The config is valid.")
		},
	}
	stateDirFlag(cmd, &stateDir)
	configFlag(cmd, &path)
	return cmd
}

// markPermanent reports a failure that a restart would not fix as a bad config.
func markPermanent(err error) error {
	if errors.Is(err, copywork.Unsupported) || errors.Is(err, copywork.InvalidRequest) ||
		errors.Is(err, copywork.PermissionDenied) ||
		errors.Is(err, fs.ErrPermission) {
		return cli.BadConfig(err)
	}
	return err
}

func printResult[T any](cmd *cobra.Command, record T, line string) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, record)
	}
	_, err := fmt.Println(copywork.Printable(line))
	return err
}
