package hub

import (
	"cmp"
	"net/url"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/internal/config"
)

// StepCA is the [step_ca] table: an operator's step-ca, which signs the certificates
// of providers in place of the hub's own CA.
type StepCA struct {
	URL string `toml:"url"`
	// Root names the PEM file of that CA's root.
	Root string `toml:"root"`
	// Provisioner is the name of the hub's JWK provisioner, which must have
	// [StepCATemplate]. Key names its private JWK, and PasswordFile what decrypts that.
	Provisioner  string `toml:"provisioner"`
	Key          string `toml:"key"`
	PasswordFile string `toml:"password_file"`
	// API makes the step-ca sign the API's certificate too. Clients must then trust its root.
	API bool `toml:"api"`
}

// StepCATemplate is the X.509 template for the hub's provisioner in a step-ca.
const StepCATemplate = ca.Template

// checkStepCA also reads the table's files.
func (c Config) checkStepCA() error {
	if c.StepCA.API && c.TLSCert != "" {
		return config.Invalid("step_ca.api and tls_cert", "give only one of them")
	}
	_, err := c.StepCA.open()
	return err
}

// open returns nil if the table is absent.
func (s StepCA) open() (*ca.StepCA, error) {
	u, err := url.Parse(s.URL)
	switch {
	case s == StepCA{}:
		return nil, nil
	case s.URL == "" || s.Root == "" || s.Provisioner == "" || s.Key == "":
		return nil, config.Invalid("[step_ca]", "it needs url, root, provisioner and key")
	case err != nil || strings.TrimRight(s.URL, "/") != "https://"+u.Host || u.Host == "":
		return nil, config.Invalid("step_ca.url", "it must be like https://ca.example.com:9000, with nothing after the port")
	}
	roots, rootErr := readSetting("step_ca.root", s.Root)
	key, keyErr := readSetting("step_ca.key", s.Key)
	password, passwordErr := readSetting("step_ca.password_file", s.PasswordFile)
	if err := cmp.Or(rootErr, keyErr, passwordErr); err != nil {
		return nil, err
	}
	// step's own tools drop the space at the end of a password file too.
	step, err := ca.NewStepCA(
		ca.StepSettings{
			URL:         "https://" + u.Host,
			Provisioner: s.Provisioner,
			Roots:       roots,
			Key:         key,
			Password:    strings.TrimRight(password, " \t\n"),
		},
	)
	if err != nil {
		return nil, config.Invalid("[step_ca]", "%s", copywork.AsError(err).Message)
	}
	return step, nil
}

func readSetting(key, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := config.ReadFile(path)
	if err != nil {
		return "", unreadable(key, err)
	}
	return text, nil
}
