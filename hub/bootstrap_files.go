package hub

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/secret"
)

// bootstrapFiles is the content of the directory that [Bootstrap] reads.
type bootstrapFiles struct {
	// config and configText are hub.toml, together with the setting from store.url.
	config            Config
	configText        string
	rootCert, rootKey string
	adminKey          secret.Token
	// joinToken is zero if there is none.
	joinToken link.JoinToken
	pool      string
}

// The store keeps only a fast hash of a secret, so one that was made elsewhere must be as long as the hub's own.
var (
	adminKeyForm   = regexp.MustCompile(`^sluice_key_[a-z0-9]+_[a-z0-9]{26,}$`)
	joinSecretForm = regexp.MustCompile(`^sluice_join_[a-z0-9]+_[a-z0-9]{26,}$`)
)

const formOfSecrets = "ID and SECRET are lower-case letters and digits, and SECRET has at least 26"

// readBootstrap quotes no file in its errors, since most of them hold secrets.
func readBootstrap(dir string) (in bootstrapFiles, err error) {
	var adminKey, joinToken, storeURL string
	for _, file := range []struct {
		name     string
		text     *string
		optional bool
	}{
		{name: configFile, text: &in.configText},
		{name: "root.pem", text: &in.rootCert},
		{name: "root.key", text: &in.rootKey},
		{name: "admin.key", text: &adminKey},
		{name: "join.token", text: &joinToken, optional: true},
		{name: "join.pool", text: &in.pool, optional: true},
		{name: "store.url", text: &storeURL, optional: true},
	} {
		text, err := config.ReadFile(filepath.Join(dir, file.name))
		if file.optional && errors.Is(err, copywork.NotFound) {
			continue
		}
		if err != nil {
			return in, unreadable(file.name, err)
		}
		*file.text = strings.TrimSpace(text)
		if *file.text == "" {
			return in, config.Invalid(file.name, "the file in %s is empty", dir)
		}
	}
	in.adminKey = secret.Token(adminKey)
	if !adminKeyForm.MatchString(adminKey) {
		return in, config.Invalid("admin.key", "it is not sluice_key_ID_SECRET, where %s", formOfSecrets)
	}
	if err := in.parseJoinToken(joinToken); err != nil {
		return in, err
	}
	err = in.parseConfig(filepath.Join(dir, configFile), storeURL)
	return in, err
}

func (in *bootstrapFiles) parseJoinToken(text string) (err error) {
	if text == "" {
		if in.pool != "" {
			return config.Invalid("join.pool", "it needs join.token")
		}
		return nil
	}
	in.joinToken, err = link.ParseJoinToken(text)
	if err != nil || !joinSecretForm.MatchString(in.joinToken.Secret.Reveal()) {
		return config.Invalid("join.token", "it is not sluice_join_ID_SECRET.ROOT.ADDRESS, where %s", formOfSecrets)
	}
	if err := copywork.CheckLabel("pool name", in.pool); in.pool != "" && err != nil {
		return config.Invalid("join.pool", "%v", err)
	}
	return nil
}

func (in *bootstrapFiles) parseConfig(path, storeURL string) error {
	if err := config.Load(path, &in.config); err != nil {
		return err
	}
	in.configText += "\n"
	if storeURL == "" {
		return nil
	}
	if in.config.Store != "" {
		return config.Invalid("store", "it is given both in hub.toml and as store.url")
	}
	in.config.Store = storeURL
	in.configText = fmt.Sprintf("store = %q\n", storeURL) + in.configText
	return nil
}
