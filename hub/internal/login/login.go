// Package login checks the OIDC tokens that callers exchange for short-lived keys, and finds the rule that applies.
package login

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// Rule says which key the bearer of a token gets.
type Rule struct {
	Issuer   *Issuer
	Audience string
	// Subject must match the token's whole subject. A star in it stands for any text.
	Subject string
	Key     wire.KeyRequest
}

// Rules has the rules in the order in which they are tried.
type Rules []Rule

// Identity is who a token stands for.
type Identity struct{ Issuer, Subject string }

// algorithms leaves out those with a shared secret, for which a public key could be mistaken.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

func refusal(format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.Unauthenticated, format, args...).
		WithRemedy("Get a fresh token from the issuer.")
}

const ruleRemedy = "Ask for a token that an [[oidc]] rule in hub.toml matches, or correct the rule."

// Match verifies a token, and returns the key of the first rule that matches it. It contacts only an issuer that a rule
// names, whatever the token says.
func (rules Rules) Match(ctx context.Context, text string) (Identity, wire.KeyRequest, error) {
	token, err := rules.verify(ctx, text)
	if err != nil {
		return Identity{}, wire.KeyRequest{}, err
	}
	for _, rule := range rules {
		isForRule := rule.Issuer.url == token.Issuer && slices.Contains(token.Audience, rule.Audience)
		if isForRule && matchSubject(rule.Subject, token.Subject) {
			return Identity{token.Issuer, token.Subject}, rule.Key, nil
		}
	}
	const message = "the token is valid, but no rule of the hub matches its subject %.300q and its audience %.300q"
	return Identity{}, wire.KeyRequest{}, refusal(message, token.Subject, token.Audience).WithRemedy(ruleRemedy)
}

func (rules Rules) verify(ctx context.Context, text string) (*oidc.IDToken, error) {
	const maxSubjectBytes = 1024
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(text, algorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil {
		// The parser's error could quote a secret that was given by mistake.
		return nil, refusal("the token is not a JWT that is signed with a public key")
	}
	i := slices.IndexFunc(rules, func(rule Rule) bool { return rule.Issuer.url == claims.Issuer })
	if i < 0 {
		return nil, refusal("no rule of the hub names the token's issuer, %.300q", claims.Issuer).WithRemedy(ruleRemedy)
	}
	token, err := rules[i].Issuer.verify(ctx, text)
	if err == nil && len(token.Subject) > maxSubjectBytes {
		return nil, refusal("the token's subject is longer than the limit of %d bytes", maxSubjectBytes)
	}
	return token, err
}

func matchSubject(pattern, subject string) bool {
	expression := "(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$"
	return regexp.MustCompile(expression).MatchString(subject)
}
