package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/hub"
	"example.com/sluice/internal/config"
)

func caCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ca", Short: "Show, check and rotate the certificate authority"}
	cmd.AddCommand(caShowCommand(), caRotateCommand(), caRequestCommand(), caSignCommand(), caCheckCommand(),
		caTemplateCommand())
	return cmd
}

func caShowCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:     "show --state-dir DIR",
		Short:   "Show the root and intermediate certificates, and when they expire",
		Example: "  sluice-hub ca show --state-dir /var/lib/sluice-hub",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return printCA(cmd, stateDir) },
	}
	stateDirFlag(cmd, &stateDir)
	return cmd
}

func printCA(cmd *cobra.Command, stateDir string) error {
	status, err := hub.ShowCA(stateDir)
	if err != nil {
		return err
	}
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, status)
	}
	rootKey, rotation := "not on this hub", "by `sluice-hub ca rotate`"
	if status.RootKeyOnHub {
		rootKey, rotation = "on this hub", "by the running hub"
	}
	_, err = fmt.Printf(
		"Root          %s, expires %s\nIntermediate  %s, expires %s\nRoot key      %s\nRotation      due %s, %s\n",
		status.Root.Fingerprint,
		status.Root.ExpiresAt.Format(time.RFC3339),
		status.Intermediate.Fingerprint,
		status.Intermediate.ExpiresAt.Format(time.RFC3339),
		rootKey,
		status.RotateAt.Format(time.RFC3339),
		rotation,
	)
	return err
}

func caRotateCommand() *cobra.Command {
	var stateDir, rootKey, certificate string
	var ttl ttlFlag
	cmd := &cobra.Command{
		Use:   "rotate --state-dir DIR",
		Short: "Replace the intermediate certificate, without changing any host",
		Long: `Replace the intermediate CA certificate. A running hub starts to sign with the new one
within seconds, and no host or client needs a change. If the root key is not on the hub,
supply it with --root-key. To rotate without bringing the root key to the hub, see
"sluice-hub ca request".`,
		Example: `  sluice-hub ca rotate --state-dir /var/lib/sluice-hub
  gpg -d root.key.gpg | sluice-hub ca rotate --state-dir /var/lib/sluice-hub --root-key -`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			texts, err := readFiles(rootKey, certificate)
			switch {
			case err != nil:
			case certificate != "":
				err = hub.AcceptIntermediate(stateDir, texts[1])
			default:
				err = hub.RotateCA(stateDir, texts[0], time.Duration(ttl))
			}
			if err != nil {
				return err
			}
			return printCA(cmd, stateDir)
		},
	}
	stateDirFlag(cmd, &stateDir)
	signingFlags(cmd, &rootKey, &ttl)
	cmd.Flags().StringVar(&certificate, "cert", "", "the file that \"ca sign\" printed, or - for stdin")
	cmd.MarkFlagsMutuallyExclusive("cert", "root-key")
	cmd.MarkFlagsMutuallyExclusive("cert", "ttl")
	return cmd
}

func caRequestCommand() *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "request --state-dir DIR",
		Short: "Print a signing request, to rotate while the root key stays offline",
		Long: `Generate the key of the next intermediate CA, and print a certificate signing request
for it. Sign the request with "ca sign" on the machine that has the root key, and pass
the certificate to "ca rotate --cert" here. Neither the request nor the certificate is
secret.`,
		Example: `  sluice-hub ca request --state-dir /var/lib/sluice-hub > next.csr
  sluice-hub ca sign --root root.pem --root-key root.key next.csr > next.pem    # where the key is
  sluice-hub ca rotate --state-dir /var/lib/sluice-hub --cert next.pem`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request, err := hub.RequestIntermediate(stateDir)
			if err != nil {
				return err
			}
			return printText(cmd, "request", request)
		},
	}
	stateDirFlag(cmd, &stateDir)
	return cmd
}

func caSignCommand() *cobra.Command {
	var root, rootKey string
	var ttl ttlFlag
	cmd := &cobra.Command{
		Use:     "sign --root FILE --root-key FILE REQUEST",
		Short:   "Sign a request from \"ca request\", on the machine that has the root key",
		Example: "  sluice-hub ca sign --root root.pem --root-key root.key next.csr > next.pem",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			texts, err := readFiles(root, rootKey, args[0])
			if err != nil {
				return err
			}
			certificate, err := hub.SignIntermediate(texts[0], texts[1], texts[2], time.Duration(ttl))
			if err != nil {
				return err
			}
			return printText(cmd, "certificate", certificate)
		},
	}
	cmd.Flags().StringVar(&root, "root", "", "a copy of the hub's ca/root.pem")
	signingFlags(cmd, &rootKey, &ttl)
	cli.Require(cmd, "root", "root-key")
	return cmd
}

func caCheckCommand() *cobra.Command {
	var stateDir, path string
	cmd := &cobra.Command{
		Use:     "check --state-dir DIR",
		Short:   "Test that the hub's CA, or the step-ca in hub.toml, can sign a certificate",
		Example: "  sluice-hub ca check --state-dir /var/lib/sluice-hub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := loadConfig(stateDir, path)
			if err != nil {
				return err
			}
			if err := hub.CheckCA(cmd.Context(), cfg); err != nil {
				return err
			}
			signer := "the hub's own CA"
			if cfg.StepCA.URL != "" {
				signer = cfg.StepCA.URL
			}
			return printResult(
				cmd,
				map[string]string{"signer": signer},
				"Hosts get their certificates from "+signer+", and it signs as it should.",
			)
		},
	}
	stateDirFlag(cmd, &stateDir)
	configFlag(cmd, &path)
	return cmd
}

func caTemplateCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "template",
		Short:   "Print the X.509 template for the hub's provisioner in a step-ca",
		Example: "  sluice-hub ca template > /etc/step-ca/templates/sluice.tpl",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return printText(cmd, "template", hub.StepCATemplate+"\n") },
	}
}

func signingFlags(cmd *cobra.Command, rootKey *string, ttl *ttlFlag) {
	cmd.Flags().
		StringVar(rootKey, "root-key", "", "the file with the root's private key, or - for stdin; the key is not stored")
	cmd.Flags().Var(ttl, "ttl", "how long the intermediate lasts, such as 90d (default 365d)")
}

// ttlFlag is a flag for a duration, which may be in days.
type ttlFlag config.Duration

func (l *ttlFlag) Set(text string) error {
	if err := (*config.Duration)(l).UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if time.Duration(*l) < 3*time.Second {
		return copywork.Errorf(
			copywork.InvalidRequest,
			"give at least 3s, so that the certificate can be rotated before it expires",
		)
	}
	return nil
}

func (*ttlFlag) String() string { return "" }
func (*ttlFlag) Type() string   { return "duration" }

// readFiles returns the text of each file, of stdin for "-", and "" for no name.
func readFiles(paths ...string) (texts []string, err error) {
	texts = make([]string, len(paths))
	for i, path := range paths {
		switch path {
		case "":
			continue
		case "-":
			path = "stdin"
			texts[i], err = config.ReadText(os.Stdin)
		default:
			texts[i], err = config.ReadFile(path)
		}
		if err == nil && strings.TrimSpace(texts[i]) == "" {
			err = copywork.Errorf(copywork.InvalidRequest, "%s is empty", path).
				WithRemedy("Check the command that should have written it.")
		}
		if err != nil {
			return nil, err
		}
	}
	return texts, nil
}

func printText(cmd *cobra.Command, name, text string) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, map[string]string{name: text})
	}
	_, err := fmt.Print(text)
	return err
}
