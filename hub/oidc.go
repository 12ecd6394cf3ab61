package hub

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/login"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

// OIDCRule is one [[oidc]] table. It says which key a CI job or a pod gets in exchange for its OIDC token.
type OIDCRule struct {
	// Issuer is the issuer's URL, exactly as its tokens have it.
	Issuer string `toml:"issuer"`
	// Audience must be one of the token's audiences.
	Audience string `toml:"audience"`
	// Subject must match the token's whole subject. A star stands for any text, and cannot come first.
	Subject string `toml:"subject"`
	// CAFile has the roots of the issuer's TLS certificate. The default is the system's.
	CAFile string `toml:"ca_file"`
	// TokenFile has a bearer token with which the hub fetches the issuer's signing keys, if it needs one.
	TokenFile string `toml:"token_file"`

	// The remaining settings describe the key. Allow cannot have admin.
	Allow     []string `toml:"allow"`
	Sandboxes []string `toml:"sandboxes"`
	Paths     []string `toml:"paths"`
	// TTL is an hour by default, or max_key_ttl if that is less.
	TTL Duration `toml:"ttl"`
	// All keys of one subject share these two limits.
	RateLimit  float64 `toml:"rate_limit"`
	QuotaBytes Size    `toml:"quota_bytes"`
}

// loginRules checks the [[oidc]] tables, and reads the files that they name. It contacts no issuer.
func (c Config) loginRules() (rules login.Rules, err error) {
	for i, rule := range c.OIDC {
		name := fmt.Sprintf("[[oidc]] number %d", i+1)
		key := rule.key(c.MaxKeyTTL)
		if err := rule.check(key, c.MaxKeyTTL); err != nil {
			return nil, config.Invalid(name, "%v", err)
		}
		first := slices.IndexFunc(c.OIDC, func(other OIDCRule) bool { return other.Issuer == rule.Issuer })
		var issuer *login.Issuer
		switch {
		case first == i:
			if issuer, err = rule.issuer(name); err != nil {
				return nil, err
			}
		case c.OIDC[first].CAFile != rule.CAFile || c.OIDC[first].TokenFile != rule.TokenFile:
			return nil, config.Invalid(name, "all rules of one issuer must have the same ca_file and token_file")
		default:
			issuer = rules[first].Issuer
		}
		rules = append(rules, login.Rule{Issuer: issuer, Audience: rule.Audience, Subject: rule.Subject, Key: key})
	}
	return rules, nil
}

func (r OIDCRule) key(maxTTL Duration) wire.KeyRequest {
	const defaultTTL = Duration(time.Hour)
	key := wire.KeyRequest{
		Sandboxes:  r.Sandboxes,
		Paths:      r.Paths,
		TTL:        cmp.Or(r.TTL, min(defaultTTL, cmp.Or(maxTTL, defaultTTL))),
		RateLimit:  r.RateLimit,
		QuotaBytes: int64(r.QuotaBytes),
	}
	for _, permission := range r.Allow {
		key.Allow = append(key.Allow, wire.Permission(permission))
	}
	return key
}

func (r OIDCRule) check(key wire.KeyRequest, maxKeyTTL Duration) error {
	const day = Duration(24 * time.Hour)
	issuer, err := url.Parse(r.Issuer)
	switch {
	case err != nil || issuer.Scheme != "https" || issuer.Host == "":
		return fmt.Errorf("issuer must be an https URL, not %q", r.Issuer)
	case strings.TrimSpace(r.Audience) == "":
		return errors.New("audience is missing; without it, a token for any other service would do")
	case strings.TrimSpace(r.Subject) == "" || strings.HasPrefix(r.Subject, "*"):
		return errors.New("subject is missing, or starts with a star; it must say whose tokens the rule takes")
	case slices.Contains(key.Allow, wire.Admin):
		return errors.New("a rule cannot grant admin")
	case key.TTL < 0 || key.TTL > day:
		return errors.New("ttl must be a day at most")
	case maxKeyTTL != 0 && key.TTL > maxKeyTTL:
		return errors.New("ttl is longer than max_key_ttl")
	}
	return auth.CheckRequest(key)
}

func (r OIDCRule) issuer(name string) (*login.Issuer, error) {
	var roots *x509.CertPool
	if r.CAFile != "" {
		text, err := config.ReadFile(r.CAFile)
		if err != nil {
			return nil, unreadable("ca_file of "+name, err)
		}
		roots = x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(text)) {
			return nil, config.Invalid("ca_file of "+name, "%s has no certificate in PEM form", r.CAFile)
		}
	}
	if r.TokenFile != "" {
		if _, err := config.ReadFile(r.TokenFile); err != nil {
			return nil, unreadable("token_file of "+name, err)
		}
	}
	return login.NewIssuer(r.Issuer, roots, r.TokenFile), nil
}
