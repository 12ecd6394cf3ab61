package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"example.com/sluice/agent"
	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/cmd/internal/daemon"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/hub"
	"example.com/sluice/internal/durable"
)

func devCommand() *cobra.Command {
	var dir, docker string
	cmd := &cobra.Command{
		Use:   "dev --dir DIR",
		Short: "Run a hub and an agent in one process, to try Sluice",
		Long: `Run a hub and an agent named "local" on free loopback ports. This does not need root.
Each directory in DIR/sandboxes is a sandbox, and one named "demo" is created for you.
The file DIR/client.toml appears when the hub and the agent are ready.

With --docker, each Docker or Podman container that has the label sluice=on is a sandbox
too, and can run commands. That needs root, or the capabilities that the agent's systemd
unit grants.`,
		Example: "  sluice-hub dev --dir ./try\n  sluice-hub dev --dir ./try --docker /run/docker.sock",
		Args:    cobra.NoArgs,
	}
	logger := daemon.LogFlag(cmd, zap.WarnLevel)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		abs, err := filepath.Abs(dir)
		if err != nil {
			return err
		}
		socket, err := findSocket(cmd, docker)
		if err != nil {
			return err
		}
		return dev{dir: abs, docker: socket, log: logger(), json: cli.JSON(cmd)}.run(cmd.Context())
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the directory to keep everything in")
	cmd.Flags().StringVar(&docker, "docker", "", "the socket of a Docker or Podman whose containers to serve")
	cli.Require(cmd, "dir")
	cmd.PreRunE = refuseEmptyPaths
	return cmd
}

// findSocket returns the absolute path of the socket that --docker names, or "" without that flag.
func findSocket(cmd *cobra.Command, socket string) (string, error) {
	if !cmd.Flags().Changed("docker") {
		return "", nil
	}
	path := strings.TrimPrefix(socket, "unix://")
	if info, err := os.Stat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return "", copywork.Errorf(copywork.InvalidRequest, "--docker takes an engine's socket, but %q is not a socket", socket).
			WithRemedy("Start the engine, and give a path such as /run/docker.sock or /run/podman/podman.sock.")
	}
	return filepath.Abs(path)
}

type dev struct {
	dir string
	// docker is the socket of an engine, or "".
	docker string
	log    *zap.Logger
	json   bool
}

func (d dev) path(name string) string { return filepath.Join(d.dir, name) }

func (d dev) run(ctx context.Context) error {
	if err := os.MkdirAll(d.path("sandboxes/demo"), 0o755); err != nil {
		return err
	}
	unlock, err := durable.Lock(d.dir, "sluice-hub dev")
	if err != nil {
		return err
	}
	defer unlock()
	cfg, err := d.prepareHub(ctx)
	if err != nil {
		return err
	}
	defer os.Remove(d.path("client.toml"))

	// The hub stops after its agent, which would otherwise log that it has lost the link.
	group, running := errgroup.WithContext(ctx)
	serving, stopHub := context.WithCancel(context.WithoutCancel(ctx))
	ready := make(chan hub.Addresses, 1)
	group.Go(func() error {
		return hub.Run(
			serving,
			cfg,
			hub.Options{Log: d.log.Named("hub"), Version: cli.Version(), Ready: func(at hub.Addresses) { ready <- at }},
		)
	})
	group.Go(func() error {
		defer stopHub()
		select {
		case at := <-ready:
			return d.runAgent(running, at)
		case <-running.Done():
			return nil
		}
	})
	return group.Wait()
}

func (d dev) prepareHub(ctx context.Context) (hub.Config, error) {
	cfg, err := hub.LoadConfig(d.path("hub"), "")
	if err == nil {
		_ = os.Remove(d.path("client.toml")) // A file from an earlier run names ports that are no longer in use.
	}
	if !errors.Is(err, copywork.NotFound) {
		return cfg, err
	}
	if _, err := os.Lstat(d.path("client.toml")); err == nil {
		return cfg, copywork.Errorf(copywork.Conflict, "%s has a client.toml of another hub", d.dir).
			WithRemedy("Choose another directory.")
	}
	if err := hub.Init(ctx, hub.InitOptions{StateDir: d.path("hub"), Host: "127.0.0.1"}); err != nil {
		return cfg, err
	}
	return hub.LoadConfig(d.path("hub"), "")
}

func (d dev) runAgent(ctx context.Context, at hub.Addresses) error {
	admin, err := client.LoadConfig(d.path("hub/client.toml"))
	if err != nil {
		return err
	}
	admin.URL = at.URL
	if err := d.enroll(ctx, admin); err != nil {
		return err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var announceErr error
	online := sync.OnceFunc(func() {
		announceErr = d.announce(admin)
		if announceErr != nil {
			stop(announceErr)
		}
	})
	cfg := agent.Config{
		StateDir: d.path("agent"),
		Hub:      at.Link,
		Sources:  []agent.Source{{Type: "dir", Path: d.path("sandboxes")}},
	}
	if d.docker != "" {
		cfg.Sources = append(cfg.Sources, agent.Source{Type: "docker", Socket: d.docker, Label: "sluice=on", Exec: true})
	}
	err = agent.Run(running, cfg, agent.Options{Log: d.log.Named("agent"), Version: cli.Version(), Online: online})
	return errors.Join(err, announceErr)
}

func (d dev) enroll(ctx context.Context, admin client.Config) error {
	if _, err := enroll.Load(d.path("agent")); !errors.Is(err, copywork.Unauthenticated) {
		return err
	}
	c, err := client.New(admin)
	if err != nil {
		return err
	}
	defer c.Close()
	token, err := c.CreateToken(ctx, client.TokenRequest{})
	if err == nil {
		_, _, err = enroll.Join(ctx, d.path("agent"), token.Secret, "local")
	}
	return err
}

// announce prints how to use the hub. It writes client.toml last, because scripts wait for that file to appear. curl
// also gets the key from a file, which keeps the key out of argv and the shell's history.
func (d dev) announce(admin client.Config) error {
	caFile := hub.CAFile(d.path("hub"))
	curlrc := fmt.Sprintf("cacert = %q\nheader = \"Authorization: Bearer %s\"\n", caFile, admin.Key)
	if err := errors.Join(
		durable.WriteFile(d.path("curlrc"), []byte(curlrc)),
		os.WriteFile(d.path("hello.txt"), []byte("Hello from outside the sandbox.\n"), 0o644),
		d.print(admin.URL, caFile),
	); err != nil {
		return err
	}
	return durable.WriteFile(
		d.path("client.toml"),
		fmt.Appendf(nil, "url = %q\nkey = %q\nca = %q\n", admin.URL, admin.Key, admin.CA),
	)
}

func (d dev) print(url, caFile string) error {
	if d.json {
		return cli.PrintJSON(
			os.Stdout,
			map[string]string{
				"url":           url,
				"client_config": d.path("client.toml"),
				"ca_file":       caFile,
				"sandboxes":     d.path("sandboxes"),
			},
		)
	}
	_, err := fmt.Printf(`Sluice is running at %s. Each folder in %s is a sandbox.
In another terminal, try:

  export SLUICE_CONFIG=%s
  %s cp %s demo:/inputs/
  curl --config %s %s
%s
Press Ctrl-C to stop.
`, url, copywork.Printable(d.path("sandboxes")), shellQuote(d.path("client.toml")), shellQuote(clientCommand()),
		shellQuote(d.path("hello.txt")),
		shellQuote(d.path("curlrc")), shellQuote(url+"/v1/sandboxes/demo/file?path=/inputs/hello.txt"), d.containerHint())
	return err
}

func (d dev) containerHint() string {
	if d.docker == "" {
		return ""
	}
	return "\nEach container with the label sluice=on is a sandbox too. For a shell in one:\n\n  " +
		shellQuote(clientCommand()) + " exec NAME -t -- sh\n"
}

// clientCommand returns a way to run sluice, which may be only beside this binary.
func clientCommand() string {
	if _, err := exec.LookPath("sluice"); err != nil {
		if self, err := os.Executable(); err == nil {
			if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), "sluice")); err == nil {
				return beside
			}
		}
	}
	return "sluice"
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:@+-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
