package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

func loginCommand() *cobra.Command {
	var tokenFile string
	cmd := &cobra.Command{
		Use:   "login --token-file FILE",
		Short: "Exchange an OIDC token for a short-lived key, and print it",
		Long: `Exchange the OIDC token of a CI job or a pod for a short-lived API key, and print the
key. An [[oidc]] rule in hub.toml decides what the key allows. This command needs the
hub's URL and CA, but no key. It does not save the key anywhere.`,
		Example:           `  SLUICE_KEY="$(sluice login --token-file /var/run/secrets/sluice/token)"`,
		Args:              cobra.MatchAll(cobra.NoArgs, noneEmpty("token-file")),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, tokenErr := readToken(tokenFile)
			cfg, configErr := client.LoadConfig("")
			requestID, idErr := requestIDOf(cmd)
			if err := cmp.Or(tokenErr, configErr, idErr); err != nil {
				return err
			}
			key, err := client.Login(client.WithRequestID(cmd.Context(), requestID), cfg, token)
			if err != nil {
				return err
			}
			return printLine(cmd, key, key.Secret)
		},
	}
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "the `FILE` that has the token, or - for stdin")
	cli.Require(cmd, "token-file")
	return cmd
}

func readToken(file string) (token string, err error) {
	if file == "-" {
		token, err = config.ReadText(os.Stdin)
	} else {
		token, err = config.ReadFile(file)
	}
	token = strings.TrimSpace(token)
	switch {
	case err != nil && strings.HasPrefix(file, "eyJ"): // Every JWT starts so, and the error would quote it.
		return "", cli.Usage("--token-file takes the name of a file, not the token itself")
	case err == nil && token == "":
		return "", copywork.Errorf(copywork.InvalidRequest, "the token's file is empty").
			WithRemedy("Check the step that should have written the token.")
	}
	return token, err
}
